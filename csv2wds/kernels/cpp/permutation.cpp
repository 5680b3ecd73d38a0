// The keys are uniform, so their top bits say nearly where each belongs, and sorting them takes no branch.
#include "permutation.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cpu.h"

namespace csv2wds {
namespace {

constexpr __uint128_t kMultiplier = __uint128_t{0x2360ED051FC65DA4} << 64 | 0x4385DF649FCCF645;
// A bucket fits in the first cache, unless there would be too many to write to at once.
constexpr int kKeysInBucketBits = 11, kMostBucketBits = 10;
// The most places that a key is moved after it was put in its slot. One bucket in some hundreds needs more.
constexpr size_t kReach = 6;

// NumPy's PCG64: a linear congruential generator of 128 bits, whose halves are mixed into each output.
struct Pcg64 {
    __uint128_t state, increment;
};

// Seeds it as NumPy does, which takes NumPy longer than a short permutation. Four words are made of the seed and mixed
// with each other. Eight are drawn from them: the first state and the increment, each with its high half first.
Pcg64 seeded(uint64_t seed) {
    const auto fold = [](uint32_t word) { return word ^ word >> 16; };
    const auto hasher = [=](uint32_t key, uint32_t step) {
        return [=](uint32_t word) mutable {
            word ^= key;
            return fold(word * (key *= step));
        };
    };
    auto hash_in = hasher(0x43B0D7E5, 0x931E8875), hash_out = hasher(0x8B51F9DD, 0x58F38DED);
    uint32_t words[] = {hash_in(uint32_t(seed)), hash_in(uint32_t(seed >> 32)), hash_in(0), hash_in(0)};
    for (const uint32_t& from : words) {
        for (uint32_t& to : words) {
            if (&to != &from) to = fold(0xCA01F9DD * to - 0x4973F715 * hash_in(from));
        }
    }
    __uint128_t drawn[2] = {};
    for (__uint128_t& number : drawn) {
        for (int i = 0; i < 4; ++i) number |= __uint128_t{hash_out(words[i])} << 32 * (i ^ 2);
    }
    const __uint128_t increment = drawn[1] << 1 | 1;
    return {(increment + drawn[0]) * kMultiplier + increment, increment};
}

// Calls `use` with each of the generator's next `count` outputs, and its number.
template <class Use>
void draw(Pcg64 bits, size_t count, Use use) {
    const auto output = [](__uint128_t state) {
        return std::rotr(uint64_t(state >> 64) ^ uint64_t(state), state >> 122);
    };
    // The even and the odd outputs each take double steps, so that neither waits for the other's multiplication.
    const __uint128_t two_increments = (kMultiplier + 1) * bits.increment;
    __uint128_t even = bits.state * kMultiplier + bits.increment, odd = even * kMultiplier + bits.increment;
    for (size_t index = 0; index + 1 < count; index += 2) {
        use(output(even), index), use(output(odd), index + 1);
        even = even * (kMultiplier * kMultiplier) + two_increments;
        odd = odd * (kMultiplier * kMultiplier) + two_increments;
    }
    if (count % 2) use(output(even), count - 1);
}

// Turns counts into the place where each begins, and returns the greatest count.
template <class Count>
Count to_starts(std::vector<Count>& counts) {
    Count total = 0, most = 0;
    for (Count& each : counts) most = std::max(most, each), total += std::exchange(each, total);
    return most;
}

class BucketSorter {
  public:
    // Sorts keys that agree in their top `shared` bits, and keeps only the bits of `mask`.
    void sort(std::span<uint64_t> keys, int shared, uint64_t mask) {
        const size_t count = keys.size();
        const int slot_bits = std::bit_width(count + count / 2 + 1);
        const auto slot = [=](uint64_t key) { return key << shared >> (64 - slot_bits); };
        slots_.assign(size_t{1} << slot_bits, 0);
        for (const uint64_t key : keys) ++slots_[slot(key)];
        if (to_starts(slots_) > kReach + 1) {
            std::sort(keys.begin(), keys.end());
            for (uint64_t& key : keys) key &= mask;
            return;
        }
        // AVX2 compares only signed integers, so the top bit is flipped.
        padded_.resize(count + 2 * kReach), moves_.resize(count);
        int64_t* __restrict const near = std::fill_n(padded_.data(), kReach, INT64_MIN);
        int64_t* __restrict const moves = moves_.data();
        std::fill_n(near + count, kReach, INT64_MAX);
        for (const uint64_t key : keys) near[slots_[slot(key)]++] = int64_t(key) ^ INT64_MIN;
        for (size_t at = 0; at < count; ++at) {
            int64_t move = 0;
            for (size_t by = 1; by <= kReach; ++by)
                move += int64_t{near[at] > near[at + by]} - (near[at - by] > near[at]);
            moves[at] = move;
        }
        for (size_t at = 0; at < count; ++at) keys[at + moves[at]] = near[at] & mask;
    }

  private:
    std::vector<uint32_t> slots_;
    std::vector<int64_t> padded_, moves_;
};

}  // namespace

void permute(uint64_t seed, std::span<uint64_t> out) {
    const Pcg64 bits = seeded(seed);
    const int index_bits = std::bit_width(out.size());
    const int bucket_bits = std::clamp(index_bits - kKeysInBucketBits, 1, kMostBucketBits);
    const uint64_t low = (uint64_t{1} << index_bits) - 1;
    vectorized([=] {
        // Drawing the keys twice costs less than storing them.
        std::vector<uint32_t> next(size_t{1} << bucket_bits);
        draw(bits, out.size(), [&](uint64_t key, size_t) { ++next[key >> (64 - bucket_bits)]; });
        to_starts(next);
        draw(bits, out.size(), [&](uint64_t key, size_t index) {
            uint64_t* const place = &out[next[key >> (64 - bucket_bits)]++];
            prefetch(place + 8);
            *place = (key & ~low) | index;
        });
        BucketSorter sorter;
        size_t start = 0;
        for (const size_t stop : next) sorter.sort(out.subspan(start, stop - start), bucket_bits, low), start = stop;
    });
}

}  // namespace csv2wds
