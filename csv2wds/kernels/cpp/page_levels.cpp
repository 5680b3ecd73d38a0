#include "page_levels.h"

#include "page_encodings.h"

namespace csv2wds::encode {
namespace {

enum Definition : uint32_t { kNoList, kNoItem, kMissingItem, kItem };

}  // namespace

size_t Levels::room(const Column& column) {
    return (column.lengths ? column.size() + column.lengths->size() : column.size() / 4) + 48;
}

void Levels::encode(const Column& column, const Values& values) {
    uint8_t* const out = bytes_.make_room(room(column));
    if (column.lengths) return encode_lists(*column.lengths, values);
    count = rows = values.rows;
    histogram = {rows - values.count, values.count};
    repetition_size = 0;
    definition_size = put_bit_runs(out, values.validity.data(), rows) - out;
}

void Levels::encode_lists(const std::vector<int32_t>& lengths, const Values& items) {
    histogram = {size_t(std::ranges::count(lengths, -1)), size_t(std::ranges::count(lengths, 0)),
                 items.rows - items.count, items.count};
    rows = lengths.size(), count = histogram[kNoList] + histogram[kNoItem] + items.rows;

    // A bit for each level, set where it goes on with the list before it.
    uint8_t* const continues = continues_.make_room(count / 8);
    std::fill_n(std::fill_n(continues, count / 8, 0xff), 16, 0);
    continues[count / 8] = uint8_t(low_bits(count % 8));
    size_t level = 0;
    for (const int32_t length : lengths) {
        continues[level / 8] &= uint8_t(~(1 << level % 8));
        level += std::max(length, 1);
    }
    uint8_t* const out = put_bit_runs(bytes_.data(), continues, count);
    repetition_size = out - bytes_.data();

    if (items.count == count) {  // one run
        definition_size = store(put_varint(out, count << 1), uint8_t{kItem}) - out;
        return;
    }
    uint32_t* next = definitions_.make_room(count);
    size_t item = 0;
    for (const int32_t length : lengths) {
        if (length < 1) *next++ = length ? kNoList : kNoItem;
        for (int32_t i = 0; i < length; ++i, ++item) {
            *next++ = kMissingItem + (items.validity.data()[item / 8] >> item % 8 & 1);
        }
    }
    definition_size = put_runs(out, definitions_.data(), count, 2) - out;
}

}  // namespace csv2wds::encode
