#include "summarize.h"

#include <cmath>
#include <limits>
#include <numeric>

namespace csv2wds::encode {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr size_t kLanes = 8;

// Adds in the order of NumPy's `sum`: by halves, down to short runs that go into eight lanes.
template <class Item, class Term>
double sum(const Item* numbers, size_t count, Term term) {
    if (count > 128) {
        const size_t half = count / 2 / kLanes * kLanes;
        return sum(numbers, half, term) + sum(numbers + half, count - half, term);
    }
    double lanes[kLanes] = {};
    size_t at = 0;
    for (; at + kLanes <= count; at += kLanes) {
        for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += term(numbers[at + lane]);
    }
    double total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
    for (; at < count; ++at) total += term(numbers[at]);
    return total;
}

// As `choose_bins` in kernels/summarize.py.
class Bins {
  public:
    Bins(double low, double high) {
        int exponent;
        std::frexp(std::max({high / kBins - low / kBins, std::max(-low, high) * 0x1p-48, 0x1p-1000}), &exponent);
        double width = std::ldexp(1.0, exponent);
        if (std::floor(high / width) - std::floor(low / width) >= kBins) width *= 2;
        scale_ = 1 / width, first_ = std::floor(low / width);
    }

    // This is floor(scaled) - first, in a form that compilers vectorize. The difference may round up to the next bin.
    uint32_t of(double number) const {
        const double scaled = number * scale_, bin = int32_t(scaled - first_);
        return uint32_t(int32_t(bin - (bin + first_ > scaled ? 1.0 : 0.0))) % kBins;
    }

    // Returns the bin that holds a bin of a narrower range. A range may come from a damaged manifest, and give NaN.
    size_t of(const Bins& part, size_t bin) const {
        // Any less would round a negative bin up to zero.
        const double ratio = std::max(scale_ / part.scale_, 0x1p-60);
        const double found = std::floor((part.first_ + bin) * ratio) - first_;
        return found > 0 ? size_t(std::min(found, kBins - 1.0)) : 0;
    }

  private:
    double scale_, first_;
};

void fill_histogram(const double* numbers, size_t count, Moments& moments) {
    const Bins bins(moments.low, moments.high);
    constexpr size_t kBatch = 256;
    uint32_t found[kBatch], counts[4][kBins] = {};  // Four, so that an increment does not wait for the one before.
    for (size_t start = 0; start < count; start += kBatch) {
        const size_t size = std::min(kBatch, count - start);
        for (size_t i = 0; i < size; ++i) found[i] = bins.of(numbers[start + i]) + uint32_t(i) % 4 * kBins;
        for (size_t i = 0; i < size; ++i) ++counts[found[i] / kBins][found[i] % kBins];
    }
    for (const auto& part : counts) {
        for (size_t bin = 0; bin < kBins; ++bin) moments.histogram[bin] += part[bin];
    }
}

// The least and the greatest of `key(i)`. Several of each are kept, so that a comparison does not wait for the last.
template <class Key>
std::pair<int64_t, int64_t> min_max(size_t count, Key key) {
    constexpr size_t kParts = 4;
    int64_t low0 = key(count - 1), high0 = low0, low1 = low0, high1 = low0, low2 = low0, high2 = low0, low3 = low0,
            high3 = low0;
    const size_t part = count / kParts;
    const auto see = [&](size_t i, int64_t& low, int64_t& high) {
        const int64_t value = key(i);
        low = value < low ? value : low, high = value > high ? value : high;
    };
    for (size_t i = 0; i < part; ++i) {
        see(i, low0, high0), see(part + i, low1, high1);
        see(2 * part + i, low2, high2), see(3 * part + i, low3, high3);
    }
    for (size_t i = kParts * part; i < count; ++i) see(i, low0, high0);
    return {std::min({low0, low1, low2, low3}), std::max({high0, high1, high2, high3})};
}

// Turns the bits of a float into an integer of the same order, and back. NaN lies beyond the infinities.
int64_t ordered(int64_t bits) { return bits ^ (bits < 0 ? INT64_MAX : 0); }

double as_float(uint64_t word, size_t width) {
    return width == 8 ? std::bit_cast<double>(word) : std::bit_cast<float>(uint32_t(word));
}

double finite_or_zero(double number) { return std::isfinite(number) ? number : 0; }

Bins bins_of(const Moments& moments) { return {finite_or_zero(moments.low), finite_or_zero(moments.high)}; }

}  // namespace

ColumnSummary merge_summaries(std::span<const ColumnSummary> parts) {
    ColumnSummary all{0, {0, 0, kInfinity, -kInfinity, 0, 0, {}}, {UINT64_MAX, 0}, 0, 0, 0};
    Moments& total = all.moments;
    for (const auto& [missing, moments, extremes, items, missing_items, longest_list] : parts) {
        all.missing += missing, all.items += items, all.missing_items += missing_items;
        all.longest_list = std::max(all.longest_list, longest_list);
        all.extremes = {std::min(all.extremes.low, extremes.low), std::max(all.extremes.high, extremes.high)};
        total.count += moments.count, total.infinite += moments.infinite;
        total.low = std::min(total.low, moments.low), total.high = std::max(total.high, moments.high);
    }
    const auto offset = [&](const Moments& part) { return part.count ? part.low - total.low + part.mean_offset : 0; };
    total.mean_offset = sum(parts.data(), parts.size(), [&](const ColumnSummary& part) {
        return offset(part.moments) * (part.moments.count / std::max(total.count, 1.0));
    });
    total.squares = sum(parts.data(), parts.size(), [&](const ColumnSummary& part) {
        const double distance = offset(part.moments) - total.mean_offset;
        return part.moments.squares + (part.moments.count ? distance * distance * part.moments.count : 0);
    });
    const Bins bins = bins_of(total);
    for (const ColumnSummary& part : parts) {
        const Bins own = bins_of(part.moments);
        for (size_t bin = 0; bin < kBins; ++bin) total.histogram[bins.of(own, bin)] += part.moments.histogram[bin];
    }
    return all;
}

// `numbers` are the finite values. For the mean, the least of them stands in for each row that has none.
void Summarizer::fill_spread(const Column& column, const Values& values, std::span<const double> numbers,
                             Moments& moments) {
    const double low = moments.low, count = moments.count = double(numbers.size());
    std::span<const double> by_row = numbers;
    const bool is_float = column.family == Family::Float;
    // Then the integers themselves can be added, and in any order, which is several times as fast.
    const bool is_exact = !is_float && -0x1p53 < low && moments.high < 0x1p53 && (moments.high - low) * count < 0x1p53;
    if (numbers.size() < values.rows && !is_exact) {
        double* rows = by_row_.make_room(values.rows);
        const uint64_t* word = values.words.data();
        const double* number = numbers.data();
        for (size_t row = 0; row < values.rows; ++row) {
            const bool present = values.validity.data()[row / 8] >> row % 8 & 1;
            rows[row] = present && (!is_float || std::isfinite(as_float(*word++, column.width))) ? *number++ : low;
        }
        by_row = {rows, values.rows};
    }
    const uint64_t* words = values.words.data();
    const double total =
        is_exact ? double(std::accumulate(words, words + values.count, -uint64_t(int64_t(low)) * values.count))
                 : sum(by_row.data(), by_row.size(), [=](double x) { return x - low; });
    const double mean = moments.mean_offset = total / count;
    moments.squares =
        sum(numbers.data(), numbers.size(), [=](double x) { return (x - low - mean) * (x - low - mean); });
}

void Summarizer::summarize_floats(const Column& column, const Values& values, Moments& moments) {
    const uint64_t* words = values.words.data();
    double* numbers = numbers_.make_room(values.count);
    size_t count = values.count;
    for (size_t i = 0, width = column.width; i < count; ++i) numbers[i] = as_float(words[i], width);
    while (count) {
        const auto keys = min_max(count, [=](size_t i) { return ordered(load<int64_t>(numbers + i)); });
        const double low = std::bit_cast<double>(ordered(keys.first));
        const double high = std::bit_cast<double>(ordered(keys.second));
        if (std::isfinite(low) && std::isfinite(high)) {
            moments.low = low + 0.0, moments.high = high + 0.0;  // Zero loses its sign.
            fill_spread(column, values, {numbers, count}, moments);
            return fill_histogram(numbers, count, moments);
        }
        moments.infinite = double(std::count_if(numbers, numbers + count, [](double x) { return std::isinf(x); }));
        count = std::remove_if(numbers, numbers + count, [](double x) { return !std::isfinite(x); }) - numbers;
    }
}

// Integers below `low + slots` are counted. Each of the others is listed with a count of one.
std::span<const Counted> Summarizer::count_in_slots(const Values& values, uint64_t low, uint64_t high, size_t slots) {
    const uint64_t* words = values.words.data();
    const size_t count = values.count;
    Counted *first = counted_.make_room(count), *out = first;
    // Two counters for each integer, so that in a run of equal ones an increment does not wait for the one before.
    uint32_t* counts = slots_.make_room(2 * slots + 2);
    std::fill_n(counts, 2 * slots + 2, 0);
    if (high - low < slots) {
        for (size_t i = 0; i + 1 < count; i += 2)
            ++counts[2 * (words[i] - low)], ++counts[2 * (words[i + 1] - low) + 1];
        counts[2 * (words[count - 1] - low)] += count % 2;
    } else {
        for (size_t i = 0; i < count; ++i) {
            const size_t slot = std::min<uint64_t>(words[i] - low, slots);
            ++counts[2 * slot + i % 2];
            *out = {words[i], 0, 0, 1};
            out += slot == slots;
        }
    }
    for (size_t slot = 0; slot < slots; ++slot) {
        *out = {low + slot, 0, 0, counts[2 * slot] + counts[2 * slot + 1]};
        out += out->count != 0;
    }
    return {first, out};
}

std::span<const Counted> Summarizer::summarize(const Column& column, const Values& values, bool count, Moments& moments,
                                               Extremes& extremes) {
    moments = {0, 0, kInfinity, -kInfinity, 0, 0, {}};
    extremes = {UINT64_MAX, 0};
    if (!values.count || column.family == Family::Text) return {};
    return vectorized([&]() -> std::span<const Counted> {
        if (column.family == Family::Float) return summarize_floats(column, values, moments), std::span<Counted>();
        const uint64_t* words = values.words.data();
        const size_t size = values.count;
        const bool is_signed = column.family == Family::Signed || column.family == Family::Temporal;
        const auto as_double = [=](uint64_t word) { return is_signed ? double(int64_t(word)) : double(word); };
        const uint64_t flip = uint64_t{!is_signed} << 63, bias = uint64_t{is_signed} << (8 * column.width - 1);
        const auto keys = min_max(size, [=](size_t i) { return int64_t(words[i] ^ flip); });
        const uint64_t low = keys.first ^ flip, high = keys.second ^ flip;
        extremes = {low + bias, high + bias};
        moments.low = as_double(low), moments.high = as_double(high);

        double* numbers = numbers_.make_room(size);
        if (-0x1p51 < moments.low && moments.high < 0x1p51) {
            // AVX2 cannot convert 64-bit integers. But from 2^52 on, a float's bits count in ones.
            constexpr double kBase = 0x1.8p52;
            for (size_t i = 0; i < size; ++i) {
                numbers[i] = std::bit_cast<double>(words[i] + std::bit_cast<uint64_t>(kBase)) - kBase;
            }
        } else {
            std::transform(words, words + size, numbers, as_double);
        }
        fill_spread(column, values, {numbers, size}, moments);

        // In a wide range, most integers are often still near the least, as counts and prices are.
        const bool is_narrow = high - low < size;
        std::span<const Counted> counted;
        if (is_narrow || count) counted = count_in_slots(values, low, high, is_narrow ? high - low + 1 : size / 4);
        if (counted.empty() || counted.size() > size / 4) {
            fill_histogram(numbers, size, moments);
        } else {
            const Bins bins(moments.low, moments.high);
            int64_t histogram[kBins] = {};
            for (const Counted& each : counted) histogram[bins.of(as_double(each.word))] += each.count;
            std::copy_n(histogram, kBins, moments.histogram);
        }
        return count ? counted : counted.first(0);
    });
}

}  // namespace csv2wds::encode
