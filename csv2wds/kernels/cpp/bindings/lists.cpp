#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arguments.h"
#include "csv_lists.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

template <class T>
nb::object to_numpy(std::vector<T>&& items) {
    auto* const held = new std::vector<T>(std::move(items));
    const nb::capsule owner(held, [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
    held->reserve(1);  // NumPy takes no null pointer.
    return nb::ndarray<nb::numpy, T, nb::ndim<1>>(held->data(), {held->size()}, owner).cast();
}

nb::object parse_lists(Vector<const int32_t> offsets, Vector<const uint8_t> data, Vector<const bool> present,
                       const std::string& kind_name, std::optional<char> separator) {
    using csv::ItemKind;
    check(offsets.size() == present.size() + 1 && data.size() <= INT32_MAX, "the sizes of the cells disagree");
    const ItemKind kind = kind_name == "text"    ? ItemKind::text
                          : kind_name == "float" ? ItemKind::floating
                                                 : ItemKind::integer;
    const std::string_view text(reinterpret_cast<const char*>(data.data()), data.size());
    csv::ListParser parser(text, kind, separator);
    std::vector<int64_t> lengths(present.size());
    const bool was_read = [&] {
        const nb::gil_scoped_release free;
        for (size_t row = 0; row < lengths.size(); ++row) {
            const int32_t start = offsets.data()[row], stop = offsets.data()[row + 1];
            check(0 <= start && start <= stop && size_t(stop) <= text.size(), "offsets leave the text");
            const size_t before = parser.items.size();
            if (present.data()[row] && !parser.read(text.substr(start, stop - start))) return false;
            lengths[row] = parser.items.size() - before;
        }
        return true;
    }();
    if (!was_read) return nb::none();
    auto& [integers, floats, letters, text_offsets, missing] = parser.items;
    const nb::object values = kind == ItemKind::text       ? to_numpy(std::move(text_offsets))
                              : kind == ItemKind::floating ? to_numpy(std::move(floats))
                                                           : to_numpy(std::move(integers));
    return nb::make_tuple(to_numpy(std::move(lengths)), values, to_numpy(std::move(letters)),
                          to_numpy(std::move(missing)));
}

}  // namespace

void bind_lists(nb::module_& module) {
    using nb::arg;
    module.def("parse_lists", parse_lists, arg(), arg(), arg(), arg(), arg().none());
}

}  // namespace csv2wds
