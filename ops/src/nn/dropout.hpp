#pragma once

#include <weft/random.hpp>
#include <weft/tensor.hpp>

namespace weft::detail {

// Booleans in x's shape that are false with probability p.
Tensor draw_keep_mask(const Tensor& x, double p, RandomState stream);

}  // namespace weft::detail
