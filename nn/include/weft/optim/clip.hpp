// Gradient clipping, in place. Parameters without a gradient are passed over.
#pragma once

#include <weft/tensor.hpp>

#include <vector>

namespace weft::optim {

/// Scales the gradients so that their joint 2-norm is at most `max_norm`. Gives the norm that they had, as a
/// 0-d tensor, without waiting for the device.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm);

/// Clamps every element of the gradients to ±`clip_value`.
void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value);

}  // namespace weft::optim
