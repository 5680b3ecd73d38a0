#include "value_counts.h"

#include <array>
#include <numeric>
#include <string_view>
#include <utility>

namespace csv2wds::encode {
namespace {

constexpr size_t kAhead = 32, kIndexBatch = 512;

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

uint64_t all_if(bool condition) { return -uint64_t{condition}; }

// Moves the slots that are in use to the front, with their `starts` if there are any, and returns how many they are.
size_t move_to_front(auto& slots, std::vector<uint32_t>& starts) {
    size_t used = 0;
    for (size_t slot = 0; slot < slots.size(); ++slot) {
        if (!starts.empty()) starts[used] = starts[slot];
        slots[used] = slots[slot];
        used += slots[slot].count_and_size != 0;
    }
    return used;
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

size_t ValueTable::text_size() const {
    size_t total = 0;
    for (const Counted& value : values()) total += value.size;
    return total;
}

// A collision costs a mispredicted branch, so there are many more slots than values while that takes little memory.
void ValueTable::reserve(size_t count) {
    const size_t wanted = 2 * count + std::min<size_t>(4 * count, 1 << 16);
    if (wanted <= slots_.size()) return;
    slots_.assign(std::bit_ceil(2 * wanted), 0);
    for (uint32_t place = 1; place <= size_; ++place) {
        size_t slot = first_slot(values_.data()[place].word, slots_.size());
        while (slots_[slot]) slot = (slot + 1) & (slots_.size() - 1);
        slots_[slot] = place;
    }
}

// Returns the value's place. It is written down as the next new one, and then found: there, or where it stood before.
inline uint32_t ValueTable::add_one(const Counted& value, size_t slot) {
    values_.data()[size_ + 1] = value;
    for (;; slot = (slot + 1) & (slots_.size() - 1)) {
        const bool is_new = !slots_[slot];
        const size_t place = slots_[slot] | ((size_ + 1) & all_if(is_new));
        Counted& found = values_.data()[place];
        if (found.word != value.word || found.size != value.size) continue;
        if (value.size > 8 && found.start != value.start &&
            std::memcmp(long_text_ + found.start, long_text_ + value.start, value.size)) {
            continue;
        }
        ++found.count, size_ += is_new;
        return slots_[slot] = uint32_t(place);
    }
}

// No processor can predict whether a value is known. So the short ones that are in their first slot are counted with no
// branch, and the others afterwards.
inline void ValueTable::add(std::span<const uint64_t> pieces, uint32_t* positions) {
    const std::span slots(slots_);
    Counted* const values = values_.data();
    const uint8_t* const text = long_text_;
    uint64_t words[kIndexBatch];
    uint32_t firsts[kIndexBatch], places[kIndexBatch], others[kIndexBatch];
    for (size_t i = 0; i < pieces.size(); ++i) {
        words[i] = text_word(text + (pieces[i] >> 32), uint32_t(pieces[i]));
        prefetch(&slots[firsts[i] = uint32_t(first_slot(words[i], slots.size()))]);
    }
    for (size_t i = 0; i < pieces.size(); ++i) {
        const uint32_t size = uint32_t(pieces[i]), place = slots[firsts[i]];
        places[i] = place & all_if(!((values[place].word ^ words[i]) | (values[place].size ^ size) | (size > 8)));
    }
    size_t count = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
        ++values[places[i]].count, positions[i] = places[i] - 1;
        others[count] = uint32_t(i), count += !places[i];
    }
    for (const uint32_t i : std::span(others, count)) {
        positions[i] = add_one({words[i], uint32_t(pieces[i]), uint32_t(pieces[i] >> 32), 0}, firsts[i]) - 1;
    }
}

void ValueTable::index(const Values& text, size_t most, uint32_t* positions) {
    size_ = 0, long_text_ = text.text;
    *values_.make_room(text.count + 1) = {};  // A free slot leads here.
    slots_.clear();
    for (size_t first = 0; first < text.count && size_ <= most; first += kIndexBatch) {
        const std::span<const uint64_t> pieces(text.words.data() + first, std::min(kIndexBatch, text.count - first));
        reserve(size_ + pieces.size());
        vectorized([&] { add(pieces, positions + first); });
    }
}

// A large table grows fourfold, but not past what the `most` values need.
void ColumnTally::reserve(size_t count, size_t most) {
    if (3 * count <= 2 * table_.slots.size()) return;
    const size_t size = std::bit_ceil(3 * std::max(count, count > 8192 ? std::min(2 * count, most) : 0) / 2 + 2);
    auto slots = std::exchange(table_.slots, std::vector<Slot>(size));
    auto starts = std::exchange(table_.starts, std::vector<uint32_t>(table_.starts.empty() ? 0 : size));
    const size_t used = move_to_front(slots, starts);
    for (size_t old = 0; old < used; ++old) {
        size_t slot = first_slot(slots[old].word, size);
        while (table_.slots[slot].count_and_size) slot = (slot + 1) & (size - 1);
        table_.slots[slot] = slots[old];
        if (!starts.empty()) table_.starts[slot] = starts[old];
    }
}

// This takes no branch on what a slot holds. The values that met another go round again, each with its next slot.
inline void ColumnTally::add_short(std::span<Probe> probes) {
    Slot* const slots = table_.slots.data();
    const size_t last_slot = table_.slots.size() - 1;
    size_t size = table_.size, text_size = table_.text_size;
    while (!probes.empty()) {
        Probe* again = probes.data();
        for (size_t i = 0; i < probes.size(); ++i) {
            prefetch(slots + probes[std::min(i + kAhead, probes.size() - 1)].slot);
            const auto [value, slot] = probes[i];
            const Slot known = slots[slot];
            const uint64_t its_size = value.count_and_size & kSizeMask, is_free = all_if(!known.count_and_size);
            const uint64_t is_same =
                all_if(!((known.word ^ value.word) | ((known.count_and_size & kSizeMask) ^ its_size)));
            const uint64_t added = (value.count_and_size & is_free) | ((value.count_and_size ^ its_size) & is_same);
            slots[slot] = {known.word | (value.word & is_free), known.count_and_size + added};
            size -= is_free, text_size += its_size & is_free;
            *again = {value, (slot + 1) & last_slot};
            again += !(is_free | is_same);
        }
        probes = {probes.data(), again};
    }
    table_.size = size, table_.text_size = text_size;
}

void ColumnTally::add_long(const Counted& value, size_t slot, const uint8_t* its_long_text) {
    auto& [slots, starts, long_text, size, text_size] = table_;
    const uint64_t count = uint64_t(value.count) << kSizeBits;
    for (; slots[slot].count_and_size; slot = (slot + 1) & (slots.size() - 1)) {
        Slot& known = slots[slot];
        if (known.word == value.word && (known.count_and_size & kSizeMask) == value.size &&
            !std::memcmp(&long_text[starts[slot]], its_long_text + value.start, value.size)) {
            known.count_and_size += count;
            return;
        }
    }
    if (value.size > kSizeMask) return void(given_up_ = true);
    slots[slot] = {value.word, count | value.size};
    ++size, text_size += value.size;
    starts.resize(slots.size());
    starts[slot] = uint32_t(long_text.size());
    long_text.insert(long_text.end(), its_long_text + value.start, its_long_text + value.start + value.size);
}

void ColumnTally::add(std::span<const Counted> more, const uint8_t* long_text, size_t most_values, size_t most_bytes) {
    constexpr size_t kBatch = 1024;
    const std::lock_guard lock(mutex_);
    if (given_up()) return;
    reserve(table_.size + more.size(), most_values);
    vectorized([&] {
        for (size_t first = 0; first < more.size(); first += kBatch) {
            Probe probes[kBatch], *shorts = probes, *longs = std::end(probes);
            for (size_t i = first; i < std::min(first + kBatch, more.size()); ++i) {
                const size_t slot = first_slot(more[i].word, table_.slots.size());
                if (i < first + kAhead || more[i].size > 8) prefetch(&table_.slots[slot]);
                if (more[i].size <= 8) {
                    *shorts++ = {{more[i].word, uint64_t(more[i].count) << kSizeBits | more[i].size}, slot};
                } else {
                    *--longs = {{i, 0}, slot};
                }
            }
            add_short({probes, shorts});
            for (; longs < std::end(probes); ++longs) add_long(more[longs->value.word], longs->slot, long_text);
        }
    });
    if (given_up() || table_.size > most_values || table_.text_size > most_bytes) given_up_ = true, table_ = {};
}

ValueList ColumnTally::take() {
    const std::lock_guard lock(mutex_);
    auto [slots, starts, long_text, size, text_size] = std::exchange(table_, {});
    ValueList list{std::vector<Counted>(move_to_front(slots, starts)), std::move(long_text), text_size};
    for (size_t i = 0; i < size; ++i) {
        const auto [word, both] = slots[i];
        list.values[i] = {word, uint32_t(both & kSizeMask), starts.empty() ? 0 : starts[i], int64_t(both >> kSizeBits)};
    }
    return list;
}

std::vector<uint32_t> sorted_positions(const ValueList& list, Family family) {
    std::vector<uint32_t> order(list.values.size());
    std::iota(order.begin(), order.end(), 0);
    sort_from(list, family, 0, order);
    return order;
}

}  // namespace csv2wds::encode
