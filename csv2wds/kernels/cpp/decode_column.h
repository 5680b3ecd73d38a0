// From a column's pages to its final values, in row order: cast, filled and normalized, or turned into codes.
#pragma once

#include <limits>

#include "codes.h"
#include "decode_metadata.h"

namespace csv2wds::decode {

enum class Dtype { kBool, kInt64, kFloat16, kFloat32, kFloat64 };

constexpr size_t size_of(Dtype dtype) {
    return dtype == Dtype::kBool ? 1 : dtype == Dtype::kFloat16 ? 2 : dtype == Dtype::kFloat32 ? 4 : 8;
}

enum class Kind { kBool, kSigned, kUnsigned, kFloat, kText };

// A stored column, and what to make of it.
struct Column {
    size_t number = 0;  // in the schema
    Kind kind = Kind::kSigned;
    unsigned bits = 64;
    int64_t unit = 1;  // Values are first divided by this, rounding down. Only for signed ones of 64 bits.

    // If `in_float64`, a float is clipped, put through log1p if `log`, and made `(value - shift) * factor`. `fill`
    // takes the place of a missing value after log1p, and is an integer for int64.
    bool in_float64 = false, log = false;
    double low = -std::numeric_limits<double>::infinity(), high = std::numeric_limits<double>::infinity();
    double fill = std::numeric_limits<double>::quiet_NaN(), shift = 0, factor = 1;

    // Codes have one of these.
    uint64_t buckets = 0;
    std::shared_ptr<const Vocabulary> vocabulary;
    bool is_label = false;  // Its codes count from 0, and every value must have one.
};

struct ColumnScratch {
    Scratch page, unpacked, present, dictionary;
};

// `out` must have room for kPadding values after the last row.
void read_column(ColumnChunk chunk, const Column& column, Dtype dtype, size_t rows, void* out, ColumnScratch& scratch);

// The lists of a column, back to back. Those that are missing have no items.
struct Lists {
    std::unique_ptr<int32_t[]> offsets;
    std::unique_ptr<uint8_t[]> items;
};

// Every list must have `length` items or none, unless that is 0. It declines more than `most_items` items.
Lists read_lists(ColumnChunk chunk, const Column& column, Dtype dtype, size_t rows, size_t length, size_t most_items);

}  // namespace csv2wds::decode
