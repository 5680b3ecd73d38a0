// The order of a shuffle buffer: the same values as hashing.permutation gives with NumPy.
#pragma once

#include <cstdint>
#include <span>

namespace csv2wds {

// Fills `out` with the numbers below its size, in the order of the random key that each of them draws.
void permute(uint64_t seed, std::span<uint64_t> out);

}  // namespace csv2wds
