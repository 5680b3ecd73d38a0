// The parts of Parquet's footer and page headers that loading needs. The numbers are those of parquet.thrift.
#pragma once

#include <vector>

#include "decode_bytes.h"

namespace csv2wds::decode {

enum class Physical : uint32_t { kBoolean = 0, kInt32 = 1, kInt64 = 2, kFloat = 4, kDouble = 5, kByteArray = 6 };
enum class Encoding : uint32_t { kPlain = 0, kRle = 3, kDelta = 5, kDictionary = 8, kUnknown = ~0u };
enum class PageType : uint32_t { kDataV1 = 0, kDictionary = 2, kDataV2 = 3, kUnknown = ~0u };

struct ColumnChunk {
    Physical physical{};
    bool optional = false;  // Its pages have definition levels.
    bool lz4 = false;
    Bytes pages;           // followed by kPadding readable bytes
    bool is_list = false;  // Then it has repetition levels too. Both a list and an item may be missing.
    uint64_t levels = 0;   // one for each value, each missing value, and each list with no items
};

struct PageHeader {
    PageType type = PageType::kUnknown;
    Encoding encoding = Encoding::kUnknown;
    uint32_t stored_size = 0, size = 0;  // before and after decompression
    uint32_t count = 0;                  // of values, missing ones included
    bool has_runs = true;                // Its repetition levels, if any, are encoded as runs.
    // Only in version 2, whose levels come first and are never compressed:
    uint32_t repetitions_size = 0, levels_size = 0, missing = 0;
    bool compressed = true;
};

// Returns the chunks of a file that has flat columns or lists of such values, and one row group of so many rows.
std::vector<ColumnChunk> read_footer(Bytes file, uint64_t rows);

PageHeader read_page_header(Bytes& pages);

}  // namespace csv2wds::decode
