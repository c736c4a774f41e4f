// Where the elements of strided arrays lie.
#pragma once

#include "cuda/src/kernel.cuh"

namespace weft::detail::cuda {

// Several arrays over one shape. Its dims go from the innermost, and those that step evenly in every array
// are merged, so that contiguous arrays need no division.
template <std::size_t Arrays>
struct OffsetCalculator {
  std::int64_t count;
  int rank;
  std::array<std::int64_t, max_dims> sizes;
  std::array<std::array<std::int64_t, max_dims>, Arrays> strides;

  __device__ std::array<std::int64_t, Arrays> of(std::int64_t element) const {
    std::array<std::int64_t, Arrays> at{};
    for (int dim = 0; dim < rank; ++dim) {
      const Division parts = dim + 1 < rank ? divide(element, sizes[dim]) : Division{0, element};
      for (std::size_t i = 0; i < Arrays; ++i) at[i] += parts.remainder * strides[i][dim];
      element = parts.quotient;
    }
    return at;
  }
};

// The views broadcast to the shape. Any that are null stay at 0.
template <std::size_t Arrays>
OffsetCalculator<Arrays> offsets_in(const Shape& shape, const std::array<const View*, Arrays>& views) {
  OffsetCalculator<Arrays> offsets{};
  offsets.count = shape.numel();
  for (std::int64_t from_end = 1; from_end <= shape.size(); ++from_end) {
    const std::int64_t size = shape[shape.size() - from_end];
    if (size == 1) continue;
    const int last = offsets.rank - 1;
    bool merges = offsets.rank > 0;
    for (std::size_t i = 0; i < Arrays && views[i] != nullptr; ++i) {
      const std::int64_t dim = views[i]->shape.size() - from_end;
      const std::int64_t stride = dim < 0 || views[i]->shape[dim] == 1 ? 0 : views[i]->strides[dim];
      offsets.strides[i][offsets.rank] = stride;
      merges = merges && stride == offsets.strides[i][last] * offsets.sizes[last];
    }
    if (merges) {
      offsets.sizes[last] *= size;
    } else {
      offsets.sizes[offsets.rank++] = size;
    }
  }
  return offsets;
}

// Runs of evenly spaced elements: the things that a reduction, a scan or a sort works along.
struct Lines {
  OffsetCalculator<1> starts;
  std::int64_t size;
  std::int64_t step;

  constexpr std::int64_t count() const { return starts.count; }
  __device__ std::int64_t start(std::int64_t line) const { return starts.of(line)[0]; }
  // Whether neighbouring lines start at neighbouring elements.
  bool are_side_by_side() const { return starts.rank > 0 && starts.strides[0][0] == 1; }
};

inline Lines lines_along(const View& view, std::int64_t dim) {
  Shape others = view.shape;
  others[dim] = 1;
  return {offsets_in<1>(others, {&view}), view.shape[dim], view.strides[dim]};
}

inline Lines lines_of(Extent extent) {
  const auto [outer, size, inner] = extent;
  return lines_along({.shape = {outer, size, inner}, .strides = {size * inner, inner, 1}}, 1);
}

}  // namespace weft::detail::cuda
