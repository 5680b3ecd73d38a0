// From a block's bytes to final rows at their places in a shuffle buffer.
#pragma once

#include <optional>
#include <span>

#include "decode_column.h"

namespace csv2wds::decode {

// What goes into one row-major matrix.
struct Entry {
    Dtype dtype;
    std::vector<Column> columns;
};

struct Matrix {
    uint8_t* memory;
    size_t rows;
    size_t row_bytes;  // from one row to the next. What lies between rows may be overwritten.
};

// Writes row `i` of the block to row `destinations[i]` of each entry's matrix, or nowhere if that is negative.
// Returns false if it declines, and may then have written some of those rows.
bool write_block(Bytes block, std::span<const Entry> entries, std::span<const Matrix> matrices,
                 std::span<const int64_t> destinations);

// A column of lists, and what to make of its items.
struct ListEntry {
    Dtype dtype;
    Column column;
    size_t length;  // of a vector, or 0
};

// Returns the lists of each entry, or nothing if it declines. No column may have more than `most_items` items.
std::optional<std::vector<Lists>> read_block_lists(Bytes block, std::span<const ListEntry> entries, size_t rows,
                                                   size_t most_items);

}  // namespace csv2wds::decode
