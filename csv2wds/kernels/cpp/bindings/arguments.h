// What the bindings share for taking Python's arguments, and for returning arrays.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <stdexcept>

namespace csv2wds {

template <class T>
using Vector = nanobind::ndarray<T, nanobind::ndim<1>, nanobind::c_contig, nanobind::device::cpu>;

// Hands memory over to NumPy.
template <class T>
nanobind::object to_numpy(std::unique_ptr<T[]> items, size_t size) {
    const nanobind::capsule owner(items.get(), [](void* held) noexcept { delete[] static_cast<T*>(held); });
    return nanobind::ndarray<nanobind::numpy, T, nanobind::ndim<1>>(items.release(), {size}, owner).cast();
}

// Frees the GIL for work on many bytes. For a few, getting it back would take longer than the work.
class ReleaseIfLarge {
  public:
    explicit ReleaseIfLarge(size_t bytes) {
        if (bytes >= 1 << 16) release_.emplace();
    }

  private:
    std::optional<nanobind::gil_scoped_release> release_;
};

// Python gets a ValueError. This needs no GIL.
inline void check(bool holds, const char* fault) {
    if (!holds) throw std::invalid_argument(fault);
}

}  // namespace csv2wds
