// One column of a block that is about to be encoded, and its values gathered into one place.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu.h"

namespace csv2wds::encode {

template <class T>
uint8_t* store(uint8_t* to, T value) {
    std::memcpy(to, &value, sizeof value);
    return to + sizeof value;
}

// A mask of the lowest `count` bits, for up to 63.
constexpr uint64_t low_bits(size_t count) { return (uint64_t{1} << count) - 1; }

// Room that is not cleared. It has some to spare, so that loops may read and write whole words past its end.
template <class T>
class Scratch {
  public:
    // What it held before is lost.
    T* make_room(size_t count) {
        if (!items_ || count > room_) items_.reset(new T[(room_ = count) + 64]);
        return items_.get();
    }
    T* data() const { return items_.get(); }

  private:
    std::unique_ptr<T[]> items_;
    size_t room_ = 0;
};

enum class Family { Signed, Unsigned, Temporal, Float, Bool, Text };

// Consecutive rows of a column, in Arrow's layout.
struct Chunk {
    const uint8_t* validity;  // null if no value is missing
    const uint8_t* values;    // or, for text, its 32-bit offsets
    const uint8_t* text;
    size_t first, rows;

    size_t text_offset(size_t row) const { return load<uint32_t>(values + 4 * (first + row)); }
};

struct Column {
    std::string name;
    Family family;
    size_t width;  // of a number, in bytes
    std::vector<Chunk> chunks;
    // In a column of lists, all of the above is about their items, and these are the rows' lengths, or -1 for none.
    std::optional<std::vector<int32_t>> lengths = {};

    size_t size() const {
        size_t rows = 0;
        for (const Chunk& chunk : chunks) rows += chunk.rows;
        return rows;
    }
};

struct Block {
    size_t rows = 0;
    std::vector<Column> columns;
};

// The values of a column that are not missing, back to back.
struct Values {
    size_t rows = 0, count = 0;
    Scratch<uint8_t> validity;  // a bit for each row
    // An integer or a bool extended to 64 bits, the bits of a float, or a piece of `text` as `start << 32 | size`.
    Scratch<uint64_t> words;
    const uint8_t* text = nullptr;  // 16 bytes can be read from the start of each piece.
    Scratch<uint8_t> copied_text;
    size_t text_size = 0;  // including any bytes that lie under missing values

    void gather(const Column& column);
};

}  // namespace csv2wds::encode
