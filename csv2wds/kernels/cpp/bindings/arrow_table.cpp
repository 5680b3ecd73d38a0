#include "arrow_table.h"

#include "arguments.h"

namespace nb = nanobind;

namespace csv2wds::encode {
namespace {

constexpr size_t kCostOfColumn = 512;  // Exporting one takes about as long as reading this many bytes.

Column empty_column(const CSchema& field) {
    const std::string_view format = field.format;
    const auto column = [&](Family family, size_t width) { return Column{field.name, family, width, {}}; };
    check(!field.dictionary, "the kernels take no dictionary-encoded column");
    if (format == "+l" || format.starts_with("+w:")) {
        check(field.child_count == 1, "a list has one type of item");
        const Column items = empty_column(*field.children[0]);
        check(!items.lengths && items.family != Family::Text, "the kernels take no lists of lists or of text");
        return {field.name, items.family, items.width, {}, std::vector<int32_t>()};
    }
    if (format == "u") return column(Family::Text, 4);
    if (format == "b") return column(Family::Bool, 1);
    if (format == "f" || format == "g") return column(Family::Float, format == "f" ? 4 : 8);
    if (format == "tdD" || format.starts_with("ts")) return column(Family::Temporal, format == "tdD" ? 4 : 8);
    const size_t integer = std::string_view("csilCSIL").find(format);
    check(format.size() == 1 && integer < 8, "the kernels do not know a column's type");
    return column(integer < 4 ? Family::Signed : Family::Unsigned, size_t{1} << integer % 4);
}

// Adds some rows of lists or vectors. Any items that lie under a missing one are left out.
void add_lists(Column& column, std::string_view format, const CArray& lists, size_t first, size_t rows) {
    const bool has_offsets = format == "+l";
    check(lists.buffer_count == 1 + has_offsets && lists.child_count == 1 && lists.children[0]->buffer_count == 2,
          "a table's rows do not fit its schema");
    const CArray& items = *lists.children[0];
    const int64_t width = has_offsets ? 0 : std::stoll(std::string(format.substr(3)));
    const auto edge = [&](size_t row) -> int64_t {
        return has_offsets ? load<int32_t>(lists.buffers[1] + 4 * row) : int64_t(row) * width;
    };
    int64_t chunk_end = -1;
    for (size_t row = first; row < first + rows; ++row) {
        if (lists.null_count && lists.buffers[0] && !(lists.buffers[0][row / 8] >> row % 8 & 1)) {
            column.lengths->push_back(-1);
            continue;
        }
        const int64_t start = edge(row), stop = edge(row + 1);
        check(0 <= start && start <= stop && stop <= items.length, "the offsets of a list column are out of order");
        column.lengths->push_back(int32_t(stop - start));
        if (start != chunk_end) {
            const uint8_t* validity = items.null_count ? items.buffers[0] : nullptr;
            column.chunks.push_back({validity, items.buffers[1], nullptr, size_t(items.offset + start), 0});
        }
        column.chunks.back().rows += stop - start;
        chunk_end = stop;
    }
}

void add_scalars(Column& column, const CArray& array, size_t first, size_t rows) {
    const bool is_text = column.family == Family::Text;
    check(array.buffer_count == 2 + is_text, "a table's rows do not fit its schema");
    const uint8_t* validity = array.null_count ? array.buffers[0] : nullptr;
    column.chunks.push_back({validity, array.buffers[1], is_text ? array.buffers[2] : nullptr, first, rows});
}

bool same_type(const Column& a, const Column& b) {
    return a.family == b.family && a.width == b.width && a.lengths.has_value() == b.lengths.has_value();
}

}  // namespace

ArrowTable::ArrowTable(nb::handle table) {
    const nb::object capsule = table.attr("__arrow_c_stream__")();
    auto* stream = static_cast<CStream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
    if (!stream) throw nb::python_error();
    const ReleaseIfLarge release(kCostOfColumn * nb::cast<size_t>(table.attr("num_columns")));
    check(!stream->get_schema(stream, &schema_), "a table's schema cannot be read");
    columns_.reserve(schema_.child_count);
    for (int64_t i = 0; i < schema_.child_count; ++i) columns_.push_back(empty_column(*schema_.children[i]));
    while (true) {
        CArray& batch = batches_.emplace_back();
        check(!stream->get_next(stream, &batch), "a table's rows cannot be read");
        if (!batch.release) return;
        check(batch.child_count == schema_.child_count, "a table's rows do not fit its schema");
        starts_.push_back(rows() + batch.length);
    }
}

void ArrowTable::add_rows(Block& block, size_t start, size_t stop) const {
    check(start <= stop && stop <= rows(), "a table does not have these rows");
    if (block.columns.empty()) block.columns = columns_;
    check(std::ranges::equal(block.columns, columns_, same_type), "the tables of a block have different types");
    block.rows += stop - start;
    while (start < stop) {
        const size_t number = std::ranges::upper_bound(starts_, start) - starts_.begin() - 1;
        const CArray& batch = batches_[number];
        const size_t count = std::min(stop, starts_[number + 1]) - start;
        for (size_t i = 0; i < columns_.size(); ++i) {
            const CArray& array = *batch.children[i];
            check(array.length >= batch.offset + batch.length, "a table's rows do not fit its schema");
            const size_t first = batch.offset + array.offset + start - starts_[number];
            Column& column = block.columns[i];
            column.lengths ? add_lists(column, schema_.children[i]->format, array, first, count)
                           : add_scalars(column, array, first, count);
        }
        start += count;
    }
}

}  // namespace csv2wds::encode
