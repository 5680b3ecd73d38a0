// The loops that choose rows: permuting them, drawing them from a block, and copying windows out of a shuffle buffer.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <vector>

#include "arguments.h"
#include "codes.h"
#include "cpu.h"
#include "permutation.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace csv2wds {
namespace {

// What is still to come of one class: its rows, and how many of them fall below each end of the range that is drawn.
struct Remaining {
    uint64_t rows, below_first, below_stop;

    // Returns whether the next row is drawn.
    bool next(uint64_t key) {
        const uint64_t place = (key >> 32) * rows-- >> 32;
        const bool is_before = place < below_first, is_below_stop = place < below_stop;
        below_first -= is_before, below_stop -= is_below_stop;
        return is_below_stop != is_before;
    }
};

uint64_t key_of(size_t row, uint64_t seed) { return decode::scramble(row * decode::kGolden + seed); }

size_t draw_range(uint64_t seed, size_t first, size_t stop, bool inverted, Vector<int64_t> out) {
    check(first <= stop && stop <= out.size() && out.size() <= UINT32_MAX, "the range must lie within the rows");
    const nb::gil_scoped_release released;
    Remaining remaining{out.size(), first, stop};
    int64_t* const drawn = out.data();
    size_t count = 0;
    for (size_t row = 0, rows = out.size(); row < rows; ++row) {
        drawn[count] = row;
        count += remaining.next(key_of(row, seed)) != inverted;
    }
    return count;
}

template <class Code>
size_t draw_classes(uint64_t seed, Vector<const Code> codes, Vector<const int64_t> sizes, Vector<const int64_t> quotas,
                    Vector<int64_t> out) {
    check(codes.size() == out.size() && sizes.size() == quotas.size(), "the arrays' sizes disagree");
    const nb::gil_scoped_release released;
    std::vector<Remaining> classes;
    for (size_t code = 0; code < sizes.size(); ++code) {
        classes.push_back({static_cast<uint64_t>(sizes.data()[code]), 0, static_cast<uint64_t>(quotas.data()[code])});
    }
    int64_t* const drawn = out.data();
    const Code* const of_row = codes.data();
    size_t count = 0;
    for (size_t row = 0, rows = out.size(), known = classes.size(); row < rows; ++row) {
        check(of_row[row] < known, "a row has an unknown class");
        drawn[count] = row;
        count += classes[of_row[row]].next(key_of(row, seed));
    }
    return count;
}

// Each window's place is a miss in the cache, so about so many bytes are requested before they are copied.
constexpr size_t kBytesAhead = 2048;

void take_windows(Vector<const uint8_t> rows, size_t row_bytes, Vector<const int64_t> starts, Vector<uint8_t> out) {
    const size_t count = starts.size(), size = count ? out.size() / count : 0;
    if (!size) return;
    check(row_bytes && size <= rows.size(), "a window must fit in the rows");
    const nb::gil_scoped_release released;
    const size_t last = (rows.size() - size) / row_bytes, ahead = 1 + kBytesAhead / (size + kCacheLine);
    const int64_t* const first_rows = starts.data();
    for (size_t at = 0; at < count; ++at)
        check(static_cast<size_t>(first_rows[at]) <= last, "a window leaves the rows");
    for (size_t at = 0; at < count; ++at) {
        prefetch(rows.data() + first_rows[std::min(at + ahead, count - 1)] * row_bytes, std::min(size, kBytesAhead));
        std::memcpy(out.data() + at * size, rows.data() + first_rows[at] * row_bytes, size);
    }
}

void permute_from(uint64_t seed, Vector<uint64_t> out) {
    check(out.size() <= UINT32_MAX, "cannot permute so many");
    const ReleaseIfLarge release(out.nbytes());
    permute(seed, {out.data(), out.size()});
}

}  // namespace

void bind_views(nb::module_& module) {
    module.def("permute", permute_from, "seed"_a, "out"_a.noconvert());
    module.def("draw_range", draw_range, "seed"_a, "first"_a, "stop"_a, "inverted"_a, "out"_a.noconvert());
    module.def("draw_classes", draw_classes<uint8_t>, "seed"_a, "codes"_a.noconvert(), "sizes"_a, "quotas"_a,
               "out"_a.noconvert());
    module.def("draw_classes", draw_classes<uint16_t>, "seed"_a, "codes"_a.noconvert(), "sizes"_a, "quotas"_a,
               "out"_a.noconvert());
    module.def("take_windows", take_windows, "rows"_a, "row_bytes"_a, "starts"_a, "out"_a.noconvert());
}

}  // namespace csv2wds
