// Takes a batch's lists straight from decoded blocks, in shuffled order, so that they are copied only once.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <string_view>

#include "arguments.h"
#include "cpu.h"

namespace nb = nanobind;

namespace csv2wds {
namespace {

// The lists of a block: their offsets, and the bytes of their items.
using Piece = std::pair<Vector<const int32_t>, Vector<const uint8_t>>;

constexpr size_t kMostPrefetched = 1024, kValuesAhead = 4;

class Pieces {
  public:
    Pieces(std::vector<Piece> pieces, size_t item_size) : pieces_(std::move(pieces)), item_size_(item_size) {
        check(item_size <= 8 && std::has_single_bit(item_size), "an item has 1, 2, 4 or 8 bytes");
        for (const auto& [offsets, data] : pieces_) {
            check(offsets.size(), "a piece has no offsets");
            starts_.push_back(starts_.back() + offsets.size() - 1);
        }
    }

    // Returns the bytes of the lists, and their offsets in items. With a `length`, each is cut to it, or padded with 0.
    nb::object lists(Vector<const int64_t> rows, size_t length, bool keep_last) const {
        check(length <= INT32_MAX, "the length is too great");
        std::unique_ptr<int64_t[]> offsets(new int64_t[rows.size() + 1]{});
        std::unique_ptr<uint8_t[]> items;
        {
            const nb::gil_scoped_release free;
            const std::vector<std::string_view> values = find(rows);
            for (size_t i = 0; i < values.size(); ++i) {
                offsets[i + 1] = offsets[i] + (length ? length : values[i].size() >> std::countr_zero(item_size_));
            }
            items.reset(new uint8_t[offsets[values.size()] * item_size_ + 1]);
            for (size_t i = 0; i < values.size(); ++i) {
                prefetch_ahead(values, i);
                uint8_t *out = &items[offsets[i] * item_size_], *const end = &items[offsets[i + 1] * item_size_];
                const size_t size = std::min<size_t>(values[i].size(), end - out);
                out = std::copy_n(
                    reinterpret_cast<const uint8_t*>(values[i].data()) + keep_last * (values[i].size() - size), size,
                    out);
                std::fill(out, end, 0);
            }
        }
        const size_t bytes = offsets[rows.size()] * item_size_;
        return nb::make_tuple(to_numpy(std::move(items), bytes), to_numpy(std::move(offsets), rows.size() + 1));
    }

  private:
    static void prefetch_ahead(const std::vector<std::string_view>& values, size_t i) {
        const std::string_view later = values[std::min(i + kValuesAhead, values.size() - 1)];
        prefetch(later.data(), std::min(later.size(), kMostPrefetched));
    }

    // Each step is a miss in the cache, so all rows take one before any takes the next.
    std::vector<std::string_view> find(const Vector<const int64_t>& rows) const {
        std::vector<std::pair<const Piece*, size_t>> places(rows.size());
        for (size_t i = 0; i < rows.size(); ++i) {
            const size_t row = rows.data()[i];
            check(row < starts_.back(), "a row lies beyond the pieces");
            size_t piece = 0;
            for (size_t left = pieces_.size(); left > 1; left -= left / 2) {  // a binary search that takes no branch
                piece += (starts_[piece + left / 2] <= row) * (left / 2);
            }
            places[i] = {&pieces_[piece], row - starts_[piece]};
            prefetch(pieces_[piece].first.data() + places[i].second);
        }
        std::vector<std::string_view> values(rows.size());
        for (size_t i = 0; i < rows.size(); ++i) {
            const auto& [offsets, data] = *places[i].first;
            const size_t row = places[i].second;
            const int64_t start = offsets.data()[row] * int64_t(item_size_),
                          stop = offsets.data()[row + 1] * int64_t(item_size_);
            check(0 <= start && start <= stop && size_t(stop) <= data.shape(0), "offsets leave the items");
            values[i] = {start < stop ? reinterpret_cast<const char*>(data.data()) + start : "", size_t(stop - start)};
            prefetch(values[i].data());
        }
        return values;
    }

    std::vector<Piece> pieces_;
    size_t item_size_;
    std::vector<size_t> starts_{0};
};

}  // namespace

void bind_gather(nb::module_& module) {
    nb::class_<Pieces>(module, "Pieces").def(nb::init<std::vector<Piece>, size_t>()).def("lists", &Pieces::lists);
}

}  // namespace csv2wds
