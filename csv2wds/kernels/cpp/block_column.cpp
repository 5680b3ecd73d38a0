#include "block_column.h"

namespace csv2wds::encode {
namespace {

// So many bits lie within one word, wherever in a byte they begin.
constexpr size_t kStep = 56;

uint64_t bits_at(const uint8_t* bitmap, size_t first, size_t count, size_t stop) {
    const size_t left = (stop + 7) / 8 - first / 8;
    uint64_t word = 0;
    if (left >= 8) {
        word = load<uint64_t>(bitmap + first / 8);
    } else {
        std::memcpy(&word, bitmap + first / 8, left);
    }
    return word >> first % 8 & low_bits(count);
}

template <class Read>
void append(const Chunk& chunk, Values& values, Read read) {
    uint64_t* __restrict out = values.words.data() + values.count;
    const size_t stop = chunk.first + chunk.rows;
    for (size_t row = chunk.first; row < stop; row += kStep) {
        const size_t count = std::min(kStep, stop - row);
        uint64_t present = chunk.validity ? bits_at(chunk.validity, row, count, stop) : low_bits(count);
        uint8_t* bits = values.validity.data() + values.rows / 8;
        store(bits, (*bits & low_bits(values.rows % 8)) | present << values.rows % 8);
        values.rows += count;
        if (present == low_bits(count)) {
            for (size_t i = 0; i < count; ++i) out[i] = read(row + i);
            out += count;
        } else {
            for (; present; present &= present - 1) *out++ = read(row + std::countr_zero(present));
        }
    }
    values.count = out - values.words.data();
}

template <class T>
void append_numbers(const Chunk& chunk, Values& values) {
    append(chunk, values, [from = chunk.values](size_t row) { return uint64_t(load<T>(from + row * sizeof(T))); });
}

void append_text(const Chunk& chunk, Values& values) {
    const size_t start = chunk.text_offset(0), size = chunk.text_offset(chunk.rows) - start;
    if (size && values.text == values.copied_text.data()) {
        std::memcpy(values.copied_text.data() + values.text_size, chunk.text + start, size);
    }
    append(chunk, values, [offsets = chunk.values, shift = uint32_t(values.text_size - start)](size_t row) {
        const uint32_t from = load<uint32_t>(offsets + 4 * row), to = load<uint32_t>(offsets + 4 * row + 4);
        return uint64_t{from + shift} << 32 | (to - from);
    });
    values.text_size += size;
}

size_t checked_text_size(const Column& column) {
    size_t size = 0;
    int32_t negative = 0;
    for (const Chunk& chunk : column.chunks) {
        for (size_t row = 0; row < chunk.rows; ++row) {
            const uint32_t from = chunk.text_offset(row), to = chunk.text_offset(row + 1);
            negative |= int32_t(from | to | (to - from));
        }
        size += chunk.text_offset(chunk.rows) - chunk.text_offset(0);
    }
    if (negative < 0 || size > INT32_MAX) throw std::invalid_argument("the offsets of a text column are out of order");
    return size;
}

// Text needs no copy if it lies in one piece, and its last value is so long that no read of 16 bytes passes its end.
const uint8_t* text_in_place(const Column& column) {
    if (column.chunks.size() != 1 || !column.chunks[0].rows) return nullptr;
    const Chunk& only = column.chunks[0];
    return only.text_offset(only.rows) - only.text_offset(only.rows - 1) >= 16 ? only.text + only.text_offset(0)
                                                                               : nullptr;
}

}  // namespace

void Values::gather(const Column& column) {
    const size_t size = column.size();
    rows = count = text_size = 0;
    words.make_room(size);
    std::memset(validity.make_room(size / 8), 0, size / 8 + 16);
    vectorized([&] {
        if (column.family == Family::Text) {
            const size_t bytes = checked_text_size(column);
            const uint8_t* const own = text_in_place(column);
            text = own ? own : copied_text.make_room(bytes);
        }
        const bool is_signed = column.family == Family::Signed || column.family == Family::Temporal;
        for (const Chunk& chunk : column.chunks) {
            if (column.family == Family::Text) {
                append_text(chunk, *this);
            } else if (column.family == Family::Bool) {
                append(chunk, *this, [&](size_t row) { return uint64_t(chunk.values[row / 8] >> row % 8 & 1); });
            } else if (column.width == 8) {
                append_numbers<uint64_t>(chunk, *this);
            } else if (column.width == 4) {
                is_signed ? append_numbers<int32_t>(chunk, *this) : append_numbers<uint32_t>(chunk, *this);
            } else if (column.width == 2) {
                is_signed ? append_numbers<int16_t>(chunk, *this) : append_numbers<uint16_t>(chunk, *this);
            } else {
                is_signed ? append_numbers<int8_t>(chunk, *this) : append_numbers<uint8_t>(chunk, *this);
            }
        }
    });
}

}  // namespace csv2wds::encode
