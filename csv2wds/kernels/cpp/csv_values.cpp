#include "csv_values.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <string>

namespace csv2wds::csv {
namespace {

constexpr uint64_t kExactInFloat = uint64_t{1} << 53;
constexpr size_t kMostDigits = 19;  // 64 bits hold every number of this many
constexpr auto kPowersOfFive = [] {
    std::array<uint64_t, 28> powers{1};
    for (size_t i = 1; i < powers.size(); ++i) powers[i] = 5 * powers[i - 1];
    return powers;
}();
using Wide = unsigned __int128;
// For each power of five, shifted up to its top bit: 2^128 / it - 2^64, rounded down.
constexpr auto kReciprocals = [] {
    auto each = kPowersOfFive;
    for (uint64_t& five : each) five = uint64_t(~Wide{0} / (five << std::countl_zero(five)));
    return each;
}();

// These take what they read off the front of `text`.

inline bool take(std::string_view& text, char wanted) {
    const bool found = !text.empty() && text[0] == wanted;
    text.remove_prefix(found);
    return found;
}

// Appends all the digits that come next to `number`, which wraps round if there are too many.
inline std::string_view take_digits(std::string_view& text, uint64_t& number) {
    size_t count = 0;
    for (; count + 8 <= text.size(); count += 8) {
        const uint64_t eight = load_word(&text[count]) ^ kEachByte * '0';
        if (!are_digits(eight)) break;
        number = number * 100'000'000 + join_digits(eight);
    }
    for (; count < text.size() && uint8_t(text[count] - '0') < 10; ++count) number = number * 10 + (text[count] - '0');
    const std::string_view digits(text.data(), count);
    text.remove_prefix(count);
    return digits;
}

inline bool take_two_digits(std::string_view& text, int limit, int& number) {
    if (text.size() < 2) return false;
    const uint8_t tens = text[0] - '0', ones = text[1] - '0';
    number = 10 * tens + ones;
    text.remove_prefix(2);
    return ones < 10 && number < limit;
}

// Matches eight characters with a pattern that has 0 for each digit. Byte `i` of `pairs` is then the number that digits
// `i` and `i + 1` make.
inline bool match_eight(const char* text, const char (&pattern)[9], uint64_t& pairs) {
    uint64_t others = 0;
    for (int i = 0; i < 8; ++i) {
        if (pattern[i] != '0') others |= uint64_t{0xFF} << 8 * i;
    }
    const uint64_t digits = load_word(text) ^ load_word(pattern);
    pairs = 10 * digits + (digits >> 8);
    return are_digits(digits) && !(digits & others);
}

inline bool take_date(std::string_view& text, int64_t& days) {
    static constexpr int kDaysBefore[2][13] = {{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365},
                                               {0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335, 366}};
    uint64_t pairs;
    if (text.size() < 10 || !match_eight(text.data(), "0000-00-", pairs)) return false;
    const unsigned century = uint8_t(pairs), years = uint8_t(pairs >> 16), month = uint8_t(pairs >> 40) - 1;
    int day;
    text.remove_prefix(8);
    if (!take_two_digits(text, 32, day) || century - 17 > 4 || month > 11) return false;
    const int* const before = kDaysBefore[(years ? years : century) % 4 == 0] + month;
    if (day == 0 || day > before[1] - before[0]) return false;
    const unsigned past = 100 * century + years - 1, centuries = century - !years;
    const int before_year = 365 * past + past / 4 - centuries + centuries / 4;
    days = before_year + before[0] + day - 719'163;  // the number of 1970-01-01
    return true;
}

// Takes hours, with or without minutes, or else a whole time of day with up to so many digits after the second.
inline bool take_clock(std::string_view& text, int digits, int& seconds, uint64_t& fraction) {
    if (uint64_t pairs; text.size() >= 8 && match_eight(text.data(), "00:00:00", pairs)) {
        const int hour = uint8_t(pairs), minute = uint8_t(pairs >> 24), second = uint8_t(pairs >> 48);
        seconds = 3600 * hour + 60 * minute + second;
        text.remove_prefix(8);
        if (take(text, '.')) {
            const size_t count = take_digits(text, fraction).size();
            if (count == 0 || count > size_t(digits)) return false;
            fraction *= int64_t(kPowersOfTen[digits - count]);
        }
        return hour < 24 && minute < 60 && second < 60;
    }
    int hour, minute = 0;
    if (!take_two_digits(text, 24, hour) || (take(text, ':') && !take_two_digits(text, 60, minute))) return false;
    seconds = 3600 * hour + 60 * minute;
    return true;
}

inline bool take_zone(std::string_view& text, int& seconds) {
    if (take(text, 'Z')) return true;
    const bool west = take(text, '-');
    int hours, minutes = 0;
    if (!(west || take(text, '+')) || !take_two_digits(text, 24, hours)) return false;
    if ((take(text, ':') || !text.empty()) && !take_two_digits(text, 60, minutes)) return false;
    seconds = (west ? -60 : 60) * (60 * hours + minutes);
    return true;
}

// Returns number / 10^power, correctly rounded, for a number that is not 0.
double exact_quotient(uint64_t number, int power) {
    const uint64_t five = kPowersOfFive[power];
    const int up = std::countl_zero(number), down = std::countl_zero(five);
    const Wide dividend = Wide{number << up} << 62;
    // A division takes several times as long as this estimate, which is off by at most one (Möller and Granlund, 2011).
    const Wide estimate = Wide{kReciprocals[power]} * uint64_t(dividend >> 64) + dividend;
    const uint64_t divisor = five << down;
    uint64_t quotient = uint64_t(estimate >> 64) + 1, remainder = uint64_t(dividend) - quotient * divisor;
    const bool too_high = remainder > uint64_t(estimate);
    quotient -= too_high, remainder += too_high * divisor;
    if (remainder >= divisor) ++quotient, remainder -= divisor;
    // The quotient has 62 or 63 bits. Its last stands for the remainder too, so that no false tie is seen.
    const int64_t bits = quotient | (remainder != 0);
    return double(bits) * std::bit_cast<double>(uint64_t(1023 + down - up - 62 - power) << 52);
}

// With no decimal mark in its text, strtod does not depend on the locale.
double library_float(std::string_view whole, std::string_view fraction, int64_t exponent) {
    return std::strtod(std::string(whole).append(fraction).append("e").append(std::to_string(exponent)).c_str(),
                       nullptr);
}

}  // namespace

bool read_integer(std::string_view cell, int64_t& value) {
    const bool negative = take(cell, '-');
    uint64_t number = 0;
    const std::string_view digits = take_digits(cell, number);
    if (!cell.empty() || digits.empty() || digits.size() > kMostDigits || (digits.size() > 1 && digits[0] == '0')) {
        return false;
    }
    value = negative ? -number : number;
    return number <= uint64_t{INT64_MAX} + negative;
}

bool read_float(std::string_view cell, char decimal_mark, double& value) {
    const bool negative = take(cell, '-');
    uint64_t number = 0, written_exponent = 0;
    const std::string_view whole = take_digits(cell, number);
    const std::string_view fraction = take(cell, decimal_mark) ? take_digits(cell, number) : "";
    size_t count = whole.size() + fraction.size();
    if (count == 0 || (whole.size() > 1 && whole[0] == '0')) return false;
    int64_t exponent = -int64_t(fraction.size());
    if (take(cell, 'e') || take(cell, 'E')) {
        const bool down = take(cell, '-');
        if (!down) take(cell, '+');
        if (take_digits(cell, written_exponent).size() - 1 >= 3) return false;
        exponent += down ? -int64_t(written_exponent) : int64_t(written_exponent);
    }
    if (!cell.empty()) return false;
    if (count > kMostDigits && whole == "0")
        count = fraction.size() - std::min(fraction.find_first_not_of('0'), fraction.size());
    double size;
    if (count <= kMostDigits && number <= kExactInFloat && std::abs(exponent) < std::ssize(kPowersOfTen)) {
        // Both are exact as floats, so there is only one rounding.
        const double exact = double(int64_t(number));
        size = exponent < 0 ? exact / kPowersOfTen[-exponent] : exact * kPowersOfTen[exponent];
    } else if (count <= kMostDigits && number && exponent < 0 && -exponent < std::ssize(kPowersOfFive)) {
        size = exact_quotient(number, -exponent);
    } else {
        size = library_float(whole, fraction, exponent);
    }
    value = std::bit_cast<double>(std::bit_cast<uint64_t>(size) | uint64_t{negative} << 63);
    return size < double(kExactInFloat);
}

bool read_boolean(std::string_view cell, int64_t& value) {
    value = cell == "true" || cell == "True" || cell == "TRUE";
    return value || cell == "false" || cell == "False" || cell == "FALSE";
}

bool read_date(std::string_view cell, int64_t& days) { return take_date(cell, days) && cell.empty(); }

[[gnu::flatten]] bool read_timestamp(std::string_view cell, int digits, bool zoned, int64_t& ticks) {
    int64_t days;
    int seconds = 0, zone = 0;
    uint64_t fraction = 0;
    if (!take_date(cell, days)) return false;
    if (zoned || !cell.empty()) {
        if (!(take(cell, 'T') || take(cell, ' ')) || !take_clock(cell, digits, seconds, fraction)) return false;
        if ((zoned && !take_zone(cell, zone)) || !cell.empty()) return false;
    }
    ticks = (86'400 * days + seconds - zone) * (digits == 6 ? 1'000'000 : 1'000'000'000) + int64_t(fraction);
    return true;
}

}  // namespace csv2wds::csv
