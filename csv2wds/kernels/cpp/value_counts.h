// The distinct values of a column and how often each occurs: in one block, and in all blocks so far.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "block_column.h"

namespace csv2wds::encode {

struct Counted {
    uint64_t word;  // An integer, or text of up to 8 bytes padded with zeros, is its own word. Longer text has a hash.
    uint32_t size;
    uint32_t start;  // of longer text, in bytes that are kept elsewhere
    int64_t count;

    const uint8_t* bytes(const uint8_t* long_text) const {
        return size > 8 ? long_text + start : reinterpret_cast<const uint8_t*>(&word);
    }
};

// The values of one block, in the order in which they first came. Longer text stays in the block's `Values`.
class ValueTable {
  public:
    std::span<const Counted> values() const { return {values_.data() + 1, size_}; }
    const uint8_t* long_text() const { return long_text_; }
    size_t text_size() const;

    // Starts anew with a block's text, and gives each value's position. May stop once there are over `most` values.
    void index(const Values& text, size_t most, uint32_t* positions);

  private:
    void reserve(size_t count);
    uint32_t add_one(const Counted& value, size_t slot);
    void add(std::span<const uint64_t> pieces, uint32_t* positions);

    std::vector<uint32_t> slots_;  // a place in `values_`, or 0
    Scratch<Counted> values_;      // from place 1 on
    const uint8_t* long_text_ = nullptr;
    size_t size_ = 0;
};

// Distinct values in no order, with the bytes of those that are longer than a word.
struct ValueList {
    std::vector<Counted> values;
    std::vector<uint8_t> long_text;
    size_t text_size = 0;
};

// The counts of one column, to which any thread may add. It gives up for good once they pass its limits.
class ColumnTally {
  public:
    bool given_up() const { return given_up_.load(std::memory_order_relaxed); }
    void add(std::span<const Counted> more, const uint8_t* long_text, size_t most_values, size_t most_bytes);
    // Leaves the tally empty.
    ValueList take();

  private:
    // A dataset's tables do not fit in the cache. So a slot holds all of a short value, which then costs one miss.
    struct Slot {
        uint64_t word;
        uint64_t count_and_size;  // 0 in a free slot
    };
    static constexpr unsigned kSizeBits = 24;
    static constexpr uint64_t kSizeMask = low_bits(kSizeBits);

    struct Table {
        std::vector<Slot> slots;
        std::vector<uint32_t> starts;  // of each slot's long text; empty until there is any
        std::vector<uint8_t> long_text;
        size_t size = 0, text_size = 0;
    };

    // A value, and the next slot to try for it.
    struct Probe {
        Slot value;
        size_t slot;
    };

    void reserve(size_t count, size_t most);
    void add_short(std::span<Probe> probes);
    void add_long(const Counted& value, size_t slot, const uint8_t* its_long_text);

    std::mutex mutex_;
    std::atomic<bool> given_up_ = false;
    Table table_;
};

struct Tally {
    Tally(size_t column_count, size_t values, size_t bytes)
        : columns(column_count), most_values(values), most_bytes(bytes) {}
    Tally(const Tally&) = delete;

    std::vector<ColumnTally> columns;
    size_t most_values, most_bytes;  // for each column
};

// Returns the positions of a list's values in ascending order: of numbers, or of the bytes of text.
std::vector<uint32_t> sorted_positions(const ValueList& list, Family family);

}  // namespace csv2wds::encode
