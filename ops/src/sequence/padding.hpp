// Moving tokens between a padded batch and packed rows.
#pragma once

#include "ops/src/sequence/layout.hpp"

namespace weft::detail {

// Which places of a [B, width] grid hold a token, on the host.
struct Padding {
  SequenceLayout layout;
  std::int64_t width;
  // [N], each token's place in its sequence's line. Empty where all padding is on the right.
  std::vector<std::int64_t> columns{};
  bool is_batched = true;
  Tensor bias{};  // a floating mask that says more than where the padding is

  bool is_on_right() const { return columns.empty(); }
};

// Refuses a length past the width.
Padding padded_on_right(const std::vector<std::int64_t>& lengths, std::int64_t width);

inline Padding tightly_padded(const SequenceLayout& layout) { return {layout, layout.max_length()}; }

// From [B, width, ...] or [width, B, ...] to [N, ...] and back. Both copy, and trust their arguments.
Tensor packed_rows(const Tensor& padded, const Padding& padding, bool batch_first);
Tensor padded_rows(const Tensor& rows, const Padding& padding, bool batch_first, Scalar fill = 0);

}  // namespace weft::detail
