// Rows are taken a tile at a time: first the ends of all its cells are found, and then each column is read in a loop of
// its own, while the tile is still in the cache.
#include "csv_parse.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <new>
#include <numeric>
#include <stdexcept>

#include "csv_short_numbers.h"
#include "csv_values.h"

namespace csv2wds::csv {

void Buffer::resize(size_t size) {
    void* moved = std::realloc(data_.get(), size);
    if (!moved) throw std::bad_alloc();
    (void)data_.release();
    data_.reset(static_cast<char*>(moved));
    size_ = size;
}

void Buffer::resize(size_t size, int fill) {
    const size_t before = size_;
    resize(size);
    if (size > before) std::memset(data() + before, fill, size - before);
}

namespace {

constexpr size_t kTileCells = 4096, kFewestTileRows = 32, kMostTileRows = 256;
// Short text is copied this many bytes at a time, and integers 8. So each buffer has this many to spare.
constexpr size_t kWide = 16;

bool is_valid(const Request& request, size_t width) {
    const auto [position, kind, size, low, high] = request;
    if (position < 0 || size_t(position) >= width) return false;
    if (kind == Kind::integer) return size == 1 || size == 2 || size == 4 || size == 8;
    if (kind == Kind::floating) return size == 4 || size == 8;
    if (kind == Kind::local_time || kind == Kind::zoned_time) return size == 6 || size == 9;
    return kind == Kind::as_written || kind == Kind::text || kind == Kind::boolean || kind == Kind::date;
}

bool is_among(std::string_view cell, const std::vector<std::string>& markers) {
    return std::find(markers.begin(), markers.end(), cell) != markers.end();
}

// Copies a quoted cell without its quotes, and returns the end of the copy.
char* unquote(std::string_view cell, char* out) {
    for (std::string_view rest = cell.substr(1, cell.size() - 2); !rest.empty();) {
        const size_t quote = std::min(rest.find(cell[0]), rest.size() - 1);
        out = std::copy_n(rest.data(), quote + 1, out);
        rest.remove_prefix(std::min(quote + 2, rest.size()));
    }
    return out;
}

class Parser {
  public:
    Parser(std::string_view data, const Options& options) : data_(data), options_(options) {
        for (const std::string& marker : options.markers) {
            double number;
            has_number_marker_ |= read_float(marker, options.decimal_mark, number);
        }
    }

    // Leaves a declined column unfinished.
    std::optional<Table> parse(std::span<const Request> requests) {
        const size_t width = options_.width;
        const size_t tile_cells = width * std::clamp(kTileCells / width / 8 * 8, kFewestTileRows, kMostTileRows);
        std::vector<uint32_t> ends(std::min(tile_cells, data_.size()) + kSpareCellEnds);
        Table table;
        table.columns.resize(requests.size());
        Scan scan;
        uint32_t before[kMostTileRows];
        size_t found = 0;
        first_row_ = tile_end_ = room_ = 0;
        while (true) {
            if (found < tile_cells) {
                found += find_cell_ends(data_, options_.dialect, scan, ends.data() + found, tile_cells - found);
            }
            const size_t rows = std::min(found, tile_cells) / width;
            if (scan.badly_quoted) return std::nullopt;
            tile_start_ = tile_end_;
            for (size_t row = 0; row < rows; ++row) {
                const size_t end = ends[row * width + width - 1];
                if (data_[end] == options_.dialect.delimiter) return std::nullopt;
                table.has_empty_rows |= width > 1 && end - tile_end_ == width - 1;
                before[row] = tile_end_ - 1;
                tile_end_ = end + 1 + (data_[end] == '\r' && end + 1 < data_.size() && data_[end + 1] == '\n');
            }
            if (first_row_ + rows >= room_) make_room(first_row_ + rows, requests, table);
            if (rows == 0) break;
            has_quotes_ = scan.has_quotes;
            for (size_t i = 0; i < requests.size(); ++i) {
                const uint32_t* own = ends.data() + requests[i].position;
                const bool first = requests[i].position == 0;
                const Cells cells{data_.data(), rows, first ? before : own - 1, first ? 1 : width, own, width};
                Column& column = table.columns[i];
                column.declined = column.declined || !read(requests[i], cells, column);
            }
            first_row_ += rows;
            found -= rows * width;
            std::memmove(ends.data(), ends.data() + rows * width, found * sizeof(uint32_t));
        }
        // Each row ended with a line break. If there are no others, each has the right number of cells.
        if (tile_end_ != data_.size() || scan.row_ends != first_row_) return std::nullopt;
        table.rows = first_row_;
        table.has_plain_quotes = scan.has_plain_quotes;
        table.has_escaped_nulls = std::any_of(table.columns.begin(), table.columns.end(), [this](const Column& column) {
            if (!column.is_text) return false;
            const size_t size = reinterpret_cast<const int32_t*>(column.values.data())[first_row_];
            return std::string_view(column.text.data(), size).find("\\N") != std::string_view::npos;
        });
        return table;
    }

  private:
    // What a value takes. A boolean takes a bit.
    static size_t bytes_of(const Request& request) {
        if (request.kind == Kind::integer || request.kind == Kind::floating) return request.size;
        if (request.kind == Kind::local_time || request.kind == Kind::zoned_time) return 8;
        return request.kind == Kind::boolean ? 0 : 4;
    }

    // Expects the rest of the data to be like what has been read, and to give a little more.
    size_t expected(size_t so_far) const {
        return so_far + so_far * (data_.size() - tile_end_) / std::max<size_t>(1, tile_end_) * 9 / 8;
    }

    void make_room(size_t rows, std::span<const Request> requests, Table& table) {
        room_ = std::max(expected(rows), 2 * room_) + 1;
        for (size_t i = 0; i < requests.size(); ++i) {
            Column& column = table.columns[i];
            const size_t bytes = bytes_of(requests[i]);
            bytes ? column.values.resize(bytes * room_ + kWide) : column.values.resize(room_ / 8 + kWide, 0);
            if (column.missing) column.validity.resize(room_ / 8 + kWide, 0xFF);
            column.is_text = requests[i].kind == Kind::as_written || requests[i].kind == Kind::text;
            if (column.is_text && !first_row_) std::memset(column.values.data(), 0, 4), column.text.resize(kWide);
        }
    }

    bool read(const Request& request, Cells cells, Column& column) {
        if (column.is_text) {
            read_text(cells, column, request.kind == Kind::text);
            return true;
        }
        const size_t bytes = bytes_of(request);
        char* const out = column.values.data() + first_row_ * bytes;
        if (request.kind == Kind::floating) {
            if (bytes == 8) return read_floats(cells, column, reinterpret_cast<double*>(out));
            double values[kMostTileRows];
            if (!read_floats(cells, column, values)) return false;
            std::copy_n(values, cells.count, reinterpret_cast<float*>(out));
            return true;
        }
        if (bytes == 8) return read_integral(request, cells, column, reinterpret_cast<int64_t*>(out));
        int64_t values[kMostTileRows];
        if (!read_integral(request, cells, column, values)) return false;
        if (bytes) {
            // Each value is written whole, and the next covers its high bytes.
            for (size_t row = 0; row < cells.count; ++row) std::memcpy(out + row * bytes, values + row, 8);
        } else {
            for (size_t row = 0, bit = first_row_; row < cells.count; ++row, ++bit)
                out[bit / 8] |= values[row] << bit % 8;
        }
        return true;
    }

    bool read_integral(const Request& request, Cells cells, Column& column, int64_t* values) {
        if (request.kind != Kind::integer) {
            return read_rows(cells, all_rows(cells), column, values, [&request](std::string_view cell, int64_t& value) {
                return request.kind == Kind::boolean ? read_boolean(cell, value)
                       : request.kind == Kind::date
                           ? read_date(cell, value)
                           : read_timestamp(cell, request.size, request.kind == Kind::zoned_time, value);
            });
        }
        const auto fits = [low = request.low, high = request.high](int64_t value) {
            return low <= value && value <= high;
        };
        const auto read_one = [fits](std::string_view cell, int64_t& value) {
            return read_integer(cell, value) && fits(value);
        };
        const size_t left = has_number_marker_ ? all_rows(cells) : read_short_integers(cells, values, left_);
        if (!read_rows(cells, left, column, values, read_one)) return false;
        return (fits(-kLargestShortNumber) && fits(kLargestShortNumber)) ||
               std::all_of(values, values + cells.count, fits);
    }

    bool read_floats(Cells cells, Column& column, double* values) {
        const char mark = options_.decimal_mark;
        const auto read_one = [mark](std::string_view cell, double& value) { return read_float(cell, mark, value); };
        const size_t left = has_number_marker_ ? all_rows(cells) : read_short_floats(cells, mark, values, left_);
        return read_rows(cells, left, column, values, read_one);
    }

    size_t all_rows(Cells cells) {
        std::iota(left_, left_ + cells.count, 0);
        return cells.count;
    }

    // Reads the first `count` rows in `left_` one by one. A missing value is stored as 0.
    template <class Value>
    bool read_rows(Cells cells, size_t count, Column& column, Value* values, auto read_one) {
        for (const uint32_t row : std::span(left_, count)) {
            const std::string_view cell = cells[row];
            if (!cell.empty() && !is_among(cell, options_.markers) && read_one(cell, values[row])) continue;
            if (const std::optional<std::string_view> inner = unwrapped(cell)) {
                if (!read_one(*inner, values[row])) return false;
            } else {
                values[row] = 0;
                mark_missing(column, first_row_ + row);
            }
        }
        return true;
    }

    // Returns a cell without its quotes and the spaces round it, or nothing if it is missing.
    std::optional<std::string_view> unwrapped(std::string_view cell) {
        if (cell.empty()) return std::nullopt;
        if (cell[0] == options_.dialect.quote) {
            if (unquoted_.size() < cell.size()) unquoted_.resize(cell.size());
            cell = {unquoted_.data(), size_t(unquote(cell, unquoted_.data()) - unquoted_.data())};
        }
        if (is_among(cell, options_.markers)) return std::nullopt;
        while (cell.starts_with(' ') || cell.starts_with('\t')) cell.remove_prefix(1);
        while (cell.ends_with(' ') || cell.ends_with('\t')) cell.remove_suffix(1);
        if (is_among(cell, options_.markers) || is_among(cell, options_.value_markers)) return std::nullopt;
        return cell;
    }

    void read_text(Cells cells, Column& column, bool find_missing) {
        int32_t* const offsets = reinterpret_cast<int32_t*>(column.values.data()) + first_row_;
        if (size_t needed = offsets[0]; needed + (tile_end_ - tile_start_) + kWide > column.text.size()) {
            for (size_t row = 0; row < cells.count; ++row) needed += cells[row].size();
            if (needed + kWide > column.text.size()) column.text.resize(expected(needed) + kWide);
        }
        const bool is_plain = !has_quotes_ && data_.size() - tile_end_ >= kWide;
        is_plain ? copy_text<true>(cells, column.text.data(), offsets)
                 : copy_text<false>(cells, column.text.data(), offsets);
        int has_empty = 0;
        for (size_t row = 0; row < cells.count; ++row) has_empty |= offsets[row] == offsets[row + 1];
        if (!find_missing || (!has_empty && options_.markers.empty())) return;
        for (size_t row = 0; row < cells.count; ++row) {
            const std::string_view text(column.text.data() + offsets[row], offsets[row + 1] - offsets[row]);
            if (text.empty() || is_among(text, options_.markers)) mark_missing(column, first_row_ + row);
        }
    }

    // `kIsPlain` says that no cell is quoted, or near the end of the data. Inlined, this loop runs short of registers.
    template <bool kIsPlain>
    [[gnu::noinline]] void copy_text(Cells cells, char* text, int32_t* offsets) const {
        const int quote = options_.dialect.quote ? *options_.dialect.quote : INT_MAX;
        const char* const end = data_.data() + data_.size();
        char* out = text + offsets[0];
        for (size_t row = 0; row < cells.count; ++row) {
            const std::string_view cell = cells[row];
            if (!kIsPlain && *cell.data() == quote) {  // Even an empty cell has a byte after it.
                out = unquote(cell, out);
            } else if (cell.size() <= kWide && (kIsPlain || size_t(end - cell.data()) >= kWide)) [[likely]] {
                std::memcpy(out, cell.data(), kWide);
                out += cell.size();
            } else {
                out = std::copy_n(cell.data(), cell.size(), out);
            }
            offsets[row + 1] = out - text;
        }
    }

    void mark_missing(Column& column, size_t row) const {
        if (column.missing++ == 0) column.validity.resize(room_ / 8 + kWide, 0xFF);
        column.validity.data()[row / 8] &= ~(1 << row % 8);
    }

    const std::string_view data_;
    const Options& options_;
    bool has_number_marker_ = false, has_quotes_ = false;
    size_t room_ = 0;                                       // for rows, in each column
    size_t first_row_ = 0, tile_start_ = 0, tile_end_ = 0;  // of the tile
    uint32_t left_[kMostTileRows];                          // its rows that are still to be read, in one column
    std::string unquoted_;
};

}  // namespace

std::optional<Table> parse_chunk(std::string_view data, const Options& options, std::span<const Request> requests) {
    const auto [delimiter, quote] = options.dialect;
    const auto is_break = [](std::optional<char> c) { return c == '\r' || c == '\n'; };
    if (data.size() > INT32_MAX || options.width - 1 >= INT32_MAX || is_break(delimiter) || is_break(quote) ||
        delimiter == quote ||
        !std::all_of(requests.begin(), requests.end(), [&](auto& each) { return is_valid(each, options.width); })) {
        throw std::invalid_argument("cannot parse CSV with these arguments");
    }
    Parser parser(data, options);
    std::optional<Table> table = parser.parse(requests);
    if (!table) return table;
    std::vector<Request> again;
    for (size_t i = 0; i < requests.size(); ++i) {
        if (table->columns[i].declined) again.push_back({requests[i].position, Kind::as_written, 0, 0, 0});
    }
    if (again.empty()) return table;
    Table written = parser.parse(again).value();
    table->has_escaped_nulls |= written.has_escaped_nulls;
    auto next = written.columns.begin();
    for (Column& column : table->columns) {
        if (column.declined) {
            column = std::move(*next++);
            column.declined = true;
        }
    }
    return table;
}

}  // namespace csv2wds::csv
