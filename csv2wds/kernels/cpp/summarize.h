// The statistics of a column of numbers in one block. kernels/summarize.py defines them, down to the order of each sum.
#pragma once

#include "value_counts.h"

namespace csv2wds::encode {

constexpr size_t kBins = 16;

// A line of `Summary.moments`.
struct Moments {
    double count, infinite, low, high, mean_offset, squares, histogram[kBins];
};

// A line of `Summary.extremes`: how far the least and the greatest integer lie above the least of their type.
struct Extremes {
    uint64_t low, high;
};

// One column of a `Summary`, laid out as kernels/summarize.py does it.
struct ColumnSummary {
    int64_t missing;
    Moments moments;
    Extremes extremes;
    int64_t items, missing_items, longest_list;
};

// As `merge_summaries` in stats/moments.py, for one column.
ColumnSummary merge_summaries(std::span<const ColumnSummary> parts);

class Summarizer {
  public:
    // Text has no moments, and only integers have extremes. With `count`, this returns the counts of integers, in
    // which a value may come more than once. They last until the next call.
    std::span<const Counted> summarize(const Column& column, const Values& values, bool count, Moments& moments,
                                       Extremes& extremes);

  private:
    void fill_spread(const Column& column, const Values& values, std::span<const double> numbers, Moments& moments);
    void summarize_floats(const Column& column, const Values& values, Moments& moments);
    std::span<const Counted> count_in_slots(const Values& values, uint64_t low, uint64_t high, size_t slots);

    Scratch<double> numbers_, by_row_;
    Scratch<uint32_t> slots_;
    Scratch<Counted> counted_;
};

}  // namespace csv2wds::encode
