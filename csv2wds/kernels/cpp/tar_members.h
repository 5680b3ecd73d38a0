// Finds the members of the samples in a run of plain tar entries. shards/samples.py does the same for every tar.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace csv2wds {

struct TarMembers {
    size_t samples = 0;
    std::vector<std::string> extensions;
    // For each extension and sample, where its content starts and stops. Both are 0 if the sample has none.
    std::vector<std::vector<int32_t>> spans;
};

// Declines long names, links, hidden files, and all else that is unusual or damaged.
std::optional<TarMembers> find_tar_members(std::string_view block);

}  // namespace csv2wds
