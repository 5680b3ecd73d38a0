// Reads many numbers of up to 8 characters, each as one word, with no branch on its sign or length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace csv2wds::csv {

// The cells of one column in some rows.
struct Cells {
    const char* data;
    size_t count;
    const uint32_t* before;  // the offsets of the bytes before them, which wrap round at the start of the data
    size_t before_step;
    const uint32_t* ends;
    size_t step;

    std::string_view operator[](size_t row) const {
        const uint32_t start = before[row * before_step] + 1;
        return {data + start, ends[row * step] - start};
    }
};

inline constexpr int64_t kLargestShortNumber = 99'999'999;

// These agree with `read_integer` and `read_float` on the cells that they read. They list the rows of the other cells
// in `left`, and return how many those are.
size_t read_short_integers(Cells cells, int64_t* values, uint32_t* left);
size_t read_short_floats(Cells cells, char decimal_mark, double* values, uint32_t* left);
size_t read_longer_floats(Cells cells, char decimal_mark, double* values, uint32_t* left);  // of up to 16 characters

}  // namespace csv2wds::csv
