// Tables come through Arrow's C stream interface, which needs no library and no step in Python for each column.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <deque>

#include "arguments.h"
#include "encode_block.h"

namespace nb = nanobind;

namespace csv2wds::encode {
namespace {

// The interface's three structs. Their layout is fixed by Arrow's specification.
struct CSchema {
    const char *format, *name, *metadata;
    int64_t flags, child_count;
    CSchema **children, *dictionary;
    void (*release)(CSchema*);
    void* owner;
};

struct CArray {
    int64_t length, null_count, offset, buffer_count, child_count;
    const uint8_t** buffers;
    CArray **children, *dictionary;
    void (*release)(CArray*);
    void* owner;
};

struct CStream {
    int (*get_schema)(CStream*, CSchema*);
    int (*get_next)(CStream*, CArray*);
    const char* (*get_last_error)(CStream*);
    void (*release)(CStream*);
    void* owner;
};

template <class Struct>
struct Owned : Struct {
    Owned() : Struct{} {}
    Owned(const Owned&) = delete;
    ~Owned() {
        if (this->release) this->release(this);
    }
};

Column empty_column(const CSchema& field) {
    const std::string_view format = field.format;
    const auto column = [&](Family family, size_t width) { return Column{field.name, family, width, {}}; };
    check(!field.dictionary, "the kernels take no dictionary-encoded column");
    if (format == "+l" || format.starts_with("+w:")) {
        check(field.child_count == 1, "a list has one type of item");
        const Column items = empty_column(*field.children[0]);
        check(!items.lengths && items.family != Family::Text, "the kernels take no lists of lists or of text");
        return {field.name, items.family, items.width, {}, std::vector<int32_t>()};
    }
    if (format == "u") return column(Family::Text, 4);
    if (format == "b") return column(Family::Bool, 1);
    if (format == "f" || format == "g") return column(Family::Float, format == "f" ? 4 : 8);
    if (format == "tdD" || format.starts_with("ts")) return column(Family::Temporal, format == "tdD" ? 4 : 8);
    const size_t integer = std::string_view("csilCSIL").find(format);
    check(format.size() == 1 && integer < 8, "the kernels do not know a column's type");
    return column(integer < 4 ? Family::Signed : Family::Unsigned, size_t{1} << integer % 4);
}

// Adds some rows of lists or vectors. Any items that lie under a missing one are left out.
void add_lists(Column& column, std::string_view format, const CArray& lists, size_t first, size_t rows) {
    const bool has_offsets = format == "+l";
    check(lists.buffer_count == 1 + has_offsets && lists.child_count == 1 && lists.children[0]->buffer_count == 2,
          "a table's rows do not fit its schema");
    const CArray& items = *lists.children[0];
    const int64_t width = has_offsets ? 0 : std::stoll(std::string(format.substr(3)));
    const auto edge = [&](size_t row) -> int64_t {
        return has_offsets ? load<int32_t>(lists.buffers[1] + 4 * row) : int64_t(row) * width;
    };
    int64_t chunk_end = -1;
    for (size_t row = first; row < first + rows; ++row) {
        if (lists.null_count && lists.buffers[0] && !(lists.buffers[0][row / 8] >> row % 8 & 1)) {
            column.lengths->push_back(-1);
            continue;
        }
        const int64_t start = edge(row), stop = edge(row + 1);
        check(0 <= start && start <= stop && stop <= items.length, "the offsets of a list column are out of order");
        column.lengths->push_back(int32_t(stop - start));
        if (start != chunk_end) {
            const uint8_t* validity = items.null_count ? items.buffers[0] : nullptr;
            column.chunks.push_back({validity, items.buffers[1], nullptr, size_t(items.offset + start), 0});
        }
        column.chunks.back().rows += stop - start;
        chunk_end = stop;
    }
}

// Calls `use` with a table's columns, and with the GIL free.
template <class Use>
auto with_block(nb::handle table, Use use) {
    const nb::object capsule = table.attr("__arrow_c_stream__")();
    auto* stream = static_cast<CStream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
    if (!stream) throw nb::python_error();
    const nb::gil_scoped_release free;
    Owned<CSchema> schema;
    std::deque<Owned<CArray>> batches;
    Block block;
    check(!stream->get_schema(stream, &schema), "a table's schema cannot be read");
    block.columns.reserve(schema.child_count);
    for (int64_t i = 0; i < schema.child_count; ++i) block.columns.push_back(empty_column(*schema.children[i]));
    while (true) {
        CArray& batch = batches.emplace_back();
        check(!stream->get_next(stream, &batch), "a table's rows cannot be read");
        if (!batch.release) return use(block);
        check(batch.child_count == schema.child_count, "a table's rows do not fit its schema");
        block.rows += batch.length;
        for (int64_t i = 0; batch.length && i < batch.child_count; ++i) {
            const CArray& array = *batch.children[i];
            check(array.length >= batch.offset + batch.length, "a table's rows do not fit its schema");
            if (block.columns[i].lengths) {
                add_lists(block.columns[i], schema.children[i]->format, array, batch.offset + array.offset,
                          batch.length);
                continue;
            }
            const bool is_text = block.columns[i].family == Family::Text;
            check(array.buffer_count == 2 + is_text, "a table's rows do not fit its schema");
            block.columns[i].chunks.push_back({array.null_count ? array.buffers[0] : nullptr, array.buffers[1],
                                               is_text ? array.buffers[2] : nullptr,
                                               size_t(batch.offset + array.offset), size_t(batch.length)});
        }
    }
}

template <class T, ssize_t... Shape>
using Out = nb::ndarray<T, nb::shape<Shape...>, nb::c_contig, nb::device::cpu>;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::object encode_table(nb::handle table, Tally* tally, size_t first, Out<int64_t, -1> missing,
                        Out<double, -1, 6 + kBins> moments, Out<uint64_t, -1, 2> extremes, nb::bytes storage,
                        nb::bytes footer_head, nb::bytes footer_tail) {
    const FileLayout layout{view(storage), view(footer_head), view(footer_tail)};
    Member member = with_block(table, [&](const Block& block) {
        const size_t count = block.columns.size();
        check(missing.shape(0) == count && moments.shape(0) == count && extremes.shape(0) == count &&
                  (!tally || (first <= tally->columns.size() && count <= tally->columns.size() - first)) &&
                  (layout.storage.empty() || layout.storage.size() == count),
              "an argument does not have an item for each column");
        const Summary summary{missing.data(), reinterpret_cast<Moments*>(moments.data()),
                              reinterpret_cast<Extremes*>(extremes.data())};
        return encode_block(block, layout.storage.empty() ? nullptr : &layout, tally, first, summary);
    });
    if (!member.bytes) return nb::none();
    return nb::make_tuple(to_numpy(std::move(member.bytes), member.size()), member.file_size);
}

nb::object take_counts(Tally& tally, size_t index, bool is_text, bool is_signed) {
    ColumnTally& column = tally.columns.at(index);
    if (column.given_up()) return nb::none();
    const ValueList list = [&] {
        const nb::gil_scoped_release free;
        return column.take();
    }();
    const size_t size = list.values.size();
    std::unique_ptr<int64_t[]> counts(new int64_t[size]), numbers(new int64_t[size + 1]);
    std::unique_ptr<uint8_t[]> text(new uint8_t[list.text_size + 8]);
    {
        const nb::gil_scoped_release free;
        const auto order = sorted_positions(list, is_text     ? Family::Text
                                                  : is_signed ? Family::Signed
                                                              : Family::Unsigned);
        int64_t end = 0;
        for (size_t i = 0; i < size; ++i) {
            const Counted& value = list.values[order[i]];
            counts[i] = value.count;
            numbers[i] = is_text ? end : int64_t(value.word);
            value.size <= 8 ? std::memcpy(&text[end], &value.word, 8)
                            : std::memcpy(&text[end], value.bytes(list.long_text.data()), value.size);
            end += value.size;
        }
        numbers[size] = end;
    }
    return nb::make_tuple(to_numpy(std::move(counts), size), to_numpy(std::move(numbers), size + is_text),
                          to_numpy(std::move(text), list.text_size));
}

}  // namespace
}  // namespace csv2wds::encode

namespace csv2wds {

void bind_encode(nb::module_& module) {
    using namespace encode;
    using nb::arg;
    nb::class_<Tally>(module, "SharedCounts")
        .def(nb::init<size_t, size_t, size_t>())
        .def("take", take_counts)
        .def("given_up", [](const Tally& tally, size_t index) { return tally.columns.at(index).given_up(); });
    module.def("encode_block", encode_table, arg(), arg().none(), arg(), arg().noconvert(), arg().noconvert(),
               arg().noconvert(), arg(), arg(), arg());
    module.def("lz4_halves", [](nb::handle table) {
        return with_block(table, [](const Block& block) {
            for (const Column& column : block.columns) check(column.family == Family::Float, "a column is no float");
            return lz4_halves(block);
        });
    });
    nb::class_<RowTotals>(module, "RowTotals")
        .def(
            "__init__",
            [](RowTotals* self, nb::handle table, size_t fixed_bytes) {
                with_block(table, [=](const Block& block) { new (self) RowTotals(block, fixed_bytes); });
            },
            nb::keep_alive<1, 2>())
        .def("__len__", [](const RowTotals& self) { return self.rows() + 1; })
        .def("__getitem__", [](const RowTotals& self, size_t row) {
            if (row > self.rows()) throw nb::index_error();
            return self.before(row);
        });
}

}  // namespace csv2wds
