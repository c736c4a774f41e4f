// The one iteration over strided arrays, which element-wise ops, reductions and indexing share.
#pragma once

#include "engine/src/tensor/backend.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/patch.hpp"

namespace weft::detail::cpu {

// Several arrays that broadcast to one shape, visited a patch at a time. Dims follow the first array's order
// in memory, and those that step evenly in every array are merged. The innermost two make up the patches.
class Walk {
 public:
  static constexpr std::size_t most_arrays = max_operands + 1;
  using Patches = std::array<Patch, most_arrays>;

  // The shape is not empty.
  Walk(const Shape& shape, std::span<const View* const> arrays);

  std::int64_t width() const { return dims_[0].size; }

  // Patches hold at most this many elements, in rows as long as possible.
  void cut_into_rows(std::int64_t elements);

  // The same, but near to square if an array is transposed, so that its cache lines are used whole.
  void cut_for_cache(std::int64_t elements);

  std::int64_t patch_count() const;
  std::int64_t patch_elements() const { return patch_.rows * patch_.width; }

  // Calls `visit(patches, size)` on a range of the patches.
  template <class Visit>
  void visit(Range range, const Visit& visit) const {
    Position position = position_of(range.begin);
    for (std::int64_t left = range.size(); left > 0; --left, advance(position)) {
      visit(patches_at(position), PatchSize{std::min(patch_.rows, dims_[1].size - position[1]),
                                            std::min(patch_.width, dims_[0].size - position[0])});
    }
  }

  // The same on all of them, shared among threads.
  template <class Visit>
  void visit_in_parallel(std::int64_t work_per_element, const Visit& visit) const {
    parallel_for(patch_count(), patch_elements() * work_per_element,
                 [&](Range range) { this->visit(range, visit); });
  }

 private:
  struct Dim {
    std::int64_t size;
    std::array<std::int64_t, most_arrays> strides;
  };
  using Position = std::array<std::int64_t, max_dims>;

  void merge_dims();
  std::int64_t step_along(std::int64_t dim) const;
  std::int64_t steps_along(std::int64_t dim) const;
  Position position_of(std::int64_t patch) const;
  void advance(Position& position) const;
  Patches patches_at(const Position& position) const;

  std::span<const View* const> arrays_;
  std::array<Dim, max_dims> dims_;  // innermost first, and at least two
  std::int64_t rank_ = 0;
  PatchSize patch_{1, 1};
};

// The part of a view in a range along one dim.
View narrowed(View view, std::int64_t dim, Range range);

}  // namespace weft::detail::cpu
