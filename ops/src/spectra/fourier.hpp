// The discrete Fourier transform of real signals that stand side by side, unscaled. As it is made of ordinary
// ops, it needs no derivative and runs on every device.
#pragma once

#include <weft/tensor.hpp>

namespace weft::detail {

// [N, C] gives [N / 2 + 1, 2, C].
Tensor spectra_of_columns(const Tensor& signals);

// [N / 2 + 1, 2, C] gives [N, C], times N.
Tensor signals_of_columns(const Tensor& spectra, std::int64_t length);

}  // namespace weft::detail
