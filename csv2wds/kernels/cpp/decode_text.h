// Reading a column of text with no copy: its pages are decompressed, and each row is found in them.
#pragma once

#include <span>

#include "decode_metadata.h"

namespace csv2wds::decode {

// Value `i` lies between `edges[i]` and `edges[i + 1]`. The odd ones are text, and the even ones what lies between.
struct Text {
    std::unique_ptr<int32_t[]> edges, indices;  // A missing row has the index 0.
    size_t edge_count;
};

// Returns how much memory `read_text` needs. It declines pages that take much more than `most_bytes`.
size_t text_room(ColumnChunk chunk, size_t most_bytes);

Text read_text(ColumnChunk chunk, size_t rows, std::span<uint8_t> memory);

}  // namespace csv2wds::decode
