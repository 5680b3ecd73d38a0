#include "csv_lists.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "csv_short_numbers.h"
#include "csv_values.h"

namespace csv2wds::csv {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

std::string_view trimmed(std::string_view text) {
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    return text;
}

bool is_missing_word(std::string_view word) {
    return word == "null" || word == "NULL" || word == "None" || word == "nan";
}

bool read_number(std::string_view word, int64_t& value) { return read_integer(word, value); }
bool read_number(std::string_view word, double& value) { return read_float(word, '.', value); }

// One bit for each of 64 bytes, set where the byte is `wanted`.
uint64_t find_in_64(const char* bytes, char wanted) {
    uint8_t found[64];
    for (size_t i = 0; i < 64; ++i) found[i] = bytes[i] == wanted;
    uint64_t bits = 0;
    for (size_t i = 0; i < 8; ++i) bits |= (load<uint64_t>(found, i) * 0x0102040810204080 >> 56) << 8 * i;
    return bits;
}

}  // namespace

ListParser::ListParser(std::string_view data, ItemKind kind, std::optional<char> separator)
    : data_(data), kind_(kind), separator_(separator) {
    // Enough for most data, so that the items are seldom moved.
    if (kind == ItemKind::integer) items.integers.reserve(data.size() / 5);
    if (kind == ItemKind::floating) items.floats.reserve(data.size() / 6);
    if (kind == ItemKind::text) items.text.reserve(data.size());
}

// A word leaves out one space after its separator, which is how most programs write lists.
void ListParser::split(std::string_view text, char separator) {
    const uint32_t start = text.data() - data_.data(), stop = start + text.size();
    const char* const data = data_.data();
    uint32_t *const ends = ends_.data(), *const before = before_.data();
    count_ = vectorized([=] {
        size_t count = 0;
        uint32_t at = start;
        for (; at + 64 <= stop; at += 64) {
            for (uint64_t bits = find_in_64(data + at, separator); bits; bits &= bits - 1) {
                ends[count++] = at + std::countr_zero(bits);
            }
        }
        for (; at < stop; ++at) ends[count] = at, count += data[at] == separator;
        ends[count] = stop;
        before[0] = start - 1;
        for (size_t i = 0; i < count; ++i) before[i + 1] = ends[i] + (ends[i] + 1 < stop && data[ends[i] + 1] == ' ');
        return count + 1;
    });
}

void ListParser::split_at_spaces(std::string_view text) {
    count_ = 0;
    for (uint32_t at = text.data() - data_.data(), stop = at + text.size(); at < stop; ++at) {
        if (is_space(data_[at])) continue;
        before_[count_] = at - 1;
        while (at < stop && !is_space(data_[at])) ++at;
        ends_[count_++] = at;
    }
}

template <class Value>
bool ListParser::read_numbers(std::vector<Value>& all) {
    constexpr bool kIsFloat = std::is_same_v<Value, double>;
    const size_t first = all.size();
    all.resize(first + count_);
    Value* const values = all.data() + first;
    const Cells words{data_.data(), count_, before_.data(), 1, ends_.data(), 1};
    if (words[count_ - 1].empty()) return false;  // The loops for short numbers look at the first byte of each.
    size_t left;
    if constexpr (kIsFloat) {
        const bool most_are_short = ends_[count_ - 1] - before_[0] <= 10 * count_;
        left = (most_are_short ? read_short_floats : read_longer_floats)(words, '.', values, left_.data());
    } else {
        left = read_short_integers(words, values, left_.data());
    }
    for (size_t i = 0; i < left; ++i) {
        Value& value = values[left_[i]];
        if (read_number(words[left_[i]], value)) continue;
        const std::string_view word = trimmed(words[left_[i]]);
        if (read_number(word, value)) continue;
        if (!is_missing_word(word) && word != "NaN") return false;
        value = 0;
        items.missing.push_back(first + left_[i]);
    }
    return true;
}

void ListParser::add_text(std::string_view text, bool is_missing) {
    if (is_missing) {
        items.missing.push_back(items.size());
    } else {
        items.text.insert(items.text.end(), text.begin(), text.end());
    }
    items.text_offsets.push_back(items.text.size());
}

bool ListParser::read_quoted_text(std::string_view rest) {
    if (rest.find('\\') != rest.npos) return false;
    while (!rest.empty() && rest[0] != ',' && rest[0] != '[' && rest[0] != '{') {
        const bool is_quoted = rest[0] == '"' || rest[0] == '\'';
        const size_t end = rest.find(is_quoted ? rest[0] : ',', 1);
        if (is_quoted && end == rest.npos) return false;
        const std::string_view word = is_quoted ? rest.substr(1, end - 1) : trimmed(rest.substr(0, end));
        add_text(word, !is_quoted && is_missing_word(word));
        rest = trimmed(rest.substr(std::min(end, rest.size()) + is_quoted));
        if (rest.empty()) return true;
        if (rest[0] != ',') return false;
        rest = trimmed(rest.substr(1));
    }
    return false;
}

bool ListParser::read(std::string_view cell) {
    std::string_view text = trimmed(cell);
    const bool opens = text.starts_with('[') || text.starts_with('{');
    if (opens && (text.size() < 2 || text.back() != (text[0] == '[' ? ']' : '}'))) return false;
    if (!opens && !separator_) return false;
    if (opens) text = trimmed(text.substr(1, text.size() - 2));
    if (text.empty()) return true;
    if (opens && kind_ == ItemKind::text) return read_quoted_text(text);
    if (ends_.size() <= cell.size()) {
        for (auto* each : {&before_, &ends_, &left_}) each->resize(2 * cell.size() + 1);
    }
    const char separator = !opens ? *separator_ : text.find(',') != text.npos ? ',' : ' ';
    separator == ' ' ? split_at_spaces(text) : split(opens ? text : cell, separator);
    if (kind_ == ItemKind::integer) return read_numbers(items.integers);
    if (kind_ == ItemKind::floating) return read_numbers(items.floats);
    const Cells words{data_.data(), count_, before_.data(), 1, ends_.data(), 1};
    for (size_t i = 0; i < count_; ++i) add_text(trimmed(words[i]), trimmed(words[i]).empty());
    return true;
}

}  // namespace csv2wds::csv
