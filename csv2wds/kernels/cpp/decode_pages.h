// Splitting a column chunk into pages, and each page into its levels and its decompressed values.
#pragma once

#include "decode_metadata.h"

namespace csv2wds::decode {

struct Page {
    bool is_dictionary;
    Encoding encoding;
    size_t count, present;              // all values, and those that are not missing
    Bytes repetitions, levels, values;  // each followed by kPadding readable bytes
};

// Takes the next page from the chunk. What it had to decompress lies in `scratch`.
Page read_page(ColumnChunk& chunk, Scratch& scratch);

// Decompresses an LZ4 block, which must be followed by kPadding readable bytes, to exactly `size` bytes.
Bytes decompress_lz4(Bytes in, size_t size, Scratch& scratch);

}  // namespace csv2wds::decode
