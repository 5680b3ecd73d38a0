// Makes a batch's strings and bytes straight from decoded blocks, in shuffled order, so that they are copied only once.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "arguments.h"
#include "cpu.h"
#include "csv_scan.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

constexpr size_t kLongBytes = 64, kMostPrefetched = 1024, kValuesAhead = 4, kPlacesAhead = 16;

// One column of a shuffle buffer. Its values stay where they were decoded, and each place points to one.
class TextColumn {
  public:
    TextColumn(size_t size, bool is_text) : values_(size), is_text_(is_text) {}

    // Several threads may put values at once, each in other places.
    void put(Vector<const uint8_t> data, Vector<const int64_t> extents, Vector<const int64_t> places) {
        check(extents.size() == places.size(), "there must be a place for each value");
        held_.push_back(data);
        const nb::gil_scoped_release free;
        const char* const bytes = data.size() ? reinterpret_cast<const char*>(data.data()) : "";
        for (size_t i = 0; i < places.shape(0); ++i) {
            const size_t later = places.data()[std::min(i + kPlacesAhead, places.shape(0) - 1)];
            if (later < values_.size()) prefetch(&values_[later]);
            const int64_t place = places.data()[i], extent = extents.data()[i];
            if (place < 0 || extent < 0) continue;
            const size_t start = extent >> 32, size = uint32_t(extent);
            check(size_t(place) < values_.size(), "a place lies beyond the column");
            check(start + size <= data.shape(0), "a value leaves its data");
            const bool is_copied = !is_text_ || (size >= kLongBytes && csv::is_ascii({bytes + start, size}));
            values_[place] = pack({bytes + start, uint32_t(size), is_copied});
        }
    }

    // Bytes and long ASCII text are copied without the GIL, into objects that nobody else has yet. The decoding threads
    // would otherwise wait for it.
    nb::object take(Vector<const int64_t> places) const {
        std::vector<Value> values(places.size());
        for (size_t i = 0; i < values.size(); ++i) {
            check(size_t(places.data()[i]) < values_.size(), "a place lies beyond the column");
            values[i] = unpack(values_[places.data()[i]]);
        }
        const nb::object list = nb::steal(PyList_New(values.size()));
        if (!list) throw nb::python_error();
        std::vector<std::pair<Value, char*>> copies;
        for (size_t i = 0; i < values.size(); ++i) {
            prefetch(values[std::min(i + kPlacesAhead, values.size() - 1)].data);
            PyObject* const item = make(values[i]);
            if (!item) throw nb::python_error();
            PyList_SET_ITEM(list.ptr(), i, item);
            if (values[i].is_copied) {
                copies.emplace_back(values[i],
                                    is_text_ ? static_cast<char*>(PyUnicode_DATA(item)) : PyBytes_AS_STRING(item));
            }
        }
        if (copies.empty()) return list;
        {
            const nb::gil_scoped_release free;
            for (size_t i = 0; i < copies.size(); ++i) {
                const Value later = copies[std::min(i + kValuesAhead, copies.size() - 1)].first;
                prefetch(later.data, std::min<size_t>(later.size, kMostPrefetched));
                std::copy_n(copies[i].first.data, copies[i].first.size, copies[i].second);
            }
        }
        return list;
    }

  private:
    struct Value {
        const char* data = nullptr;  // null if it is missing
        uint32_t size = 0;
        bool is_copied = false;  // or else it is decoded
    };

    // A table of short text has many values, so each takes one word: its address, 15 bits of size and `is_copied`. One
    // that does not fit is kept apart, and the word has its number and `kApart` instead.
    static constexpr uint64_t kApart = 0x7FFF;

    uint64_t pack(Value value) {
        const uint64_t address = reinterpret_cast<uintptr_t>(value.data);
        if (value.size < kApart && !(address >> 48)) return address << 16 | value.is_copied << 15 | value.size;
        const std::lock_guard lock(mutex_);
        apart_.push_back(value);
        return (apart_.size() - 1) << 16 | kApart;
    }

    Value unpack(uint64_t word) const {
        if (const uint32_t size = word & kApart; size != kApart) {
            return {reinterpret_cast<const char*>(word >> 16), size, bool(word >> 15 & 1)};
        }
        const std::lock_guard lock(mutex_);
        return apart_[word >> 16];
    }

    // An object for a value that is copied has no content yet.
    PyObject* make(Value value) const {
        if (!value.data) return Py_NewRef(Py_None);
        if (!value.is_copied) return PyUnicode_DecodeUTF8(value.data, value.size, nullptr);
        return is_text_ ? PyUnicode_New(value.size, 127) : PyBytes_FromStringAndSize(nullptr, value.size);
    }

    std::vector<uint64_t> values_;
    std::vector<Value> apart_;
    mutable std::mutex mutex_;  // for those
    std::vector<Vector<const uint8_t>> held_;
    bool is_text_;
};

}  // namespace

void bind_texts(nb::module_& module) {
    nb::class_<TextColumn>(module, "TextColumn")
        .def(nb::init<size_t, bool>(), nb::call_guard<nb::gil_scoped_release>())
        .def("put", &TextColumn::put)
        .def("take", &TextColumn::take);
}

}  // namespace csv2wds
