// Fuzzes the parser of lists. The input is a byte of options, and then cells that each end with a zero byte.
#include "csv_lists.h"

#include <algorithm>
#include <cstdlib>

using namespace csv2wds::csv;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* input, size_t size) {
    if (size < 1) return 0;
    constexpr std::optional<char> kSeparators[] = {'|', ',', ' ', std::nullopt};
    const std::string_view data(reinterpret_cast<const char*>(input) + 1, size - 1);
    ListParser parser(data, ItemKind(input[0] / 4 % 3), kSeparators[input[0] % 4]);
    for (size_t start = 0, stop; start <= data.size(); start = stop + 1) {
        stop = std::min(data.find('\0', start), data.size());
        if (!parser.read(data.substr(start, stop - start))) return 0;
    }
    const Items& items = parser.items;
    const bool is_sound = std::ranges::is_sorted(items.text_offsets) &&
                          size_t(items.text_offsets.back()) == items.text.size() &&
                          std::ranges::all_of(items.missing, [&](int64_t item) { return size_t(item) < items.size(); });
    if (!is_sound) std::abort();
    return 0;
}
