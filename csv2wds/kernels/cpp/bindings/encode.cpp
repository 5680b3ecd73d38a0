#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "arrow_table.h"
#include "encode_block.h"

namespace nb = nanobind;

namespace csv2wds::encode {
namespace {

using Span = std::tuple<const ArrowTable*, size_t, size_t>;

nb::bytearray to_bytes(const std::vector<ColumnSummary>& summary) {
    return nb::bytearray(summary.data(), summary.size() * sizeof(ColumnSummary));
}

nb::object to_memoryview(Member member) {
    if (!member.bytes) return nb::none();
    const nb::capsule owner(member.bytes.get(), [](void* held) noexcept { delete[] static_cast<uint8_t*>(held); });
    return nb::ndarray<nb::memview, uint8_t, nb::ndim<1>>(member.bytes.release(), {member.size()}, owner).cast();
}

nb::list encode_blocks(const std::vector<std::vector<Span>>& blocks, const FileLayout* layout, Tally* tally,
                       size_t first) {
    std::vector<Encoded> encoded;
    {
        const nb::gil_scoped_release free;
        for (const auto& spans : blocks) {
            Block block;
            for (const auto& [table, start, stop] : spans) {
                check(table, "a span has no table");
                table->add_rows(block, start, stop);
            }
            const size_t count = block.columns.size();
            check((!tally || (first <= tally->columns.size() && count <= tally->columns.size() - first)) &&
                      (!layout || (layout->storage.size() == count && layout->storage_with_lz4.size() == count)),
                  "an argument does not have an item for each column");
            encoded.push_back(encode_block(block, layout, tally, first));
        }
    }
    nb::list results;
    for (auto& [member, summary] : encoded) {
        const size_t size = member.file_size;
        results.append(nb::make_tuple(to_memoryview(std::move(member)), size, to_bytes(summary)));
    }
    return results;
}

nb::bytearray merge(const std::vector<nb::bytearray>& parts) {
    check(!parts.empty() && parts[0].size() % sizeof(ColumnSummary) == 0, "these are not summaries");
    std::vector<ColumnSummary> merged(parts[0].size() / sizeof(ColumnSummary)), of_column(parts.size());
    for (const auto& part : parts) check(part.size() == parts[0].size(), "these summaries have different columns");
    for (size_t column = 0; column < merged.size(); ++column) {
        for (size_t i = 0; i < parts.size(); ++i) {
            of_column[i] = load<ColumnSummary>(parts[i].c_str() + column * sizeof(ColumnSummary));
        }
        merged[column] = merge_summaries(of_column);
    }
    return to_bytes(merged);
}

nb::object take_counts(Tally& tally, size_t index, bool is_text, bool is_signed) {
    ColumnTally& column = tally.columns.at(index);
    if (column.given_up()) return nb::none();
    const ValueList list = [&] {
        const nb::gil_scoped_release free;
        return column.take();
    }();
    const size_t size = list.values.size();
    std::unique_ptr<int64_t[]> counts(new int64_t[size]), numbers(new int64_t[size + 1]);
    std::unique_ptr<uint8_t[]> text(new uint8_t[list.text_size + 8]);
    {
        const nb::gil_scoped_release free;
        const auto order = sorted_positions(list, is_text     ? Family::Text
                                                  : is_signed ? Family::Signed
                                                              : Family::Unsigned);
        int64_t end = 0;
        for (size_t i = 0; i < size; ++i) {
            const Counted& value = list.values[order[i]];
            counts[i] = value.count;
            numbers[i] = is_text ? end : int64_t(value.word);
            value.size <= 8 ? std::memcpy(&text[end], &value.word, 8)
                            : std::memcpy(&text[end], value.bytes(list.long_text.data()), value.size);
            end += value.size;
        }
        numbers[size] = end;
    }
    return nb::make_tuple(to_numpy(std::move(counts), size), to_numpy(std::move(numbers), size + is_text),
                          to_numpy(std::move(text), list.text_size));
}

}  // namespace
}  // namespace csv2wds::encode

namespace csv2wds {

void bind_encode(nb::module_& module) {
    using namespace encode;
    using nb::arg;
    nb::class_<Tally>(module, "SharedCounts")
        .def(nb::init<size_t, size_t, size_t>())
        .def("take", take_counts)
        .def("given_up", [](const Tally& tally, size_t index) { return tally.columns.at(index).given_up(); });
    nb::class_<ArrowTable>(module, "ArrowTable").def(nb::init<nb::handle>());
    nb::class_<FileLayout>(module, "FileLayout")
        .def("__init__", [](FileLayout* self, std::string storage, std::string storage_with_lz4,
                            std::vector<size_t> probed, const nb::bytes& head, const nb::bytes& tail) {
            new (self)
                FileLayout{storage, storage_with_lz4, probed, {head.c_str(), head.size()}, {tail.c_str(), tail.size()}};
        });
    module.def("encode_blocks", encode_blocks, arg(), arg().none(), arg().none(), arg());
    module.def("merge_summaries", merge);
    nb::class_<RowTotals>(module, "RowTotals")
        .def(
            "__init__",
            [](RowTotals* self, const ArrowTable& table, size_t fixed_bytes) {
                Block block;
                table.add_rows(block, 0, table.rows());
                new (self) RowTotals(block, fixed_bytes);
            },
            nb::keep_alive<1, 2>())
        .def("__len__", [](const RowTotals& self) { return self.rows() + 1; })
        .def("__getitem__", [](const RowTotals& self, size_t row) {
            if (row > self.rows()) throw nb::index_error();
            return self.before(row);
        });
}

}  // namespace csv2wds
