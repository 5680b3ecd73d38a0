#include "csv_scan.h"

#include <array>
#include <bit>
#include <cstring>

#include "cpu.h"

namespace csv2wds::csv {
namespace {

constexpr size_t kStep = 64;

// `find` gives one bit for each of 64 bytes, set where the byte is `wanted`. `high_bits` is 0 if all of them are ASCII.
// `list` writes the places of the set bits, counted from `offset`, and up to 8 numbers after them.
struct PlainSearch {
    static uint64_t find(const char* bytes, char wanted) {
        uint8_t found[kStep];
        for (size_t i = 0; i < kStep; ++i) found[i] = bytes[i] == wanted;
        uint64_t bits = 0;
        for (size_t i = 0; i < kStep; i += 8) {
            uint64_t word;
            std::memcpy(&word, found + i, 8);
            bits |= (word * 0x0102040810204080 >> 56) << i;  // The product has each byte's low bit in its top byte.
        }
        return bits;
    }

    static uint64_t high_bits(const char* bytes) {
        uint64_t all = 0;
        for (size_t i = 0; i < kStep / 8; ++i) all |= load<uint64_t>(bytes, i);
        return all & 0x8080808080808080;
    }

    // Eight at a time, even if there are fewer, so that the processor can predict when the loop ends.
    static void list(uint64_t bits, uint32_t offset, uint32_t* out) {
        for (; bits; out += 8) {
            for (int i = 0; i < 8; ++i, bits &= bits - 1) out[i] = offset + std::countr_zero(bits);
        }
    }
};

#ifdef CSV2WDS_X86
// For each byte, the places of its set bits.
alignas(32) constexpr auto kSetBits = [] {
    std::array<std::array<uint32_t, 8>, 256> all{};
    for (unsigned byte = 0; byte < 256; ++byte) {
        for (unsigned bits = byte, i = 0; bits; bits &= bits - 1) all[byte][i++] = std::countr_zero(bits);
    }
    return all;
}();

struct Avx2Search {
    CSV2WDS_AVX2 static uint64_t find(const char* bytes, char wanted) {
        const auto* halves = reinterpret_cast<const __m256i*>(bytes);
        const __m256i all = _mm256_set1_epi8(wanted);
        const uint32_t low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves), all));
        const uint32_t high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(halves + 1), all));
        return low | uint64_t{high} << 32;
    }

    CSV2WDS_AVX2 static uint64_t high_bits(const char* bytes) {
        const auto* halves = reinterpret_cast<const __m256i*>(bytes);
        return uint32_t(_mm256_movemask_epi8(_mm256_loadu_si256(halves) | _mm256_loadu_si256(halves + 1)));
    }

    CSV2WDS_AVX2 static void list(uint64_t bits, uint32_t offset, uint32_t* out) {
        if (!bits) return;
        __m256i start = _mm256_set1_epi32(offset);
        for (int i = 0; i < 8; ++i, bits >>= 8, start = _mm256_add_epi32(start, _mm256_set1_epi32(8))) {
            const __m256i places = _mm256_load_si256(reinterpret_cast<const __m256i*>(&kSetBits[uint8_t(bits)]));
            _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_add_epi32(start, places));
            out += std::popcount(uint8_t(bits));
        }
    }
};

template <class Loop>
CSV2WDS_AVX2 __attribute__((flatten)) size_t run_with_avx2(Loop loop) {
    return loop(Avx2Search{});
}
#endif

// Runs a loop that is written once, and compiled for each search. A loop must be `always_inline`, or clang leaves it
// outside the function that may use AVX2.
template <class Loop>
size_t run(Loop loop) {
#ifdef CSV2WDS_X86
    if (has_avx2()) return run_with_avx2(loop);
#endif
    return loop(PlainSearch{});
}

// Returns the 64 bytes at `offset`. The last ones are copied to `spare`, and filled up with a letter.
inline const char* step_at(std::string_view data, size_t offset, char (&spare)[kStep]) {
    if (data.size() - offset >= kStep) [[likely]] {
        return data.data() + offset;
    }
    std::memset(spare, 'x', kStep);
    std::memcpy(spare, data.data() + offset, data.size() - offset);
    return spare;
}

// Marks the bytes from each odd quote up to, but not including, the next quote.
inline uint64_t between_pairs(uint64_t quotes) {
    for (int shift = 1; shift < 64; shift *= 2) quotes ^= quotes << shift;
    return quotes;
}

// What 64 bytes hold outside quoted cells.
struct Marks {
    uint64_t delimiters;
    uint64_t breaks;     // every CR and LF
    uint64_t row_ends;   // the same, but for the LF of a CRLF
    uint64_t misplaced;  // follows a closing quote, and should not
    // These two are about quoted cells too.
    uint64_t line_ends, not_ascii;
};

template <class Search>
[[gnu::always_inline]] inline Marks next_marks(std::string_view data, Dialect dialect, Scan& scan) {
    char spare[kStep];
    const char* bytes = step_at(data, scan.offset, spare);
    const uint64_t returns = Search::find(bytes, '\r'), feeds = Search::find(bytes, '\n');
    const uint64_t delimiters = Search::find(bytes, dialect.delimiter), edges = delimiters | returns | feeds;
    uint64_t quotes = dialect.quote ? Search::find(bytes, *dialect.quote) : 0;
    uint64_t inside = scan.inside_quotes, closing = 0;
    // A doubled quote closes the cell and opens it again. One that would open it elsewhere is text: take those out.
    while (quotes) {
        scan.has_quotes = true;
        inside = between_pairs(quotes) ^ scan.inside_quotes;
        closing = quotes & ~inside;
        const uint64_t may_open = (edges | closing) << 1 | scan.after_edge | scan.after_closing_quote;
        const uint64_t plain = quotes & inside & ~may_open;
        if (!plain) break;
        scan.has_plain_quotes = true;
        quotes ^= plain & -plain;  // Only the first is certain.
        inside = scan.inside_quotes;
        closing = 0;
    }
    const uint64_t breaks = (returns | feeds) & ~inside;
    const uint64_t line_ends = returns | (feeds & ~(returns << 1 | scan.after_return));
    const uint64_t misplaced = (closing << 1 | scan.after_closing_quote) & ~(edges | quotes);
    const uint64_t not_ascii = Search::high_bits(bytes);
    const Marks marks{delimiters & ~inside, breaks, line_ends & ~inside, misplaced, line_ends, not_ascii};
    scan.offset += kStep;
    scan.inside_quotes = -(inside >> 63);
    scan.after_edge = edges >> 63;
    scan.after_closing_quote = closing >> 63;
    scan.after_return = returns >> 63;
    return marks;
}

}  // namespace

bool is_ascii(std::string_view data) {
    return run([data](auto) __attribute__((always_inline)) -> size_t {
        uint8_t all = 0;
        for (const char byte : data) all |= byte;
        return all < 0x80;
    });
}

size_t count_lines(std::string_view data) {
    return run([data]<class Search>(Search) __attribute__((always_inline)) {
        size_t count = 0;
        uint64_t after_return = 0;
        for (size_t offset = 0; offset < data.size(); offset += kStep) {
            char spare[kStep];
            const char* bytes = step_at(data, offset, spare);
            const uint64_t returns = Search::find(bytes, '\r'), feeds = Search::find(bytes, '\n');
            count += std::popcount(returns | (feeds & ~(returns << 1 | after_return)));
            after_return = returns >> 63;
        }
        return count;
    });
}

ValidRows find_valid_rows(std::string_view data, Dialect dialect) {
    ValidRows rows;
    const size_t scanned = run([data, dialect, &rows]<class Search>(Search) __attribute__((always_inline)) {
        size_t end = 0, line_count = 0;
        uint64_t not_ascii = 0;
        Scan scan;
        while (scan.offset < data.size()) {
            const Marks marks = next_marks<Search>(data, dialect, scan);
            const uint64_t valid = marks.breaks & ~marks.misplaced & (marks.misplaced - 1);
            end = valid ? scan.offset - std::countl_zero(valid) : end;
            line_count += std::popcount(marks.line_ends), not_ascii |= marks.not_ascii;
            if (marks.misplaced) break;
        }
        rows = {end, line_count, !not_ascii};
        return scan.offset;
    });
    rows.line_count -= count_lines(data.substr(rows.end, scanned - rows.end));
    return rows;
}

size_t find_cell_ends(std::string_view data, Dialect dialect, Scan& state, uint32_t* ends, size_t wanted) {
    return run([=, &state]<class Search>(Search) __attribute__((always_inline)) {
        Scan scan = state;
        size_t count = 0;
        while (count < wanted && scan.offset < data.size()) {
            const uint32_t offset = scan.offset;
            const Marks marks = next_marks<Search>(data, dialect, scan);
            scan.badly_quoted |= marks.misplaced != 0;
            scan.row_ends += std::popcount(marks.row_ends);
            const uint64_t bits = marks.delimiters | marks.row_ends;
            Search::list(bits, offset, ends + count);
            count += std::popcount(bits);
        }
        state = scan;
        return count;
    });
}

}  // namespace csv2wds::csv
