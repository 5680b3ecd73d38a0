#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arguments.h"
#include "csv_parse.h"
#include "csv_scan.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

// An array of Arrow's C data interface. Through it, pyarrow takes over all the columns with no Python step for each.
struct ExportedArray {
    int64_t length = 0, null_count = 0, offset = 0, n_buffers = 0, n_children = 0;
    const void** buffers = nullptr;
    ExportedArray** children = nullptr;
    ExportedArray* dictionary = nullptr;
    void (*release)(ExportedArray*) = nullptr;
    void* private_data = nullptr;
};

// Owns what an array points to. The array's receiver may release it on any thread, and its children one by one.
struct ArrayContents {
    csv::Column column;
    const void* buffers[3] = {};
    std::vector<ExportedArray> children;
    std::vector<ExportedArray*> child_pointers;

    ~ArrayContents() {
        for (ExportedArray& child : children) {
            if (child.release) child.release(&child);
        }
    }
};

ExportedArray export_array(std::unique_ptr<ArrayContents> contents, int64_t length, int64_t buffer_count) {
    const auto release = [](ExportedArray* array) {
        delete static_cast<ArrayContents*>(array->private_data);
        array->release = nullptr;
    };
    ArrayContents* owned = contents.release();
    return {length,         int64_t(owned->column.missing), 0,       buffer_count, std::ssize(owned->children),
            owned->buffers, owned->child_pointers.data(),   nullptr, release,      owned};
}

struct ParsedRows {
    ExportedArray array;
    std::vector<size_t> declined;
    bool has_empty_rows, has_plain_quotes, has_escaped_nulls;

    explicit ParsedRows(csv::Table table)
        : has_empty_rows(table.has_empty_rows),
          has_plain_quotes(table.has_plain_quotes),
          has_escaped_nulls(table.has_escaped_nulls) {
        auto all = std::make_unique<ArrayContents>();
        all->children.reserve(table.columns.size());
        for (csv::Column& column : table.columns) {
            if (column.declined) declined.push_back(all->children.size());
            auto one = std::make_unique<ArrayContents>();
            const int buffer_count = column.is_text ? 3 : 2;
            one->buffers[0] = column.validity.data();
            one->buffers[1] = column.values.data();
            one->buffers[2] = column.text.data();
            one->column = std::move(column);
            all->children.push_back(export_array(std::move(one), table.rows, buffer_count));
            all->child_pointers.push_back(&all->children.back());
        }
        array = export_array(std::move(all), table.rows, 1);
    }
    ParsedRows(const ParsedRows&) = delete;
    ~ParsedRows() {
        if (array.release) array.release(&array);
    }
};

std::string_view view_of(const nb::bytes& data) { return {data.c_str(), data.size()}; }

csv::Dialect dialect_of(char delimiter, const std::string& quote) {
    return {delimiter, quote.empty() ? std::nullopt : std::optional(quote[0])};
}

using Requests = nb::ndarray<const int64_t, nb::shape<-1, 5>, nb::c_contig, nb::device::cpu>;
static_assert(sizeof(csv::Request) == 5 * sizeof(int64_t));

std::unique_ptr<ParsedRows> parse_rows(const nb::bytes& data, size_t width, const Requests& matrix, char delimiter,
                                       const std::string& quote, char decimal_mark, std::vector<std::string> markers,
                                       std::vector<std::string> value_markers) {
    const std::string_view bytes = view_of(data);
    const csv::Options options{width, dialect_of(delimiter, quote), decimal_mark, std::move(markers),
                               std::move(value_markers)};
    const std::span requests(reinterpret_cast<const csv::Request*>(matrix.data()), matrix.shape(0));
    const ReleaseIfLarge release(bytes.size());
    std::optional<csv::Table> table = csv::parse_chunk(bytes, options, requests);
    return table ? std::make_unique<ParsedRows>(std::move(*table)) : nullptr;
}

nb::bytes join_bytes(const std::vector<Vector<const uint8_t>>& parts) {
    size_t size = 0;
    for (const auto& part : parts) size += part.size();
    nb::bytes joined(static_cast<const void*>(nullptr), size);
    char* out = const_cast<char*>(joined.c_str());
    const ReleaseIfLarge release(size);
    for (const auto& part : parts) out = std::copy_n(reinterpret_cast<const char*>(part.data()), part.size(), out);
    return joined;
}

}  // namespace

void bind_parse(nb::module_& module) {
    nb::class_<ParsedRows>(module, "ParsedRows")
        .def_prop_ro("address", [](ParsedRows& rows) { return reinterpret_cast<uintptr_t>(&rows.array); })
        .def_ro("declined", &ParsedRows::declined)
        .def_ro("has_empty_rows", &ParsedRows::has_empty_rows)
        .def_ro("has_plain_quotes", &ParsedRows::has_plain_quotes)
        .def_ro("has_escaped_nulls", &ParsedRows::has_escaped_nulls);
    module.def("parse_rows", parse_rows);
    module.def("join_bytes", join_bytes);
    module.def("is_ascii", [](const nb::bytes& data) {
        const std::string_view bytes = view_of(data);
        const ReleaseIfLarge release(bytes.size());
        return csv::is_ascii(bytes);
    });
    module.def("count_lines", [](const nb::bytes& data) {
        const std::string_view bytes = view_of(data);
        const ReleaseIfLarge release(bytes.size());
        return csv::count_lines(bytes);
    });
    module.def("find_valid_rows", [](const nb::bytes& data, size_t start, char delimiter, const std::string& quote) {
        const std::string_view bytes = view_of(data).substr(start);
        const ReleaseIfLarge release(bytes.size());
        const csv::ValidRows rows = csv::find_valid_rows(bytes, dialect_of(delimiter, quote));
        return std::tuple(start + rows.end, rows.line_count, rows.surely_ascii);
    });
}

}  // namespace csv2wds
