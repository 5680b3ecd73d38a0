// The module csv2wds.kernels.native. Only this folder knows of Python; native.pyi has the types.
#include <nanobind/nanobind.h>

#include "cpu.h"

namespace csv2wds {

void bind_decode(nanobind::module_& module);
void bind_encode(nanobind::module_& module);
void bind_gather(nanobind::module_& module);
void bind_texts(nanobind::module_& module);
void bind_lists(nanobind::module_& module);
void bind_parse(nanobind::module_& module);
void bind_tar(nanobind::module_& module);
void bind_views(nanobind::module_& module);

}  // namespace csv2wds

NB_MODULE(native, module) {
    module.def("instruction_set", [] { return csv2wds::has_avx2() ? "avx2" : "baseline"; });
    csv2wds::bind_decode(module);
    csv2wds::bind_encode(module);
    csv2wds::bind_gather(module);
    csv2wds::bind_texts(module);
    csv2wds::bind_lists(module);
    csv2wds::bind_parse(module);
    csv2wds::bind_tar(module);
    csv2wds::bind_views(module);
}
