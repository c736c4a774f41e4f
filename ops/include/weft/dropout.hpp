// Dropout, and the mode that turns it on and off.
#pragma once

#include <weft/tensor.hpp>

namespace weft {

/// Whether to act as in training. It is made from a bool and reads as one. It also knows whether anybody
/// chose it, as a module starts out training without being asked.
class TrainingMode {
 public:
  TrainingMode(bool training) : training_(training) {}

  /// The mode of a new module: training, although nobody has called `train()`.
  static TrainingMode unasked() {
    TrainingMode mode(true);
    mode.is_asked_ = false;
    return mode;
  }

  operator bool() const { return training_; }

  /// The mode, for a layer that is about to apply dropout or use a batch's statistics. Training that nobody
  /// asked for is refused while gradients are off, where it is nearly always a forgotten `eval()`.
  bool checked() const;

  /// A dropout probability: p while training, and otherwise 0.
  double dropout_p(double p) const { return p > 0 && checked() ? p : 0; }

 private:
  bool training_;
  bool is_asked_ = true;
};

struct DropoutFuncOptions {
  TrainingMode training = true;  ///< if false, x passes unchanged; in a module, give `is_training()`
};

/// Zeroes each element with probability p, and scales the rest by 1 / (1 - p).
[[nodiscard]] Tensor dropout(const Tensor& x, double p = 0.5, const DropoutFuncOptions& options = {});

}  // namespace weft
