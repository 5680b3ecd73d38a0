// Finds where the lines, rows and cells of CSV end, 64 bytes at a time. A line ends with LF, CRLF or CR.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace csv2wds::csv {

// A quote opens a cell only at its start, and is plain text further on. Inside quotes, two of them stand for one.
struct Dialect {
    char delimiter;
    std::optional<char> quote;
};

bool is_ascii(std::string_view data);

size_t count_lines(std::string_view data);

// The whole rows that come before any quote that closes in the middle of a cell.
struct ValidRows {
    size_t end = 0, line_count = 0;
    bool surely_ascii = false;
};

ValidRows find_valid_rows(std::string_view data, Dialect dialect);

// How far a scan has got, and what it must remember of the last byte.
struct Scan {
    size_t offset = 0;
    size_t row_ends = 0;
    bool has_quotes = false, badly_quoted = false;
    bool has_plain_quotes = false;  // inside unquoted cells
    uint64_t inside_quotes = 0;     // all ones or all zeros
    uint64_t after_edge = 1, after_closing_quote = 0, after_return = 0;
};

// `find_cell_ends` may write this many offsets more than it was asked for.
inline constexpr size_t kSpareCellEnds = 72;

// Writes the offsets of the delimiters and line breaks that end cells, until there are at least `wanted` or the data
// ends, and returns how many it wrote. Of a CRLF it gives the CR. The data must be shorter than 4 GiB.
size_t find_cell_ends(std::string_view data, Dialect dialect, Scan& scan, uint32_t* ends, size_t wanted);

}  // namespace csv2wds::csv
