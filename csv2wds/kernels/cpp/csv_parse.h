// Parses whole rows of CSV into columns with Arrow's memory layout. `parse_chunk` in kernels/parse.py is the reference.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "csv_scan.h"

namespace csv2wds::csv {

enum class Kind : int64_t { as_written, text, integer, floating, boolean, date, local_time, zoned_time };

// One column to read. This is a row of a matrix that Python fills.
struct Request {
    int64_t position;  // in a row
    Kind kind;
    int64_t size;       // the bytes of a number, or the digits after a second
    int64_t low, high;  // the limits of an integer
};

struct Options {
    size_t width;  // the cells in a row
    Dialect dialect;
    char decimal_mark;
    std::vector<std::string> markers;        // the cells that are missing in a column of any type
    std::vector<std::string> value_markers;  // and in a column that is not text
};

// Memory that is not cleared, and that keeps its contents when it is resized.
class Buffer {
  public:
    char* data() const { return data_.get(); }
    size_t size() const { return size_; }
    void resize(size_t size);
    void resize(size_t size, int fill);  // for the new bytes

  private:
    struct Free {
        void operator()(char* data) const { std::free(data); }
    };
    std::unique_ptr<char, Free> data_;
    size_t size_ = 0;
};

struct Column {
    bool is_text = false;
    bool declined = false;  // It has a cell that is not in its type's plain spelling, so it is text as written.
    size_t missing = 0;
    Buffer validity;  // empty if none is missing
    Buffer values;    // or the offsets of text
    Buffer text;
};

struct Table {
    size_t rows = 0;
    bool has_empty_rows = false;     // with delimiters and nothing else
    bool has_plain_quotes = false;   // inside unquoted cells
    bool has_escaped_nulls = false;  // The text of some column holds a backslash and an N.
    std::vector<Column> columns;     // one for each request
};

// Returns nothing unless the data is well-quoted rows of `width` cells, each with its line break. Throws
// std::invalid_argument for a request that makes no sense, or for 2 GiB of data.
std::optional<Table> parse_chunk(std::string_view data, const Options& options, std::span<const Request> requests);

}  // namespace csv2wds::csv
