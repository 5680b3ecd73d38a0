// Fuzzes the parser of a block of tar members.
#include "tar_members.h"

#include <algorithm>
#include <cstdlib>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* input, size_t size) {
    const auto found = csv2wds::find_tar_members({reinterpret_cast<const char*>(input), size});
    if (!found) return 0;
    for (const std::vector<int32_t>& spans : found->spans) {
        const bool is_sound = spans.size() == 2 * found->keys.size() &&
                              std::ranges::all_of(spans, [&](int32_t edge) { return size_t(edge) <= size; });
        if (!is_sound) std::abort();
    }
    return 0;
}
