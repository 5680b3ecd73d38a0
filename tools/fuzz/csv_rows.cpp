// Fuzzes the CSV kernels. The input is a byte of options, a byte for the width, a type for each of eight columns, and
// then the rows.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "csv_parse.h"
#include "csv_short_numbers.h"
#include "csv_values.h"

using namespace csv2wds::csv;

namespace {

constexpr size_t kHeader = 10;
constexpr Request kTypes[] = {
    {0, Kind::as_written, 0, 0, 0},   {0, Kind::text, 0, 0, 0},     {0, Kind::integer, 8, INT64_MIN, INT64_MAX},
    {0, Kind::integer, 1, -128, 127}, {0, Kind::floating, 8, 0, 0}, {0, Kind::floating, 4, 0, 0},
    {0, Kind::boolean, 0, 0, 0},      {0, Kind::date, 0, 0, 0},     {0, Kind::local_time, 6, 0, 0},
    {0, Kind::zoned_time, 9, 0, 0},
};

void require(bool holds) {
    if (!holds) std::abort();
}

// Whatever is read as a number must be what the C library reads, and the short ways must agree with the long ones.
void check_numbers(std::string_view cell) {
    const std::string text(cell);
    int64_t integer = 0;
    double number = 0;
    const bool is_integer = read_integer(cell, integer), is_float = read_float(cell, '.', number);
    require(!is_integer || integer == std::strtoll(text.c_str(), nullptr, 10));
    require(!is_float || number == std::strtod(text.c_str(), nullptr));

    // Five times the same cell: four for the vector loop, and one for the plain one.
    const std::string row = "1.3-567," + text + ",";
    const uint32_t before = 7, end = row.size() - 1;
    const Cells cells{row.data(), 5, &before, 0, &end, 0};
    int64_t integers[5];
    double numbers[5];
    uint32_t left[5];
    const auto was_read = [&left](size_t count, uint32_t at) {
        return std::find(left, left + count, at) == left + count;
    };
    for (const uint32_t at : {0, 4}) {
        require(!was_read(read_short_integers(cells, integers, left), at) || (is_integer && integers[at] == integer));
        require(!was_read(read_short_floats(cells, '.', numbers, left), at) ||
                (is_float && std::memcmp(numbers + at, &number, 8) == 0));
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* input, size_t size) {
    if (size < kHeader) return 0;
    const std::string_view data(reinterpret_cast<const char*>(input) + kHeader, size - kHeader);
    const Dialect dialect{input[0] & 1 ? '\t' : ',', input[0] & 2 ? std::nullopt : std::optional('"')};
    Options options{size_t{input[1]} + 1, dialect, input[0] & 4 ? ',' : '.', {}, {"", "NA"}};
    if (input[0] & 8) options.markers = {"-999", "\""};
    std::vector<Request> requests;
    for (size_t position = 0; position < options.width; ++position) {
        requests.push_back(kTypes[input[2 + position % 8] % std::size(kTypes)]);
        requests.back().position = position;
    }
    const auto [end, line_count, surely_ascii] = find_valid_rows(data, dialect);
    require(line_count == count_lines(data.substr(0, end)) && (!surely_ascii || is_ascii(data.substr(0, end))));
    require(end <= data.size() && (end == data.size() || !parse_chunk(data, options, requests)));
    const std::optional<Table> table = parse_chunk(data.substr(0, end), options, requests);
    if (!table) return 0;
    require(table->rows <= count_lines(data));
    for (const Column& column : table->columns) {
        require(column.missing <= table->rows);
        const auto* offsets = reinterpret_cast<const int32_t*>(column.values.data());
        for (size_t row = 0; column.is_text && row < table->rows; ++row) {
            require(offsets[row] <= offsets[row + 1] && size_t(offsets[row + 1]) <= column.text.size());
            check_numbers({column.text.data() + offsets[row], column.text.data() + offsets[row + 1]});
        }
    }
    return 0;
}
