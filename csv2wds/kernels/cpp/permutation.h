// The order of a shuffle buffer: the same values as hashing.permutation gives with NumPy.
#pragma once

#include <cstdint>
#include <span>

namespace csv2wds {

// NumPy's PCG64: a linear congruential generator of 128 bits, whose halves are mixed into each output.
struct Pcg64 {
    __uint128_t state, increment;
};

// Fills `out` with the numbers below its size, in the order of the random key that each of them draws.
void permute(Pcg64 bits, std::span<uint64_t> out);

}  // namespace csv2wds
