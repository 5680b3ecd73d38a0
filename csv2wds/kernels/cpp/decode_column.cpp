#include "decode_column.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "cpu.h"
#include "decode_packed.h"
#include "decode_pages.h"

namespace csv2wds::decode {
namespace {

struct Half {
    uint16_t bits;

    Half() = default;

    // Rounds to the nearest, and ties to even.
    explicit Half(double value) {
        const uint64_t word = std::bit_cast<uint64_t>(value);
        const double size = std::fabs(value);
        uint64_t rest = 0x7C00;  // infinity
        if (std::isnan(value)) {
            rest |= std::max<uint64_t>(1, word >> 42 & 0x3FF);
        } else if (size < 0x1p-14) {  // Beside 2^28, a double's last bit is worth that of a subnormal half.
            rest = std::bit_cast<uint64_t>(size + 0x1p28) & 0x7FF;
        } else if (size < 0x1p16) {
            rest = ((std::bit_cast<uint64_t>(size) + (uint64_t{1} << 41) - 1 + (word >> 42 & 1)) >> 42) - (1008 << 10);
        }
        bits = static_cast<uint16_t>((word >> 48 & 0x8000) | rest);
    }
};

Physical physical_of(const Column& column) {
    if (column.kind == Kind::kBool) return Physical::kBoolean;
    if (column.kind == Kind::kText) return Physical::kByteArray;
    if (column.kind == Kind::kFloat) return column.bits == 32 ? Physical::kFloat : Physical::kDouble;
    return column.bits == 64 ? Physical::kInt64 : Physical::kInt32;
}

// Values side by side, which need not be aligned.
template <class T>
struct Values {
    const void* memory;

    T operator[](size_t index) const { return load<T>(memory, index); }
};

// Calls `use` with the present values of a page of integers, in whichever type holds them.
template <class Use>
void unpack_integers(Page page, const Column& column, Scratch& scratch, Use use) {
    const size_t count = page.present;
    const bool is_signed = column.kind == Kind::kSigned, is_long = column.bits == 64;
    int64_t* const longs = scratch.reserve<int64_t>(count + 8);
    const void* memory = longs;
    if (page.encoding == Encoding::kPlain) {
        memory = page.values.take(count * (is_long ? 8 : 4)).at;
    } else {
        require(page.encoding == Encoding::kDelta);
        const bool may_be_small = !is_long || (is_signed && column.unit == 1);
        if (may_be_small && unpack_small_deltas(page.values, count, reinterpret_cast<int32_t*>(longs))) {
            if (is_long) return use(Values<int32_t>{memory});
        } else {
            unpack_deltas(page.values, count, is_long ? 64 : 32, longs);
            for (size_t index = 0; !is_long && index < count; ++index) {
                std::memmove(reinterpret_cast<uint8_t*>(longs) + 4 * index, longs + index, 4);
            }
        }
    }
    if (column.bits < 32) {
        const uint32_t lowest = is_signed ? 0 - (1u << (column.bits - 1)) : 0;
        uint32_t all = 0;
        for (size_t index = 0; index < count; ++index) all |= load<uint32_t>(memory, index) - lowest;
        require(all >> column.bits == 0);
    }
    if (column.unit > 1) {
        for (size_t index = 0; index < count; ++index) {
            const int64_t value = load<int64_t>(memory, index);
            longs[index] = value / column.unit - (value % column.unit < 0);
        }
        memory = longs;
    }
    if (is_long) return is_signed ? use(Values<int64_t>{memory}) : use(Values<uint64_t>{memory});
    return is_signed || column.bits < 32 ? use(Values<int32_t>{memory}) : use(Values<uint32_t>{memory});
}

Values<int32_t> unpack_booleans(Page page, Scratch& scratch) {
    uint32_t* const values = scratch.reserve<uint32_t>(page.present);
    if (page.encoding == Encoding::kPlain) {
        unpack_bits(page.values.take((page.present + 7) / 8).at, 1, page.present, values);
    } else {
        require(page.encoding == Encoding::kRle);
        unpack_runs(page.values.take_prefixed(), 1, page.present, values);
    }
    return {values};
}

template <class Out>
struct NumberWriter {
    static constexpr bool kIsFloat = !std::is_integral_v<Out>;
    const Column& column;

    Out transformed(double value) const {
        const bool is_missing = std::isnan(value);
        value = value < column.low ? column.low : value > column.high ? column.high : value;
        if (column.log) value = value < -1 ? std::numeric_limits<double>::quiet_NaN() : std::log1p(value);
        if (is_missing && !std::isnan(column.fill)) value = column.fill;
        return static_cast<Out>((value - column.shift) * column.factor);
    }

    template <class In>
    void cast(Values<In> values, size_t count, Out* to) const {
        if constexpr (kIsFloat) {
            if (column.log || std::isfinite(column.low) || std::isfinite(column.high)) {
                for (size_t index = 0; index < count; ++index)
                    to[index] = transformed(static_cast<double>(values[index]));
                return;
            }
            if (column.in_float64) {
                return vectorized([=, fill = column.fill, shift = column.shift, factor = column.factor] {
                    Out* __restrict out = to;
                    const bool fills = std::is_floating_point_v<In> && !std::isnan(fill);
                    for (size_t index = 0; index < count; ++index) {
                        const double value = static_cast<double>(values[index]);
                        out[index] = static_cast<Out>(((fills && std::isnan(value) ? fill : value) - shift) * factor);
                    }
                });
            }
        }
        vectorized([=] {
            Out* __restrict out = to;
            for (size_t index = 0; index < count; ++index) out[index] = static_cast<Out>(values[index]);
        });
    }

    void write(Page page, Scratch& scratch, Out* out) const {
        const auto use = [&](auto values) { cast(values, page.present, out); };
        if (column.kind == Kind::kBool) return use(unpack_booleans(page, scratch));
        if (column.kind == Kind::kSigned || column.kind == Kind::kUnsigned) {
            return unpack_integers(page, column, scratch, use);
        }
        require(kIsFloat && column.kind == Kind::kFloat && page.encoding == Encoding::kPlain);
        if constexpr (kIsFloat) {
            const void* memory = page.values.take(page.present * (column.bits / 8)).at;
            column.bits == 32 ? use(Values<float>{memory}) : use(Values<double>{memory});
        }
    }

    Out missing() const {
        require(kIsFloat || std::fabs(column.fill) < 0x1p63);
        Out value{};
        if constexpr (kIsFloat) {
            const double nan = std::numeric_limits<double>::quiet_NaN();
            cast(Values<double>{&nan}, 1, &value);
        } else {
            value = static_cast<Out>(static_cast<int64_t>(column.fill));
        }
        return value;
    }
};

template <class Coder>
struct CodeWriter {
    const Column& column;
    const Coder& coder;

    // An integer hashes as its digits, and is looked up as its eight bytes.
    template <class In>
    static Word word_of(In value, uint8_t (&room)[24]) {
        if constexpr (std::is_same_v<Coder, Buckets>) {
            char* const digits = reinterpret_cast<char*>(room);
            return {room, size_t(std::to_chars(digits, digits + 20, value).ptr - digits), room + sizeof room};
        } else {
            const auto wide = static_cast<int64_t>(value);
            std::memcpy(room, &wide, 8);
            return {room, 8, room + sizeof room};
        }
    }

    void write(Page page, Scratch& scratch, int64_t* __restrict out) const {
        const size_t count = page.present;
        if (column.kind == Kind::kSigned || column.kind == Kind::kUnsigned) {
            unpack_integers(page, column, scratch, [&](auto values) {
                uint8_t room[24] = {};
                coder.write_codes(count, [&](size_t index) { return word_of(values[index], room); }, out);
            });
        } else {
            require(column.kind == Kind::kText && page.encoding == Encoding::kPlain);
            const auto next = [in = page.values](size_t) mutable {
                const Bytes text = in.take_prefixed();
                return Word{text.at, text.size(), in.end + kPadding};
            };
            coder.write_codes(count, next, out);
        }
        for (size_t index = 0; column.is_label && index < count; ++index) require(out[index]-- > 0);
    }

    int64_t missing() const { return require(!column.is_label), 0; }
};

template <class Out>
void gather(Page page, const Out* dictionary, size_t size, Scratch& scratch, Out* __restrict out) {
    const size_t count = page.present;
    uint32_t* const indices = scratch.reserve<uint32_t>(count);
    const unsigned width = page.values.byte();
    unpack_runs(page.values, width, count, indices);
    vectorized([=] {
        uint32_t most = 0;
        for (size_t index = 0; index < count; ++index) most = std::max(most, indices[index]);
        require(most < size);
    });
    for (size_t index = 0; index < count; ++index) out[index] = dictionary[indices[index]];
}

// Reads the data pages of a chunk, and their values. A dictionary is converted like any other page, so each distinct
// value is hashed or looked up once.
template <class Out, class Writer>
struct PageReader {
    ColumnChunk chunk;
    const Writer& writer;
    ColumnScratch& scratch;
    Out* dictionary = nullptr;
    size_t dictionary_size = 0;
    bool is_first = true;

    Page next() {
        const Page page = read_page(chunk, [this](size_t size) { return scratch.page.reserve<uint8_t>(size); });
        const bool was_first = std::exchange(is_first, false);
        if (!page.is_dictionary) return page;
        require(was_first && page.encoding == Encoding::kPlain && page.count <= page.values.size() / 4);
        dictionary = scratch.dictionary.template reserve<Out>(dictionary_size = page.count);
        writer.write(page, scratch.unpacked, dictionary);
        return next();
    }

    // Returns where the present values are: at `out` if they need not be spread out.
    Out* present_values(const Page& page, Out* out, bool in_place) {
        Out* const present = in_place ? out : scratch.present.template reserve<Out>(page.present);
        if (page.present && page.encoding == Encoding::kDictionary) {
            gather(page, dictionary, dictionary_size, scratch.unpacked, present);
        } else if (page.present) {
            writer.write(page, scratch.unpacked, present);
        }
        return present;
    }
};

template <class Out, class Writer>
void read_rows(PageReader<Out, Writer> pages, size_t rows, Out* out) {
    for (size_t done = 0; done < rows;) {
        const Page page = pages.next();
        require(page.count <= rows - done);
        const Out* present = pages.present_values(page, out + done, page.present == page.count);
        if (page.present < page.count) spread(page.levels, page.count, present, pages.writer.missing(), out + done);
        done += page.count;
    }
}

// `out` has room for an item for each of the chunk's levels.
template <class Out, class Writer>
void read_items(PageReader<Out, Writer> pages, size_t rows, Out* out, int32_t* offsets) {
    size_t row = 0, items = 0;
    std::vector<uint32_t> no_items, missing;  // the levels of lists that have none, and the places of missing items
    for (size_t done = 0; done < pages.chunk.levels;) {
        const Page page = pages.next();
        require(page.count <= pages.chunk.levels - done);
        no_items.clear(), missing.clear();
        for_each_lower_level<2>(page.levels, page.count, [&](size_t index, uint32_t level) {
            level == kMissingItem ? missing.push_back(index - no_items.size()) : no_items.push_back(index);
        });
        size_t skipped = 0;
        for_each_lower_level<1>(page.repetitions, page.count, [&](size_t index, uint32_t) {
            require(row < rows && (row || !(done + index)));
            offsets[row++] = int32_t(items + index - skipped);
            skipped += skipped < no_items.size() && no_items[skipped] == index;
        });
        require(row && skipped == no_items.size());  // A list with no items is a whole row.
        const Out* present = pages.present_values(page, out + items, missing.empty());
        const size_t count = page.count - skipped;
        size_t written = 0;
        for (const size_t place : missing) {
            *std::copy_n(present, place - written, out + items + written) = pages.writer.missing();
            present += place - written, written = place + 1;
        }
        if (written) std::copy_n(present, count - written, out + items + written);
        items += count, done += page.count;
    }
    require(row == rows);
    offsets[rows] = int32_t(items);
}

// Calls `use` with a `PageReader` that gives values of this dtype, and with `out` as a pointer to such values.
template <class Use>
void with_pages(ColumnChunk chunk, const Column& column, Dtype dtype, void* out, ColumnScratch& scratch, Use use) {
    require(chunk.physical == physical_of(column));
    const auto read = [&]<class Out, class Writer>(Out* typed, const Writer& writer) {
        use(PageReader<Out, Writer>{chunk, writer, scratch}, typed);
    };
    const auto codes = [&]<class Coder>(const Coder& coder) {
        read(static_cast<int64_t*>(out), CodeWriter<Coder>{column, coder});
    };
    const auto numbers = [&]<class Out>(Out* typed) { read(typed, NumberWriter<Out>{column}); };
    switch (dtype) {
        case Dtype::kBool:
            require(column.kind == Kind::kBool);
            return numbers(static_cast<uint8_t*>(out));
        case Dtype::kInt64:
            if (column.vocabulary) return codes(*column.vocabulary);
            if (column.buckets) return codes(Buckets(column.buckets));
            return numbers(static_cast<int64_t*>(out));
        case Dtype::kFloat16:
            return numbers(static_cast<Half*>(out));
        case Dtype::kFloat32:
            return numbers(static_cast<float*>(out));
        case Dtype::kFloat64:
            return numbers(static_cast<double*>(out));
    }
}

}  // namespace

void read_column(ColumnChunk chunk, const Column& column, Dtype dtype, size_t rows, void* out, ColumnScratch& scratch) {
    require(!chunk.is_list);
    with_pages(chunk, column, dtype, out, scratch, [=](auto pages, auto* typed) { read_rows(pages, rows, typed); });
}

Lists read_lists(ColumnChunk chunk, const Column& column, Dtype dtype, size_t rows, size_t length, size_t most_items) {
    require(chunk.is_list && rows <= chunk.levels && chunk.levels - rows <= most_items && chunk.levels <= INT32_MAX);
    Lists lists{std::unique_ptr<int32_t[]>(new int32_t[rows + 1]),
                std::unique_ptr<uint8_t[]>(new uint8_t[(chunk.levels + kPadding) * size_of(dtype)])};
    int32_t* const offsets = lists.offsets.get();
    ColumnScratch scratch;
    with_pages(chunk, column, dtype, lists.items.get(), scratch,
               [=](auto pages, auto* typed) { read_items(pages, rows, typed, offsets); });
    for (size_t row = 0; length && row < rows; ++row) {
        require(offsets[row + 1] == offsets[row] || size_t(offsets[row + 1] - offsets[row]) == length);
    }
    return lists;
}

}  // namespace csv2wds::decode
