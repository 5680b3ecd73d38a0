// From a block's columns to its statistics, value counts and Parquet file, a column at a time while it is in the cache.
#pragma once

#include "parquet_writer.h"
#include "summarize.h"

namespace csv2wds::encode {

struct Encoded {
    Member member;  // has no bytes if none were asked for, or if pyarrow would not write each column as one page
    std::vector<ColumnSummary> summary;
};

// Writes no file if `layout` is null. Adds to the columns of `tally` from `first` on, unless that is null.
Encoded encode_block(const Block& block, const FileLayout* layout, Tally* tally, size_t first);

// The bytes that the rows of a block take. This points into the block's arrays.
class RowTotals {
  public:
    RowTotals(const Block& block, size_t fixed_bytes);

    size_t rows() const { return rows_; }
    // Returns the bytes of the rows before this one, which may be `rows()`.
    int64_t before(size_t row) const;

  private:
    int64_t text_bytes(size_t chunk, size_t rows) const;  // of its first rows

    std::vector<std::vector<Chunk>> texts_;  // the chunks of each column of text
    std::vector<size_t> starts_{0};          // of the chunks, which are the same in all columns
    std::vector<int64_t> text_before_{0};    // each chunk
    size_t rows_, fixed_bytes_;
};

}  // namespace csv2wds::encode
