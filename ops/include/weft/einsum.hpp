// Products in Einstein's notation.
#pragma once

#include <weft/tensor.hpp>

#include <string_view>
#include <vector>

namespace weft {

/// Sums of products in Einstein's notation: `einsum("bld,bsd->bls", {q, k})`. A letter names a dim, and those
/// that the result lacks are summed over; `...` stands for any further dims. Without `->` the result has
/// those, then the letters that occur once, in alphabetical order. Sizes of 1 broadcast and dtypes promote.
[[nodiscard]] Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace weft
