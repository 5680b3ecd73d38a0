// Vector instructions are chosen at run time, so that one build runs on any processor of its architecture.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

static_assert(std::endian::native == std::endian::little, "the kernels read little-endian data in place");

#if defined(__x86_64__)
#include <immintrin.h>
#define CSV2WDS_X86 1
// Marks a function that may only be called if has_avx2().
#define CSV2WDS_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt,lzcnt,pclmul")))
#endif

namespace csv2wds {

// CSV2WDS_KERNELS=baseline runs the loops that other processors get, so that they can be tested anywhere.
inline bool has_avx2() {
#ifdef CSV2WDS_X86
    static const bool found = [] {
        const char* choice = std::getenv("CSV2WDS_KERNELS");
        return !(choice && std::string_view(choice) == "baseline") && __builtin_cpu_supports("avx2") &&
               __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("pclmul");
    }();
    return found;
#else
    return false;
#endif
}

#ifdef CSV2WDS_X86
template <class Loops>
CSV2WDS_AVX2 __attribute__((flatten)) auto with_avx2(const Loops& loops) {
    return loops();
}
#endif

// Calls a function of plain loops, which the compiler builds twice: for any processor, and for those with AVX2.
template <class Loops>
auto vectorized(const Loops& loops) {
#ifdef CSV2WDS_X86
    if (has_avx2()) return with_avx2(loops);
#endif
    return loops();
}

constexpr size_t kCacheLine = 64;

// Requests the cache line that holds a byte, which need not exist. GCC drops every call of a function that does nothing
// but prefetch, and the empty statement prevents that.
inline void prefetch(const void* byte) {
    __builtin_prefetch(byte);
    asm volatile("");
}

inline void prefetch(const void* start, size_t size) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(start);
    for (uintptr_t line = address & -kCacheLine; line < address + size; line += kCacheLine) {
        prefetch(reinterpret_cast<const void*>(line));
    }
}

// Reads a value that need not be aligned.
template <class T>
T load(const void* from, size_t index = 0) {
    T value;
    std::memcpy(&value, static_cast<const uint8_t*>(from) + index * sizeof(T), sizeof(T));
    return value;
}

}  // namespace csv2wds
