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

// Adds to each of `block.rows + 1` totals the bytes of text in the rows before it.
void add_text_sizes(const Block& block, int64_t* totals);

}  // namespace csv2wds::encode
