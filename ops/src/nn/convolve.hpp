#pragma once

#include "ops/src/nn/windows.hpp"

namespace weft::detail {

// The recorded convolution of x, which is [N, in, L], [in, L], or [in, positions] where the windows are
// packed. It trusts its arguments.
Tensor convolved(const Tensor& x, const Tensor& weight, const Tensor& bias, const Windows& windows,
                 std::int64_t groups);

}  // namespace weft::detail
