#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "arguments.h"
#include "decode_block.h"
#include "decode_text.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace csv2wds::decode {
namespace {

using AnyMatrix = nb::ndarray<nb::ndim<2>, nb::device::cpu>;

// The values of an Arrow array of text.
struct Texts {
    Vector<const int32_t> offsets;
    Vector<const uint8_t> data;

    size_t size() const { return std::max<size_t>(1, offsets.size()) - 1; }

    Word operator[](size_t index) const {
        const int32_t start = offsets.data()[index], stop = offsets.data()[index + 1];
        check(0 <= start && start <= stop && static_cast<size_t>(stop) <= data.size(), "offsets leave the text");
        return {data.data() + start, static_cast<size_t>(stop - start), data.data() + data.size()};
    }
};

template <class T, class Function>
void map_texts(const Texts& texts, const Vector<T>& out, Function function) {
    check(out.size() == texts.size(), "out must have an item for each value");
    nb::gil_scoped_release released;
    function([&](size_t index) { return texts[index]; });
}

Dtype dtype_named(const std::string& name) {
    const std::map<std::string, Dtype> dtypes{{"bool", Dtype::kBool},
                                              {"int64", Dtype::kInt64},
                                              {"float16", Dtype::kFloat16},
                                              {"float32", Dtype::kFloat32},
                                              {"float64", Dtype::kFloat64}};
    return dtypes.at(name);
}

void make_column(Column* self, size_t number, const std::string& kind, unsigned bits, int64_t unit, bool in_float64,
                 bool log, double low, double high, double fill, double shift, double factor, uint64_t buckets,
                 std::shared_ptr<Vocabulary> vocabulary, bool is_label) {
    const std::map<std::string, Kind> kinds{{"bool", Kind::kBool},
                                            {"signed", Kind::kSigned},
                                            {"unsigned", Kind::kUnsigned},
                                            {"float", Kind::kFloat},
                                            {"text", Kind::kText}};
    check(bits == 32 || bits == 64 || (kind != "float" && (bits == 8 || bits == 16)), "no column has so many bits");
    check(unit == 1 || (unit > 1 && kind == "signed" && bits == 64), "only int64 can have a unit");
    check(buckets <= INT64_MAX, "too many buckets");
    new (self) Column{number, kinds.at(kind), bits,  unit,   in_float64, log,        low,
                      high,   fill,           shift, factor, buckets,    vocabulary, is_label};
}

struct BlockWriter {
    std::vector<Entry> entries;

    explicit BlockWriter(const std::vector<std::pair<std::string, std::vector<Column>>>& given) {
        for (const auto& [dtype, columns] : given) entries.push_back({dtype_named(dtype), columns});
    }

    bool write(Vector<const uint8_t> block, std::vector<AnyMatrix> out, Vector<const int64_t> destinations) const {
        check(out.size() == entries.size(), "out must have a matrix for each entry");
        std::vector<Matrix> matrices;
        for (size_t index = 0; index < out.size(); ++index) {
            const Entry& entry = entries[index];
            check(out[index].shape(1) == entry.columns.size() && out[index].itemsize() == size_of(entry.dtype),
                  "a matrix does not fit its entry");
            const auto [rows, width] = std::pair(out[index].shape(0), out[index].shape(1));
            const int64_t step = rows > 1 ? out[index].stride(0) : int64_t(width);
            check(step >= int64_t(width) && (width == 1 || out[index].stride(1) == 1), "a matrix must be row-major");
            matrices.push_back({static_cast<uint8_t*>(out[index].data()), rows, step * out[index].itemsize()});
        }
        nb::gil_scoped_release released;
        const Bytes bytes{block.data(), block.data() + block.size()};
        return write_block(bytes, entries, matrices, {destinations.data(), destinations.size()});
    }
};

struct ListReader {
    std::vector<ListEntry> entries;

    explicit ListReader(const std::vector<std::tuple<std::string, Column, size_t>>& given) {
        for (const auto& [dtype, column, length] : given) entries.push_back({dtype_named(dtype), column, length});
    }

    nb::object read(Vector<const uint8_t> block, size_t rows, size_t most_items) const {
        auto all = [&] {
            const nb::gil_scoped_release released;
            return read_block_lists({block.data(), block.data() + block.size()}, entries, rows, most_items);
        }();
        if (!all) return nb::none();
        nb::list found;
        for (size_t index = 0; index < entries.size(); ++index) {
            auto& [offsets, items] = (*all)[index];
            const size_t bytes = offsets[rows] * size_of(entries[index].dtype);
            found.append(nb::make_tuple(to_numpy(std::move(items), bytes), to_numpy(std::move(offsets), rows + 1)));
        }
        return found;
    }
};

nb::object read_texts(Vector<const uint8_t> block, const std::vector<size_t>& columns, size_t rows, size_t most_bytes,
                      nb::callable allocate) try {
    const std::vector<ColumnChunk> chunks = read_footer({block.data(), block.data() + block.size()}, rows);
    nb::list found;
    for (const size_t number : columns) {
        require(number < chunks.size());
        const size_t room = text_room(chunks[number], most_bytes);
        const nb::object pages = allocate(room);
        const auto memory = nb::cast<Vector<uint8_t>>(pages, false);
        check(memory.size() == room, "allocate must return as many bytes as it is asked for");
        auto extents = [&] {
            const nb::gil_scoped_release released;
            return read_text(chunks[number], rows, {memory.data(), room});
        }();
        found.append(nb::make_tuple(pages, to_numpy(std::move(extents), rows)));
    }
    return found;
} catch (const Declined&) {
    return nb::none();
}

void bind(nb::module_& module) {
    module.def("read_texts", read_texts);
    module.def(
        "hash_texts",
        [](Vector<const int32_t> offsets, Vector<const uint8_t> data, uint64_t seed, Vector<uint64_t> out) {
            map_texts({offsets, data}, out, [&](auto word_at) {
                for (size_t index = 0; index < out.size(); ++index) out.data()[index] = hash(word_at(index), seed);
            });
        },
        "offsets"_a, "data"_a, "seed"_a, "out"_a.noconvert());

    nb::class_<Vocabulary>(module, "Vocabulary")
        .def(
            "__init__",
            [](Vocabulary* self, Vector<const int32_t> offsets, Vector<const uint8_t> data) {
                const Texts texts{offsets, data};
                const nb::gil_scoped_release released;
                new (self) Vocabulary(data.data(), texts.size(), [&](size_t index) { return texts[index]; });
            },
            nb::arg(), nb::arg().noconvert(), nb::keep_alive<1, 3>())
        .def(
            "look_up",
            [](const Vocabulary& self, Vector<const int32_t> offsets, Vector<const uint8_t> data, Vector<int64_t> out) {
                map_texts({offsets, data}, out,
                          [&](auto word_at) { self.write_codes(out.size(), word_at, out.data()); });
            },
            "offsets"_a, "data"_a, "out"_a.noconvert());

    nb::class_<Column>(module, "BlockColumn")
        .def("__init__", make_column, "number"_a, "kind"_a, "bits"_a, "unit"_a, nb::kw_only(), "in_float64"_a = false,
             "log"_a = false, "low"_a = Column{}.low, "high"_a = Column{}.high, "fill"_a = Column{}.fill,
             "shift"_a = 0.0, "factor"_a = 1.0, "buckets"_a = 0, "vocabulary"_a.none() = nb::none(),
             "is_label"_a = false);

    nb::class_<ListReader>(module, "ListReader")
        .def(nb::init<const std::vector<std::tuple<std::string, Column, size_t>>&>())
        .def("read", &ListReader::read);

    nb::class_<BlockWriter>(module, "BlockWriter")
        .def(nb::init<const std::vector<std::pair<std::string, std::vector<Column>>>&>())
        .def("write", &BlockWriter::write, "block"_a, "out"_a.noconvert(), "destinations"_a);
}

}  // namespace
}  // namespace csv2wds::decode

namespace csv2wds {

void bind_decode(nb::module_& module) { decode::bind(module); }

}  // namespace csv2wds
