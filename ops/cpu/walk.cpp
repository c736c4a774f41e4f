#include "ops/cpu/walk.hpp"

#include <cstdlib>

namespace weft::detail::cpu {

Walk::Walk(const Shape& shape, std::span<const View* const> arrays) : arrays_(arrays) {
  for (std::int64_t from_end = 1; from_end <= shape.size(); ++from_end) {
    const std::int64_t size = shape[shape.size() - from_end];
    if (size == 1) continue;
    Dim& dim = dims_[rank_++] = {size, {}};
    for (std::size_t k = 0; k < arrays.size(); ++k) {
      const std::int64_t own = arrays[k]->shape.size() - from_end;
      if (own >= 0 && arrays[k]->shape[own] != 1) dim.strides[k] = arrays[k]->strides[own];
    }
  }
  // An insertion sort, which leaves a broadcast dim where it is.
  for (std::int64_t next = 1; next < rank_; ++next) {
    const std::int64_t stride = dims_[next].strides[0];
    for (std::int64_t dim = next; dim > 0 && stride > 0 && stride < dims_[dim - 1].strides[0]; --dim) {
      std::swap(dims_[dim], dims_[dim - 1]);
    }
  }
  merge_dims();
  while (rank_ < 2) dims_[rank_++] = {1, {}};
}

void Walk::merge_dims() {
  std::int64_t last = 0;
  for (std::int64_t dim = 1; dim < rank_; ++dim) {
    bool continues = true;
    for (std::size_t k = 0; k < arrays_.size(); ++k) {
      continues = continues && dims_[dim].strides[k] == dims_[last].strides[k] * dims_[last].size;
    }
    if (continues) {
      dims_[last].size *= dims_[dim].size;
    } else {
      dims_[++last] = dims_[dim];
    }
  }
  rank_ = std::min(rank_, last + 1);
}

void Walk::cut_into_rows(std::int64_t elements) {
  patch_ = {dims_[1].size, width()};
  if (patch_elements() <= elements) return;
  patch_.width = std::min(width(), elements);
  patch_.rows = std::min(dims_[1].size, elements / patch_.width);
}

void Walk::cut_for_cache(std::int64_t elements) {
  constexpr std::int64_t side = 32;
  for (std::size_t k = 0; k < arrays_.size(); ++k) {
    for (std::int64_t dim = 1; dim < rank_ && std::abs(dims_[0].strides[k]) > 1; ++dim) {
      if (std::abs(dims_[dim].strides[k]) != 1 || width() * dims_[dim].size < side) continue;
      std::swap(dims_[1], dims_[dim]);
      patch_.width = std::min(width(), elements / std::min(side, dims_[1].size));
      patch_.rows = std::min(dims_[1].size, elements / patch_.width);
      return;
    }
  }
  // Two short dims would make patches too small to pay for their visit.
  for (std::int64_t dim = 2; dim < rank_ && width() * dims_[1].size < 2 * side; ++dim) {
    if (dims_[dim].size > dims_[1].size) std::swap(dims_[1], dims_[dim]);
  }
  cut_into_rows(elements);
}

std::int64_t Walk::step_along(std::int64_t dim) const {
  if (dim > 1) return 1;
  return dim == 0 ? patch_.width : patch_.rows;
}

std::int64_t Walk::steps_along(std::int64_t dim) const {
  return dims_[dim].size == step_along(dim) ? 1 : divide_up(dims_[dim].size, step_along(dim));
}

std::int64_t Walk::patch_count() const {
  std::int64_t count = 1;
  for (std::int64_t dim = 0; dim < rank_; ++dim) count *= steps_along(dim);
  return count;
}

Walk::Position Walk::position_of(std::int64_t patch) const {
  Position position{};
  for (std::int64_t dim = 0; patch != 0; patch /= steps_along(dim++)) {
    position[dim] = patch % steps_along(dim) * step_along(dim);
  }
  return position;
}

void Walk::advance(Position& position) const {
  for (std::int64_t dim = 0; dim < rank_; ++dim) {
    position[dim] += step_along(dim);
    if (position[dim] < dims_[dim].size) return;
    position[dim] = 0;
  }
}

Walk::Patches Walk::patches_at(const Position& position) const {
  Patches patches;
  for (std::size_t k = 0; k < arrays_.size(); ++k) {
    const View& array = *arrays_[k];
    std::int64_t offset = 0;
    for (std::int64_t dim = 0; dim < rank_; ++dim) offset += position[dim] * dims_[dim].strides[k];
    patches[k] = {array.as<std::byte>() + offset * element_size(array.dtype), dims_[1].strides[k],
                  dims_[0].strides[k], array.dtype};
  }
  return patches;
}

View narrowed(View view, std::int64_t dim, Range range) {
  view.data = view.as<std::byte>() + range.begin * view.strides[dim] * element_size(view.dtype);
  view.shape[dim] = range.size();
  view.numel = view.shape.numel();
  view.contiguous = false;
  return view;
}

}  // namespace weft::detail::cpu
