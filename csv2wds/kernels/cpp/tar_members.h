// Writes and finds the members of plain tars. shards/tar.py and shards/samples.py do the same for every tar.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace csv2wds {

// Returns the bytes that a member takes, with its header and its padding.
inline size_t tar_member_size(size_t content) { return 512 + (content + 511) / 512 * 512; }

// Writes a member to `out`, with the other fields of the header `blank`. The name has 100 bytes at most.
void write_tar_member(std::string_view blank, std::string_view name, std::string_view content, char* out);

struct TarMembers {
    std::vector<std::string_view> keys;  // of each sample
    std::vector<std::string> extensions;
    // For each extension and sample, where its content starts and stops. Both are 0 if the sample has none.
    std::vector<std::vector<int32_t>> spans;
};

// Declines long names, links, hidden files, and all else that is unusual or damaged.
std::optional<TarMembers> find_tar_members(std::string_view block);

}  // namespace csv2wds
