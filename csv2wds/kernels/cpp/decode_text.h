// Reading a column of text with no copy: its pages are decompressed, and each row is found in them.
#pragma once

#include <span>

#include "decode_metadata.h"

namespace csv2wds::decode {

// Returns how much memory `read_text` needs. It declines pages that take much more than `most_bytes`.
size_t text_room(ColumnChunk chunk, size_t most_bytes);

// Returns where each row's value lies in `memory`, as `start << 32 | size`, or -1 if it is missing.
std::unique_ptr<int64_t[]> read_text(ColumnChunk chunk, size_t rows, std::span<uint8_t> memory);

}  // namespace csv2wds::decode
