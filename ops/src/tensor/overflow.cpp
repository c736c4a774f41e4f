#include "ops/src/tensor/overflow.hpp"

#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace weft::detail {

Tensor overflow_divisor(const Tensor& sums, const Tensor& x, const Dims& dims, double power) {
  if (x.numel() == 0) return {};
  return with_float_type(x.dtype(), [&]<class T>(T) -> Tensor {
    if (sums.device() == cpu_device() && !is_traced(sums)) {
      const std::span values(view_of(sums).as<T>(), sums.numel());
      if (std::ranges::all_of(values, [](T value) { return std::isfinite(value); })) return {};
    }
    // Powers of values up to this leave room for any number of terms, and for their derivatives.
    const double limit = std::pow(std::numeric_limits<T>::max(), 0.5 / power);
    const Tensor largest = amax(abs(x.detach()), dims, {.keepdim = true});
    const Tensor holds_inf_or_nan = logical_not(isfinite(largest));
    const Tensor is_undivided =
        logical_or(isfinite(reshape(sums.detach(), largest.shape())), holds_inf_or_nan);
    return where(is_undivided, 1, maximum(largest / limit, 1));
  });
}

}  // namespace weft::detail
