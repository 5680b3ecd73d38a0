// Splitting a column chunk into pages, and each page into its levels and its decompressed values.
#pragma once

#include <functional>

#include "decode_metadata.h"

namespace csv2wds::decode {

struct Page {
    bool is_dictionary;
    Encoding encoding;
    size_t count, present;              // all values, and those that are not missing
    Bytes repetitions, levels, values;  // each followed by kPadding readable bytes
};

// Returns memory for so many bytes, with twice kPadding to spare.
using Reserve = std::function<uint8_t*(size_t)>;

// Takes the next page from the chunk. What it had to decompress lies in memory from `reserve`.
Page read_page(ColumnChunk& chunk, const Reserve& reserve);

// Decompresses an LZ4 block, which must be followed by kPadding readable bytes, to exactly `size` bytes.
Bytes decompress_lz4(Bytes in, size_t size, const Reserve& reserve);

}  // namespace csv2wds::decode
