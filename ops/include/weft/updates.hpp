// What the optimizers are made of, for writing others. Each call is one pass over all of its tensors, in
// place and never recorded. A call that is refused, or runs out of memory, changes nothing.
//
// An update's tensors have the parameter's shape, dtype and device. Those that hold state start as zeros, and
// may be undefined where the options do not use them. One that is written twice is refused.
#pragma once

#include <weft/tensor.hpp>

#include <array>
#include <vector>

namespace weft::optim {

/// One parameter's step. The numbers mean what they do in `SGDOptions`.
struct SGDUpdate {
  Tensor parameter;
  Tensor gradient;
  Tensor momentum_buffer{};  ///< with `momentum`
  std::int64_t step = 1;     ///< counted from 1; the first copies the gradient into the buffer
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// One parameter's step. The numbers mean what they do in `AdamOptions`.
struct AdamUpdate {
  Tensor parameter;
  Tensor gradient;
  Tensor exp_avg;         ///< the gradient's moving average
  Tensor exp_avg_sq;      ///< that of its square
  std::int64_t step = 1;  ///< counted from 1, for the bias correction
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;  ///< as in AdamW
};

/// One parameter's step. The numbers mean what they do in `RMSpropOptions`.
struct RMSpropUpdate {
  Tensor parameter;
  Tensor gradient;
  Tensor square_avg;         ///< the moving average of the gradient's square
  Tensor momentum_buffer{};  ///< with `momentum`
  Tensor grad_avg{};         ///< with `centered`
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

/// One step of PyTorch's rule of that name, for each parameter.
void sgd_update_(const std::vector<SGDUpdate>& updates);
void adam_update_(const std::vector<AdamUpdate>& updates);
void rmsprop_update_(const std::vector<RMSpropUpdate>& updates);

/// Scales floating tensors so that their joint 2-norm is at most `max_norm`. Gives the norm that they had, as
/// a 0-d tensor, without waiting for the device.
Tensor clip_norm_(const std::vector<Tensor>& tensors, double max_norm);

}  // namespace weft::optim
