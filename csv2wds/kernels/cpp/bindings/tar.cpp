#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arguments.h"
#include "tar_members.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

nb::object join_members(nb::bytes blank, const std::vector<std::string>& names,
                        const std::vector<Vector<const uint8_t>>& contents) {
    check(blank.size() == 512 && names.size() == contents.size(), "the sizes of the members disagree");
    size_t size = 0;
    for (size_t i = 0; i < names.size(); ++i) {
        check(names[i].size() <= 100 && contents[i].size() <= INT32_MAX, "a member does not fit its header");
        size += tar_member_size(contents[i].size());
    }
    const nb::object joined = nb::steal(PyBytes_FromStringAndSize(nullptr, size));
    if (!joined) throw nb::python_error();
    const std::string_view header(blank.c_str(), blank.size());
    char* out = PyBytes_AS_STRING(joined.ptr());
    {
        const nb::gil_scoped_release free;
        for (size_t i = 0; i < names.size(); ++i) {
            const std::string_view content(reinterpret_cast<const char*>(contents[i].data()), contents[i].size());
            write_tar_member(header, names[i], content, out);
            out += tar_member_size(content.size());
        }
    }
    return joined;
}

// This keeps the GIL, since it takes less time than it would to get that back.
nb::object find_members(Vector<const uint8_t> block) {
    const auto found = find_tar_members({reinterpret_cast<const char*>(block.data()), block.size()});
    if (!found) return nb::none();
    const size_t edges = 2 * found->keys.size();
    nb::dict by_extension;
    for (size_t number = 0; number < found->extensions.size(); ++number) {
        std::unique_ptr<int32_t[]> spans(new int32_t[edges]);
        std::copy_n(found->spans[number].data(), edges, spans.get());
        by_extension[found->extensions[number].c_str()] = to_numpy(std::move(spans), edges);
    }
    nb::list keys;
    for (const std::string_view key : found->keys) keys.append(nb::bytes(key.data(), key.size()));
    return nb::make_tuple(keys, by_extension);
}

}  // namespace

void bind_tar(nb::module_& module) {
    module.def("join_members", join_members);
    module.def("find_members", find_members);
}

}  // namespace csv2wds
