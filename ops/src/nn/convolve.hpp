#pragma once

#include "ops/src/nn/windows.hpp"

namespace weft::detail {

// The recorded convolution of x, which is [N, in, L], [in, L], or [in, positions] where the windows are
// packed. Images have their last two dims merged. It trusts its arguments.
Tensor convolved(const Tensor& x, const Tensor& weight, const Tensor& bias, const Windows& windows,
                 std::int64_t groups);

// The gradient of that by x, as an op of its own: y is what lies at the windows' outputs.
Tensor convolved_transposed(const Tensor& y, const Tensor& weight, const Tensor& bias, const Windows& windows,
                            std::int64_t groups);

}  // namespace weft::detail
