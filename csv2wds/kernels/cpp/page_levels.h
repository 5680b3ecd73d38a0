// The levels of a data page, which say where its lists begin and which of its values are missing.
#pragma once

#include "block_column.h"

namespace csv2wds::encode {

class Levels {
  public:
    // The most bytes that those of a column take.
    static size_t room(const Column& column);

    void encode(const Column& column, const Values& values);

    // The encoded repetition levels, and then the definition levels.
    const uint8_t* data() const { return bytes_.data(); }
    size_t size() const { return repetition_size + definition_size; }

    size_t count = 0, rows = 0, repetition_size = 0, definition_size = 0;
    // How often each definition level occurs. For lists, they are: no list, no item, a missing item, and an item.
    std::vector<size_t> histogram;

  private:
    void encode_lists(const std::vector<int32_t>& lengths, const Values& items);

    Scratch<uint8_t> bytes_, continues_;
    Scratch<uint32_t> definitions_;
};

}  // namespace csv2wds::encode
