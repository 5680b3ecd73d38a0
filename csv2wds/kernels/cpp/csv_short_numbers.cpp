// A cell is loaded as the 8 bytes that end with it, so its last digit is always the word's top byte.
#include "csv_short_numbers.h"

#include <bit>
#include <type_traits>

#include "cpu.h"
#include "csv_values.h"

namespace csv2wds::csv {
namespace {

template <class Value>
bool read_one(const Cells& cells, size_t row, char decimal_mark, Value& value) {
    const std::string_view cell = cells[row];
    const uint32_t end = cells.ends[row * cells.step];
    const uint64_t negative = *cell.data() == '-', length = cell.size() - negative;
    if (length - 1 >= 8 || end < 8) return false;
    const unsigned start = 64 - 8 * length;  // the bit at which the digits start
    uint64_t digits = (load_word(cells.data + end - 8) ^ kEachByte * '0') >> start << start;
    const uint8_t first = digits >> start, mark_digit = decimal_mark ^ '0';
    uint64_t mark = 0;  // the lowest bit of the first mark
    if constexpr (std::is_same_v<Value, double>) {
        if (first == mark_digit) return false;
        const uint64_t others = digits ^ kEachByte * mark_digit;
        const uint64_t marks = ((others - kEachByte) & ~others & kEachByte * 0x80) >> 7;
        mark = marks & -marks;
        if (mark) digits = (digits & -(mark << 8)) | (digits & (mark - 1)) << 8;
        const double size = double(int64_t(join_digits(digits))) / kPowersOfTen[mark ? std::countl_zero(mark) / 8 : 0];
        value = std::bit_cast<double>(std::bit_cast<uint64_t>(size) | negative << 63);
    } else {
        value = (join_digits(digits) ^ -negative) + negative;
    }
    // Only the mark may follow a first 0.
    return are_digits(digits) & ((first != 0) | (mark == uint64_t{0x100} << start));
}

#ifdef CSV2WDS_X86
CSV2WDS_AVX2 inline __m256i each(uint64_t word) { return _mm256_set1_epi64x(word); }

CSV2WDS_AVX2 inline __m256i equal(__m256i a, __m256i b) { return _mm256_cmpeq_epi64(a, b); }

CSV2WDS_AVX2 inline __m256i four_words(const char* const (&at)[4], ptrdiff_t offset) {
    return _mm256_setr_epi64x(load_word(at[0] + offset), load_word(at[1] + offset), load_word(at[2] + offset),
                              load_word(at[3] + offset));
}

CSV2WDS_AVX2 inline __m256i join_four(__m256i digits) {
    const __m256i pairs = _mm256_maddubs_epi16(digits, _mm256_set1_epi16(10 | 1 << 8));
    const __m256i halves = _mm256_madd_epi16(pairs, _mm256_set1_epi32(100 | 1 << 16));
    return _mm256_mul_epu32(halves, each(10'000)) + _mm256_srli_epi64(halves, 32);
}

// A small integer in the low bits of 2^52 is added to it.
CSV2WDS_AVX2 inline __m256d as_floats(__m256i small) {
    const __m256d offset = _mm256_set1_pd(0x1p52);
    return _mm256_castsi256_pd(small | _mm256_castpd_si256(offset)) - offset;
}

// The steps of `read_one`, on four cells at a time. A shift by more than 63 bits gives 0 here, which refuses a cell
// that is empty or too long. Returns the number of rows that it dealt with.
template <class Value>
CSV2WDS_AVX2 size_t read_fours(Cells cells, char decimal_mark, Value* values, uint32_t*& left) {
    const __m256i zero = each(0), mark_digit = each(uint8_t(decimal_mark ^ '0'));
    const uint32_t *ends = cells.ends, *before = cells.before;
    const size_t step = cells.step, before_step = cells.before_step;
    size_t row = 0;
    for (; row + 4 <= cells.count; row += 4, ends += 4 * step, before += 4 * before_step) {
        const size_t a = ends[0], b = ends[step], c = ends[2 * step], d = ends[3 * step];
        const __m256i words = _mm256_setr_epi64x(load_word(cells.data + a - 8), load_word(cells.data + b - 8),
                                                 load_word(cells.data + c - 8), load_word(cells.data + d - 8));
        const __m256i spans = _mm256_cvtepu32_epi64(_mm_setr_epi32(
            a - before[0], b - before[before_step], c - before[2 * before_step], d - before[3 * before_step]));
        __m256i start = each(72) - _mm256_slli_epi64(spans, 3);
        const __m256i negative = equal(_mm256_srlv_epi64(words, start) & each(0xFF), each('-'));
        start += negative & each(8);
        const __m256i inside = _mm256_sllv_epi64(~zero, start);
        __m256i digits = (words ^ each(kEachByte * '0')) & inside;
        const __m256i first = _mm256_srlv_epi64(digits, start) & each(0xFF);
        __m256i refused = equal(inside, zero), mark = zero, result;
        if constexpr (std::is_same_v<Value, double>) {
            refused |= equal(first, mark_digit);
            const __m256i marks = _mm256_cmpeq_epi8(digits, _mm256_set1_epi8(decimal_mark ^ '0'));
            mark = marks & _mm256_sub_epi64(zero, marks);
            const __m256i no_mark = equal(mark, zero), whole = digits & _mm256_sub_epi64(mark, each(1));
            const __m256i fraction = digits & _mm256_sub_epi64(zero, _mm256_slli_epi64(mark, 8));
            digits = _mm256_blendv_epi8(fraction | _mm256_slli_epi64(whole, 8), digits, no_mark);
            // Read as digits, a 1 in the place of the mark is the power of ten to divide by.
            const __m256i power = join_four(mark | (no_mark & each(uint64_t{1} << 56)));
            const __m256d size = as_floats(join_four(digits)) / as_floats(power);
            result = _mm256_castpd_si256(size) | _mm256_slli_epi64(negative, 63);
        } else {
            result = (join_four(digits) ^ negative) - negative;
        }
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(values + row), result);
        refused |= ~equal(_mm256_subs_epu8(digits, _mm256_set1_epi8(9)), zero);
        refused |= equal(first, zero) & ~equal(mark, _mm256_sllv_epi64(each(0x100), start));
        for (unsigned bits = _mm256_movemask_pd(_mm256_castsi256_pd(refused)); bits; bits &= bits - 1) {
            *left++ = row + std::countr_zero(bits);
        }
    }
    return row;
}

// Takes four cells at a time that have one digit, the mark, and up to 14 digits, as nearly all in an embedding do.
CSV2WDS_AVX2 size_t read_fractions(Cells cells, char decimal_mark, double* values, uint32_t*& left) {
    const __m256i zero = each(0), zeros = each(kEachByte * '0');
    size_t row = 0;
    for (; row + 4 <= cells.count; row += 4) {
        const char *starts[4], *ends[4];
        for (size_t i = 0; i < 4; ++i) {
            starts[i] = cells.data + uint32_t(cells.before[(row + i) * cells.before_step] + 1);
            ends[i] = cells.data + cells.ends[(row + i) * cells.step];
        }
        const __m256i length =
            _mm256_setr_epi64x(ends[0] - starts[0], ends[1] - starts[1], ends[2] - starts[2], ends[3] - starts[3]);
        const __m256i high = four_words(ends, -16), low = four_words(ends, -8);
        // As one number of 128 bits, these two are shifted right until the cell's first byte is the lowest.
        const __m256i start = each(128) - _mm256_slli_epi64(length, 3);
        __m256i head = _mm256_srlv_epi64(high, start) | _mm256_sllv_epi64(low, each(64) - start) |
                       _mm256_srlv_epi64(low, start - each(64));
        const __m256i negative = equal(head & each(0xFF), each('-'));
        head = _mm256_srlv_epi64(head, negative & each(8));
        const __m256i places = length + negative - each(2), bits = _mm256_slli_epi64(places, 3);
        const __m256i in_high = ~_mm256_srlv_epi64(~zero, _mm256_subs_epu8(bits, each(64)));
        const __m256i upper = (high ^ zeros) & in_high, lower = (low ^ zeros) & ~_mm256_srlv_epi64(~zero, bits);
        const __m256i whole = (head ^ zeros) & each(0xFF);
        const __m256d power = _mm256_i64gather_pd(kPowersOfTen, places & each(15), 8);
        const __m256i fraction = _mm256_mul_epu32(join_four(upper), each(100'000'000)) + join_four(lower);
        // All is exact up to the division.
        const __m256d size = (as_floats(whole) * power + as_floats(fraction)) / power;
        const __m256i result = _mm256_castpd_si256(size) | _mm256_slli_epi64(negative, 63);
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(values + row), result);
        const __m256i largest = _mm256_max_epu8(_mm256_max_epu8(upper, lower), whole);
        const __m256i read = equal(_mm256_subs_epu8(largest, _mm256_set1_epi8(9)), zero) &
                             equal(head & each(0xFF00), each(uint8_t(decimal_mark) << 8));
        for (unsigned others = 15 ^ _mm256_movemask_pd(_mm256_castsi256_pd(read)); others; others &= others - 1) {
            *left++ = row + std::countr_zero(others);
        }
    }
    return row;
}
#endif

template <class Value>
size_t read_all(Cells cells, char decimal_mark, Value* values, uint32_t* const left) {
    uint32_t* next = left;
    size_t row = 0;
#ifdef CSV2WDS_X86
    if (has_avx2() && cells.count && cells.ends[0] >= 8) row = read_fours(cells, decimal_mark, values, next);
#endif
    for (; row < cells.count; ++row) {
        if (!read_one(cells, row, decimal_mark, values[row])) *next++ = row;
    }
    return next - left;
}

}  // namespace

size_t read_short_integers(Cells cells, int64_t* values, uint32_t* left) { return read_all(cells, '.', values, left); }

size_t read_short_floats(Cells cells, char decimal_mark, double* values, uint32_t* left) {
    return read_all(cells, decimal_mark, values, left);
}

size_t read_longer_floats(Cells cells, [[maybe_unused]] char decimal_mark, [[maybe_unused]] double* values,
                          uint32_t* const left) {
    uint32_t* next = left;
    size_t row = 0;
#ifdef CSV2WDS_X86
    if (has_avx2() && cells.count && cells.ends[0] >= 16) row = read_fractions(cells, decimal_mark, values, next);
#endif
    for (; row < cells.count; ++row) *next++ = row;
    return next - left;
}

}  // namespace csv2wds::csv
