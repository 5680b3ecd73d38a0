#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>

#include "arguments.h"
#include "tar_members.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

// This keeps the GIL, since it takes less time than it would to get that back.
nb::object find_members(Vector<const uint8_t> block) {
    const auto found = find_tar_members({reinterpret_cast<const char*>(block.data()), block.size()});
    if (!found) return nb::none();
    nb::dict by_extension;
    for (size_t number = 0; number < found->extensions.size(); ++number) {
        std::unique_ptr<int32_t[]> spans(new int32_t[2 * found->samples]);
        std::copy_n(found->spans[number].data(), 2 * found->samples, spans.get());
        by_extension[found->extensions[number].c_str()] = to_numpy(std::move(spans), 2 * found->samples);
    }
    return nb::make_tuple(found->samples, by_extension);
}

}  // namespace

void bind_tar(nb::module_& module) { module.def("find_members", find_members); }

}  // namespace csv2wds
