// Takes a batch's text and lists straight from decoded blocks, in shuffled order, so that they are copied only once.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <string_view>

#include "arguments.h"
#include "cpu.h"
#include "csv_scan.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

// An Arrow array of text or lists: its offsets, its bytes, which rows are present if any is not, and the index of each
// row's value if it is a dictionary.
using Piece = std::tuple<Vector<const int32_t>, Vector<const uint8_t>, std::optional<Vector<const bool>>,
                         std::optional<Vector<const int32_t>>>;

constexpr size_t kLongTextBytes = 64, kMostPrefetched = 1024, kValuesAhead = 4;

void set_item(const nb::object& list, size_t index, PyObject* item) {
    if (!item || PyList_SetItem(list.ptr(), index, item)) throw nb::python_error();
}

class Pieces {
  public:
    Pieces(std::vector<Piece> pieces, size_t item_size) : pieces_(std::move(pieces)), item_size_(item_size) {
        check(item_size <= 8 && std::has_single_bit(item_size), "an item has 1, 2, 4 or 8 bytes");
        for (const auto& [offsets, data, present, indices] : pieces_) {
            const size_t rows = indices ? indices->size() : offsets.size() - 1;
            check(offsets.size() && (!present || present->size() == rows), "a piece's sizes disagree");
            starts_.push_back(starts_.back() + rows);
        }
    }

    // Long text is taken for ASCII, and is checked and copied without the GIL, for which the decoding threads would
    // otherwise wait. Python's decoder gets the rest.
    nb::object strings(Vector<const int64_t> rows) const {
        const std::vector<std::string_view> values = [&] {
            const nb::gil_scoped_release free;
            return find(rows);
        }();
        const nb::object list = nb::steal(PyList_New(values.size()));
        if (!list) throw nb::python_error();
        const auto decode = [&](size_t i) {
            const std::string_view text = values[i];
            set_item(list, i,
                     text.data() ? PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr) : Py_NewRef(Py_None));
        };
        std::vector<std::pair<size_t, char*>> copies;
        for (size_t i = 0; i < values.size(); ++i) {
            if (values[i].size() < kLongTextBytes) {
                prefetch_ahead(values, i), decode(i);
                continue;
            }
            set_item(list, i, PyUnicode_New(values[i].size(), 127));
            copies.emplace_back(i, static_cast<char*>(PyUnicode_DATA(PyList_GET_ITEM(list.ptr(), i))));
        }
        if (copies.empty()) return list;
        std::vector<size_t> not_ascii;
        {
            const nb::gil_scoped_release free;
            for (const auto& [i, copy] : copies) {
                prefetch_ahead(values, i);
                if (csv::is_ascii(values[i])) {
                    std::memcpy(copy, values[i].data(), values[i].size());
                } else {
                    not_ascii.push_back(i);
                }
            }
        }
        std::ranges::for_each(not_ascii, decode);
        return list;
    }

    // Files are large, so they are copied without the GIL, into objects that nobody else has yet.
    nb::object byte_strings(Vector<const int64_t> rows) const {
        const std::vector<std::string_view> values = find(rows);
        const nb::object list = nb::steal(PyList_New(values.size()));
        if (!list) throw nb::python_error();
        std::vector<char*> copies(values.size());
        for (size_t i = 0; i < values.size(); ++i) {
            PyObject* copy =
                values[i].data() ? PyBytes_FromStringAndSize(nullptr, values[i].size()) : Py_NewRef(Py_None);
            set_item(list, i, copy);
            if (values[i].data()) copies[i] = PyBytes_AS_STRING(copy);
        }
        {
            const nb::gil_scoped_release free;
            for (size_t i = 0; i < values.size(); ++i) std::copy_n(values[i].data(), values[i].size(), copies[i]);
        }
        return list;
    }

    // Returns the bytes of the lists, and their offsets in items. With a `length`, each is cut to it, or padded with 0.
    nb::object lists(Vector<const int64_t> rows, size_t length, bool keep_last) const {
        check(length <= INT32_MAX, "the length is too great");
        std::unique_ptr<int64_t[]> offsets(new int64_t[rows.size() + 1]{});
        std::unique_ptr<uint8_t[]> items;
        {
            const nb::gil_scoped_release free;
            const std::vector<std::string_view> values = find(rows);
            for (size_t i = 0; i < values.size(); ++i) {
                offsets[i + 1] = offsets[i] + (length ? length : values[i].size() >> std::countr_zero(item_size_));
            }
            items.reset(new uint8_t[offsets[values.size()] * item_size_ + 1]);
            for (size_t i = 0; i < values.size(); ++i) {
                prefetch_ahead(values, i);
                uint8_t *out = &items[offsets[i] * item_size_], *const end = &items[offsets[i + 1] * item_size_];
                const size_t size = std::min<size_t>(values[i].size(), end - out);
                out = std::copy_n(
                    reinterpret_cast<const uint8_t*>(values[i].data()) + keep_last * (values[i].size() - size), size,
                    out);
                std::fill(out, end, 0);
            }
        }
        const size_t bytes = offsets[rows.size()] * item_size_;
        return nb::make_tuple(to_numpy(std::move(items), bytes), to_numpy(std::move(offsets), rows.size() + 1));
    }

  private:
    static void prefetch_ahead(const std::vector<std::string_view>& values, size_t i) {
        const std::string_view later = values[std::min(i + kValuesAhead, values.size() - 1)];
        prefetch(later.data(), std::min(later.size(), kMostPrefetched));
    }

    // A missing value gets a null pointer. Each step is a miss in the cache, so all rows take one before any takes the
    // next.
    std::vector<std::string_view> find(const Vector<const int64_t>& rows) const {
        std::vector<std::pair<const Piece*, size_t>> places(rows.size());
        for (size_t i = 0; i < rows.size(); ++i) {
            const size_t row = rows.data()[i];
            check(row < starts_.back(), "a row lies beyond the pieces");
            size_t piece = 0;
            for (size_t left = pieces_.size(); left > 1; left -= left / 2) {  // a binary search that takes no branch
                piece += (starts_[piece + left / 2] <= row) * (left / 2);
            }
            places[i] = {&pieces_[piece], row - starts_[piece]};
            const auto& [offsets, data, present, indices] = pieces_[piece];
            prefetch((indices ? *indices : offsets).data() + places[i].second);
        }
        for (auto& [piece, row] : places) {
            const auto& [offsets, data, present, indices] = *piece;
            if (present && !present->data()[row]) {
                piece = nullptr;
            } else if (indices) {
                row = size_t(indices->data()[row]);
                check(row < offsets.shape(0) - 1, "an index leaves the dictionary");
                prefetch(offsets.data() + row);
            }
        }
        std::vector<std::string_view> values(rows.size());
        for (size_t i = 0; i < rows.size(); ++i) {
            if (!places[i].first) continue;
            const auto& [offsets, data, present, indices] = *places[i].first;
            const size_t row = places[i].second;
            const int64_t start = offsets.data()[row] * int64_t(item_size_),
                          stop = offsets.data()[row + 1] * int64_t(item_size_);
            check(0 <= start && start <= stop && size_t(stop) <= data.shape(0), "offsets leave the text");
            values[i] = {start < stop ? reinterpret_cast<const char*>(data.data()) + start : "", size_t(stop - start)};
            prefetch(values[i].data());
        }
        return values;
    }

    std::vector<Piece> pieces_;
    size_t item_size_;
    std::vector<size_t> starts_{0};
};

}  // namespace

void bind_gather(nb::module_& module) {
    nb::class_<Pieces>(module, "Pieces")
        .def(nb::init<std::vector<Piece>, size_t>())
        .def("strings", &Pieces::strings)
        .def("byte_strings", &Pieces::byte_strings)
        .def("lists", &Pieces::lists);
}

}  // namespace csv2wds
