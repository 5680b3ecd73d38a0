// The codes of categories: a value's hash bucket, or its number in a vocabulary. Both count from 1.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <new>

#include "cpu.h"
#include "decode_bytes.h"

namespace csv2wds::decode {

inline constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;

constexpr uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

// A value's bytes. The memory up to `readable` can be read, which spares most values a copy byte by byte.
struct Word {
    const uint8_t* at;
    size_t size;
    const uint8_t* readable;

    // The eight bytes from `start` on, with zeros after the value's end.
    uint64_t eight(size_t start) const {
        const size_t left = size - start;
        if (left >= 8) return load<uint64_t>(at + start);
        if (readable - (at + start) >= 8) return load<uint64_t>(at + start) & ((uint64_t{1} << 8 * left) - 1);
        uint64_t bytes = 0;
        for (size_t index = 0; index < left; ++index) bytes |= uint64_t{at[start + index]} << 8 * index;
        return bytes;
    }
};

constexpr uint64_t key_of_size(size_t size, uint64_t seed) { return scramble(size * kGolden + seed); }

inline uint64_t hash_from(uint64_t key, Word word) {
    key = scramble(key ^ word.eight(0));
    for (size_t start = 8; start < word.size; start += 8) key = scramble(key ^ word.eight(start));
    return key;
}

// The same as hashing.hash_values.
inline uint64_t hash(Word word, uint64_t seed) { return hash_from(key_of_size(word.size, seed), word); }

class Buckets {
  public:
    explicit Buckets(uint64_t count) : count_(count), inverse_(UINT64_MAX / count) {}

    // Empty text gets 0, like a missing value, since CSV cannot tell them apart.
    int64_t code(Word word) const {
        const uint64_t key = word.size < kKeys.size() ? hash_from(kKeys[word.size], word) : hash(word, 0);
        // Dividing is slow. This quotient is right, or one too small.
        const uint64_t rest = key - static_cast<uint64_t>(static_cast<__uint128_t>(key) * inverse_ >> 64) * count_;
        return key == scramble(scramble(0)) ? 0 : static_cast<int64_t>(std::min(rest, rest - count_) + 1);
    }

    // `word_at` is called once for each index, in order.
    template <class WordAt>
    void write_codes(size_t count, WordAt word_at, int64_t* __restrict out) const {
        vectorized([=, self = *this] {
            WordAt next = word_at;
            for (size_t index = 0; index < count; ++index) out[index] = self.code(next(index));
        });
    }

  private:
    static constexpr auto kKeys = [] {  // by size
        std::array<uint64_t, 64> keys{};
        for (size_t size = 0; size < keys.size(); ++size) keys[size] = key_of_size(size, 0);
        return keys;
    }();

    uint64_t count_, inverse_;
};

// A hash table of words. An integer's word is its eight bytes.
class Vocabulary {
  public:
    // The words lie in the first 4 GiB from `text`, which must outlive this.
    template <class WordAt>
    Vocabulary(const uint8_t* text, size_t count, WordAt word_at)
        : text_(text),
          size_(std::max(count + count / 2, std::min<size_t>(8 * count, 1 << 16)) + 2),
          slots_(allocate(size_)) {
        for_each_probe(count, word_at, [&](size_t index, const Probe& probe) {
            Slot& slot = slots_[find(probe)];
            const uint64_t start = probe.is_long() ? uint64_t(probe.at - text) : 0;
            if (!slot.code) slot = {probe.key | start, probe.rest, static_cast<uint32_t>(index + 1)};
        });
    }

    // An unknown word gets 0. `word_at` is called once for each index, in order.
    template <class WordAt>
    void write_codes(size_t count, WordAt word_at, int64_t* __restrict out) const {
        for_each_probe(count, word_at,
                       [&](size_t index, const Probe& probe) { out[index] = slots_[find(probe)].code; });
    }

  private:
    // A short word is all in its slot, so that it is found with no look at the text: eight bytes in `key`, and three
    // below its size in `rest`. A long one has half of its hash above its offset in the text, and `kLong` and its size.
    struct Slot {
        uint64_t key;
        uint32_t rest, code;
    };
    struct Probe {
        uint64_t key;
        uint32_t rest;
        size_t slot;
        const uint8_t* at;  // only read for a long word

        bool is_long() const { return rest & kLong; }
    };
    struct Free {
        void operator()(Slot* slots) const { std::free(slots); }
    };
    static constexpr uint64_t kOffset = UINT32_MAX;
    static constexpr uint32_t kLong = 1u << 31;
    static constexpr size_t kShortBytes = 11, kBatch = 64, kCachedSlots = 1 << 16, kHugePage = 2 << 20;

    static Slot* allocate(size_t count) {
        const size_t alignment = count * sizeof(Slot) < kHugePage ? 64 : kHugePage;
        const size_t bytes = (count * sizeof(Slot) + alignment - 1) / alignment * alignment;
        void* const memory = std::aligned_alloc(alignment, bytes);
        if (!memory) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);  // Else each look also misses the TLB.
#endif
        return static_cast<Slot*>(std::memset(memory, 0, bytes));
    }

    Probe probe_of(Word word) const {
        const auto slot_of = [this](uint64_t bits) { return size_t(static_cast<__uint128_t>(bits) * size_ >> 64); };
        if (word.size > kShortBytes) {
            const uint64_t bits = hash(word, 0);
            return {bits & ~kOffset, kLong | uint32_t(word.size), slot_of(scramble(bits)), word.at};
        }
        const uint64_t key = word.eight(0), rest = word.size << 24 | (word.size > 8 ? word.eight(8) : 0);
        return {key, uint32_t(rest), slot_of(scramble(key + rest * kGolden)), word.at};
    }

    // A large table misses every cache, so a batch of words asks for its slots, and then for its text, before any
    // waits.
    template <class WordAt, class Use>
    void for_each_probe(size_t count, WordAt word_at, Use use) const {
        if (size_ <= kCachedSlots) {
            for (size_t index = 0; index < count; ++index) use(index, probe_of(word_at(index)));
            return;
        }
        Probe probes[kBatch];
        for (size_t first = 0; first < count; first += kBatch) {
            const size_t size = std::min(kBatch, count - first);
            for (size_t index = 0; index < size; ++index) {
                probes[index] = probe_of(word_at(first + index));
                prefetch(&slots_[probes[index].slot]);
                prefetch(&slots_[std::min(probes[index].slot + 2, size_ - 1)]);
            }
            for (size_t index = 0; index < size; ++index) {
                if (probes[index].is_long()) prefetch(text_ + (slots_[find<false>(probes[index])].key & kOffset));
            }
            for (size_t index = 0; index < size; ++index) use(first + index, probes[index]);
        }
    }

    // Returns the word's slot, or the free one where it would go.
    template <bool kCompareText = true>
    size_t find(const Probe& probe) const {
        const uint64_t compared = probe.is_long() ? ~kOffset : UINT64_MAX;
        for (size_t at = probe.slot;; at = at + 1 < size_ ? at + 1 : 0) {
            const Slot& slot = slots_[at];
            if (!slot.code) return at;
            if ((slot.key & compared) != probe.key || slot.rest != probe.rest) continue;
            if (!kCompareText || !probe.is_long()) return at;
            if (!std::memcmp(text_ + (slot.key & kOffset), probe.at, probe.rest - kLong)) return at;
        }
    }

    const uint8_t* text_;
    size_t size_;  // At most two slots in three are used, and fewer while that costs little memory.
    std::unique_ptr<Slot[], Free> slots_;
};

}  // namespace csv2wds::decode
