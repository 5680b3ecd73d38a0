// From a block's columns to its statistics, value counts and Parquet file, a column at a time while it is in the cache.
#pragma once

#include "parquet_writer.h"
#include "summarize.h"

namespace csv2wds::encode {

// The arrays of a `Summary`, with an item for each column.
struct Summary {
    int64_t* missing;
    Moments* moments;
    Extremes* extremes;
};

// Fills `summary`, and adds to the columns of `tally` from `first` on, unless that is null. The member has no bytes if
// `layout` is null, or if pyarrow would not write each column as one page.
Member encode_block(const Block& block, const FileLayout* layout, Tally* tally, size_t first, const Summary& summary);

// As `_lz4_halves` in kernels/encode.py, for a block of floats.
bool lz4_halves(const Block& block);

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
