// Reads cells as lists, in the commonest of the spellings that types/list_cells.py defines.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace csv2wds::csv {

enum class ItemKind { integer, floating, text };

// The items of all lists, back to back. Only the members for their kind are filled.
struct Items {
    std::vector<int64_t> integers;
    std::vector<double> floats;
    std::vector<uint8_t> text;
    std::vector<int32_t> text_offsets{0};
    std::vector<int64_t> missing;  // the numbers of the items that are

    size_t size() const { return integers.size() + floats.size() + text_offsets.size() - 1; }
};

class ListParser {
  public:
    // Cells lie in `data`, which is shorter than 2 GiB. One with no brackets is split at `separator`, or else declined.
    ListParser(std::string_view data, ItemKind kind, std::optional<char> separator);

    // Adds a cell's items. Returns false for a cell that is unusual, or no list.
    bool read(std::string_view cell);

    Items items;

  private:
    void split(std::string_view text, char separator);
    void split_at_spaces(std::string_view text);
    template <class Value>
    bool read_numbers(std::vector<Value>& values);
    bool read_quoted_text(std::string_view inside);
    void add_text(std::string_view text, bool is_missing);

    const std::string_view data_;
    const ItemKind kind_;
    const std::optional<char> separator_;
    // Of the words of one cell, as in `Cells`:
    size_t count_ = 0;
    std::vector<uint32_t> before_, ends_, left_;
};

}  // namespace csv2wds::csv
