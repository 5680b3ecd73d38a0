#include "value_counts.h"

#include <array>
#include <numeric>
#include <string_view>
#include <utility>

namespace csv2wds::encode {
namespace {

uint64_t mix(uint64_t word) {
    const auto product = static_cast<unsigned __int128>(word ^ 0xBF58476D1CE4E5B9) * 0x9E3779B97F4A7C15;
    return uint64_t(product) ^ uint64_t(product >> 64);
}

uint64_t text_word(const uint8_t* text, uint32_t size) {
    // Two shifts, since one of 64 bits is undefined.
    if (size <= 8) return load<uint64_t>(text) & ((uint64_t{1} << 4 * size << 4 * size) - 1);
    uint64_t hash = size;
    for (size_t at = 0; at + 8 < size; at += 8) hash = mix(hash ^ load<uint64_t>(text + at));
    return hash ^ load<uint64_t>(text + size - 8);
}

// The top bits of a second product, since the low bits of `mix` alone cluster for values such as consecutive numbers.
size_t first_slot(uint64_t word, size_t slots) {
    return mix(word) * 0x94D049BB133111EB >> (std::countl_zero(uint64_t{slots}) + 1);
}

// Sorts values that agree in their first `depth` bytes: by radix on the next 8, and then those that agree in these too.
void sort_from(const ValueList& list, Family family, size_t depth, std::span<uint32_t> order) {
    const auto text = [&](uint32_t position) {
        const Counted& value = list.values[position];
        return std::string_view(reinterpret_cast<const char*>(value.bytes(list.long_text.data())), value.size);
    };
    if (depth && (order.size() < 256 || depth > 256)) {
        return std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) { return text(a) < text(b); });
    }
    std::vector<uint64_t> keys(order.size());
    uint64_t differing = 0;
    for (size_t i = 0; i < order.size(); ++i) {
        uint64_t word = list.values[order[i]].word;
        if (const std::string_view all = text(order[i]); all.size() > 8 || depth) {
            word = 0;
            if (depth < all.size()) std::memcpy(&word, all.data() + depth, std::min<size_t>(8, all.size() - depth));
        }
        keys[i] = family == Family::Text ? __builtin_bswap64(word) : word ^ uint64_t{family == Family::Signed} << 63;
        differing |= keys[i] ^ keys[0];
    }
    for (unsigned shift = 0; shift < 64; shift += 8) {
        if (!(differing >> shift & 255)) continue;
        std::array<uint32_t, 256> starts{};
        for (const uint64_t key : keys) ++starts[key >> shift & 255];
        uint32_t total = 0;
        for (uint32_t& start : starts) total += std::exchange(start, total);
        std::vector<uint64_t> next_keys(keys.size());
        std::vector<uint32_t> next_order(keys.size());
        for (size_t i = 0; i < keys.size(); ++i) {
            const uint32_t place = starts[keys[i] >> shift & 255]++;
            next_keys[place] = keys[i], next_order[place] = order[i];
        }
        keys.swap(next_keys);
        std::copy(next_order.begin(), next_order.end(), order.begin());
    }
    for (size_t first = 0, stop = 0; first < keys.size(); first = stop) {
        while (stop < keys.size() && keys[stop] == keys[first]) ++stop;
        if (stop - first > 1) sort_from(list, family, depth + 8, order.subspan(first, stop - first));
    }
}

}  // namespace

inline uint32_t ValueTable::add_one(const Counted& value, const uint8_t* its_long_text) {
    size_t slot = first_slot(value.word, slots_.size());
    for (; slots_[slot]; slot = (slot + 1) & (slots_.size() - 1)) {
        const uint32_t position = slots_[slot] - 1;
        Counted& known = values_[position];
        if (known.word == value.word && known.size == value.size &&
            (value.size <= 8 || !std::memcmp(long_text() + known.start, its_long_text + value.start, value.size))) {
            known.count += value.count;
            return position;
        }
    }
    values_[size_] = {value.word, value.size, uint32_t(long_text_.size()), value.count};
    if (value.size > 8) {
        long_text_.insert(long_text_.end(), its_long_text + value.start, its_long_text + value.start + value.size);
    }
    text_size_ += value.size;
    return (slots_[slot] = uint32_t(++size_)) - 1;
}

void ValueTable::index(const Values& text, size_t most, uint32_t* positions) {
    size_ = text_size_ = 0;
    long_text_.clear();
    if (text.count >= room_) values_.reset(new Counted[room_ = text.count + 1]);
    // More slots than are needed, since a collision costs a mispredicted branch.
    slots_.assign(std::bit_ceil(2 * (text.count + std::min<size_t>(text.count, 16384)) + 2), 0);
    vectorized([&] {
        const uint8_t* bytes = text.text.data();
        const uint64_t* pieces = text.words.data();
        for (size_t i = 0, count = text.count; i < count && size_ <= most; ++i) {
            const uint32_t start = pieces[i] >> 32, size = uint32_t(pieces[i]);
            positions[i] = add_one({text_word(bytes + start, size), size, start, 1}, bytes);
        }
    });
}

void ColumnTally::reserve(size_t count) {
    if (3 * count <= 2 * table_.slots.size()) return;
    const size_t size = std::bit_ceil(3 * count / 2 + 2);
    const auto slots = std::exchange(table_.slots, std::vector<Slot>(size));
    const auto starts = std::exchange(table_.starts, std::vector<uint32_t>(table_.starts.empty() ? 0 : size));
    for (size_t old = 0; old < slots.size(); ++old) {
        if (!slots[old].count_and_size) continue;
        size_t slot = first_slot(slots[old].word, size);
        while (table_.slots[slot].count_and_size) slot = (slot + 1) & (size - 1);
        table_.slots[slot] = slots[old];
        if (!starts.empty()) table_.starts[slot] = starts[old];
    }
}

inline void ColumnTally::add_one(const Counted& value, size_t slot, const uint8_t* its_long_text) {
    auto& [slots, starts, long_text, size, text_size] = table_;
    const uint64_t count = uint64_t(value.count) << kSizeBits;
    for (; slots[slot].count_and_size; slot = (slot + 1) & (slots.size() - 1)) {
        Slot& known = slots[slot];
        if (known.word == value.word && (known.count_and_size & low_bits(kSizeBits)) == value.size &&
            (value.size <= 8 || !std::memcmp(&long_text[starts[slot]], its_long_text + value.start, value.size))) {
            known.count_and_size += count;
            return;
        }
    }
    if (value.size > low_bits(kSizeBits)) return void(given_up_ = true);
    slots[slot] = {value.word, count | value.size};
    ++size, text_size += value.size;
    if (value.size <= 8) return;
    starts.resize(slots.size());
    starts[slot] = uint32_t(long_text.size());
    long_text.insert(long_text.end(), its_long_text + value.start, its_long_text + value.start + value.size);
}

void ColumnTally::add(std::span<const Counted> more, const uint8_t* long_text, size_t most_values, size_t most_bytes) {
    constexpr size_t kAhead = 32;
    const std::lock_guard lock(mutex_);
    if (given_up()) return;
    reserve(table_.size + more.size());
    vectorized([&] {
        size_t firsts[kAhead];
        for (size_t i = 0; i < more.size() + kAhead; ++i) {
            if (i >= kAhead) add_one(more[i - kAhead], firsts[i % kAhead], long_text);
            if (i >= more.size()) continue;
            firsts[i % kAhead] = first_slot(more[i].word, table_.slots.size());
            prefetch(&table_.slots[firsts[i % kAhead]]);
        }
    });
    if (given_up() || table_.size > most_values || table_.text_size > most_bytes) given_up_ = true, table_ = {};
}

ValueList ColumnTally::take() {
    const std::lock_guard lock(mutex_);
    auto [slots, starts, long_text, size, text_size] = std::exchange(table_, {});
    ValueList list{std::vector<Counted>(size + 1), std::move(long_text), text_size};
    for (size_t slot = 0, next = 0; slot < slots.size(); ++slot) {
        const auto [word, both] = slots[slot];
        const uint32_t start = starts.empty() ? 0 : starts[slot];
        list.values[next] = {word, uint32_t(both & low_bits(kSizeBits)), start, int64_t(both >> kSizeBits)};
        next += both != 0;
    }
    list.values.pop_back();
    return list;
}

std::vector<uint32_t> sorted_positions(const ValueList& list, Family family) {
    std::vector<uint32_t> order(list.values.size());
    std::iota(order.begin(), order.end(), 0);
    sort_from(list, family, 0, order);
    return order;
}

}  // namespace csv2wds::encode
