#include "tar_members.h"

#include <algorithm>

namespace csv2wds {
namespace {

constexpr size_t kRecord = 512, kNameBytes = 100, kSizeAt = 124, kSizeDigits = 11, kTypeAt = 156, kFolderAt = 345;
constexpr size_t kChecksumAt = 148, kChecksumDigits = 6, kChecksumBytes = 8;
constexpr size_t kMostExtensions = 64;
constexpr size_t kNowhere = std::string_view::npos;

std::optional<uint64_t> size_in(std::string_view header) {
    uint64_t size = 0;
    for (const char digit : header.substr(kSizeAt, kSizeDigits)) {
        if (digit < '0' || digit > '7') return {};
        size = 8 * size + (digit - '0');
    }
    if (const char end = header[kSizeAt + kSizeDigits]; end != '\0' && end != ' ') return {};
    return size;
}

// Python's tarfile puts such an extended header before each member whose time has a fraction.
bool is_only_a_time(std::string_view records) {
    const std::string start = std::to_string(records.size()) + " mtime=";
    return records.starts_with(start);
}

void write_octal(uint64_t number, size_t digits, char* out) {
    for (; digits--; number /= 8) out[digits] = static_cast<char>('0' + number % 8);
}

}  // namespace

void write_tar_member(std::string_view blank, std::string_view name, std::string_view content, char* out) {
    std::copy_n(blank.data(), kRecord, out);
    std::copy(name.begin(), name.end(), out);
    write_octal(content.size(), kSizeDigits, out + kSizeAt);
    std::fill_n(out + kChecksumAt, kChecksumBytes, ' ');
    uint64_t sum = 0;
    for (size_t at = 0; at < kRecord; ++at) sum += static_cast<uint8_t>(out[at]);
    write_octal(sum, kChecksumDigits, out + kChecksumAt);
    out[kChecksumAt + kChecksumDigits] = '\0';
    std::fill(std::copy(content.begin(), content.end(), out + kRecord), out + tar_member_size(content.size()), '\0');
}

std::optional<TarMembers> find_tar_members(std::string_view block) {
    if (block.size() > INT32_MAX) return {};
    TarMembers found;
    for (size_t at = 0; at + kRecord <= block.size();) {
        const std::string_view header = block.substr(at, kRecord);
        const size_t start = at + kRecord;
        const std::optional<uint64_t> size = size_in(header);
        if (!size || *size > block.size() - start) return {};
        at = start + (*size + kRecord - 1) / kRecord * kRecord;
        const char type = header[kTypeAt];
        if (type == 'x' && is_only_a_time(block.substr(start, *size))) continue;
        if (type != '0' || header[kFolderAt]) return {};

        const std::string_view name = header.substr(0, std::min(header.find('\0'), kNameBytes));
        const size_t base = name.rfind('/') + 1, dot = name.find('.', base);  // With no slash, the base is 0.
        if (dot == kNowhere || dot == base || dot + 1 == name.size() || name[0] == '_' || name[dot + 1] == '_')
            return {};
        std::string extension(name.substr(dot + 1));
        for (char& letter : extension) {
            if (letter & 0x80) return {};
            if ('A' <= letter && letter <= 'Z') letter += 'a' - 'A';
        }
        if (found.keys.empty() || name.substr(0, dot) != found.keys.back()) found.keys.push_back(name.substr(0, dot));
        const size_t number =
            std::find(found.extensions.begin(), found.extensions.end(), extension) - found.extensions.begin();
        if (number == found.extensions.size()) {
            if (number == kMostExtensions) return {};
            found.extensions.push_back(std::move(extension));
            found.spans.emplace_back();
        }
        std::vector<int32_t>& spans = found.spans[number];
        if (spans.size() == 2 * found.keys.size()) return {};  // The extension is repeated.
        spans.resize(2 * found.keys.size() - 2);
        spans.push_back(static_cast<int32_t>(start));
        spans.push_back(static_cast<int32_t>(start + *size));
    }
    for (std::vector<int32_t>& spans : found.spans) spans.resize(2 * found.keys.size());
    return found;
}

}  // namespace csv2wds
