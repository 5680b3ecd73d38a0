// Parquet's bit-packed encodings: runs, which hold levels, booleans and dictionary indices; and deltas.
//
// Each input must be followed by kPadding readable bytes, and each output by room for 8 more values.
#pragma once

#include <algorithm>

#include "decode_bytes.h"

namespace csv2wds::decode {

// Walks over `count` values of `width` bits, calling `repeated(value, length)` or `packed(bits, length)` for each run.
template <class Repeated, class Packed>
void for_each_run(Bytes in, unsigned width, size_t count, Repeated repeated, Packed packed) {
    require(width <= 32);
    while (count) {
        const uint64_t head = in.varint(), size = head >> 1;
        require(size > 0 && size <= INT32_MAX / 8);
        const size_t length = std::min<size_t>(count, head & 1 ? 8 * size : size);
        if (head & 1) {
            packed(in.take((length + 7) / 8 * width).at, length);
        } else {
            const unsigned bytes = (width + 7) / 8;
            const uint64_t value = load<uint64_t>(in.take(bytes).at) & ((uint64_t{1} << 8 * bytes) - 1);
            require(value >> width == 0);
            repeated(static_cast<uint32_t>(value), length);
        }
        count -= length;
    }
}

size_t count_present(Bytes levels, size_t count);

// The definition levels of a column of lists.
enum ListLevel : uint32_t { kMissingList, kEmptyList, kMissingItem, kPresentItem };

// Calls `use(index, level)` for each level of 1 or 2 bits that is not the highest. Those are few, so all else is
// skipped.
template <unsigned kWidth, class Use>
void for_each_lower_level(Bytes levels, size_t count, Use use) {
    constexpr uint32_t kHighest = (1u << kWidth) - 1;
    size_t done = 0;
    for_each_run(
        levels, kWidth, count,
        [&](uint32_t level, size_t length) {
            for (size_t index = 0; level != kHighest && index < length; ++index) use(done + index, level);
            done += length;
        },
        [&](const uint8_t* bits, size_t length) {
            for (size_t first = 0; first < length; first += 64 / kWidth, bits += 8) {
                const uint64_t word = load<uint64_t>(bits);
                for (uint64_t lower = kWidth == 1 ? ~word : ~(word & word >> 1) & 0x5555555555555555; lower;
                     lower &= lower - 1) {
                    const unsigned bit = std::countr_zero(lower);
                    if (first + bit / kWidth >= length) break;
                    use(done + first + bit / kWidth, uint32_t(word >> bit & kHighest));
                }
            }
            done += length;
        });
}

inline size_t count_present_items(Bytes levels, size_t count) {
    size_t present = count;
    for_each_lower_level<2>(levels, count, [&](size_t, uint32_t) { --present; });
    return present;
}

// Moves the present values to their rows, and puts `missing` in the others. It reads one value past the last.
template <class T>
void spread(Bytes levels, size_t count, const T* present, T missing, T* out) {
    for_each_run(
        levels, 1, count,
        [&](uint32_t level, size_t length) {
            out = level ? std::copy_n(present, length, out) : std::fill_n(out, length, missing);
            present += level * length;
        },
        [&](const uint8_t* bits, size_t length) {
            // A branch for each row would be mispredicted, and compilers make one of any choice that is not arithmetic.
            const T* from = present;
            T* const to = out;
            uint64_t of_missing = 0;
            std::memcpy(&of_missing, &missing, sizeof(T));
            for (size_t done = 0; done < length; done += 8) {
                const unsigned byte = bits[done / 8] & ((1u << std::min<size_t>(8, length - done)) - 1);
                for (unsigned bit = 0; bit < 8; ++bit) {
                    uint64_t value = 0;
                    std::memcpy(&value, from, sizeof(T));
                    value = of_missing ^ ((value ^ of_missing) & -uint64_t{byte >> bit & 1});
                    std::memcpy(static_cast<void*>(to + done + bit), &value, sizeof(T));
                    from += byte >> bit & 1;
                }
            }
            present = from;
            out += length;
        });
}

void unpack_bits(const uint8_t* bits, unsigned width, size_t count, uint32_t* out);

void unpack_runs(Bytes in, unsigned width, size_t count, uint32_t* out);

// Most integers are small, and 32 bits unpack and convert several times as fast. Returns false if one might not fit.
bool unpack_small_deltas(Bytes in, size_t count, int32_t* out);

// `most_width` is that of the physical type.
void unpack_deltas(Bytes in, size_t count, unsigned most_width, int64_t* out);

}  // namespace csv2wds::decode
