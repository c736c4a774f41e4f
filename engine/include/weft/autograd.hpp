// Recording ops, taking gradients, and ops with a derivative of your own.
#pragma once

#include <weft/tensor.hpp>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace weft {

/// Whether this thread records ops for differentiation.
bool is_grad_enabled();

/// Turns recording on or off for this thread, until the end of the scope.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

/// Turns recording off for this thread, until the end of the scope.
class NoGrad : public GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

/// Until the end of the scope, the first op on this thread that makes a NaN, forward or backward, throws an
/// error that names it. Slow: it reads every result.
class DetectAnomaly {
 public:
  [[nodiscard]] DetectAnomaly();
  ~DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;

 private:
  bool previous_;
};

struct GradOptions {
  /// The gradient to start from, one for each output. One-element outputs need none.
  std::vector<Tensor> grad_outputs{};
  /// Keeps the saved tensors for another pass. Defaults to `create_graph`.
  std::optional<bool> retain_graph{};
  /// Records the pass itself, so that the gradients can be differentiated.
  bool create_graph = false;
  /// Gives an undefined tensor, not an error, for an input that the outputs do not depend on.
  bool allow_unused = false;
};

/// The gradients of `output` with respect to `inputs`. No tensor's `grad()` changes.
[[nodiscard]] std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs,
                                       const GradOptions& options = {});

/// The gradients of the sum of several outputs with respect to `inputs`.
[[nodiscard]] std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                                       const GradOptions& options = {});

/// Computes a custom op's result from its inputs.
using CustomForward = std::function<Tensor(const std::vector<Tensor>& inputs)>;

/// Gives a gradient for each input (undefined for none). Written in ops, it can be differentiated again.
using CustomBackward = std::function<std::vector<Tensor>(
    const Tensor& grad, const std::vector<Tensor>& inputs, const Tensor& output)>;

/// Runs `forward` unrecorded, and records it as one op whose derivative is `backward`. The inputs and the
/// output are kept until then. Errors and the profiler call the op by `name`.
Tensor custom_op(const std::string& name, const std::vector<Tensor>& inputs, const CustomForward& forward,
                 CustomBackward backward);

/// What the `forward` and the `backward` of a custom op share.
class AutogradContext {
 public:
  /// In `forward`: keeps inputs, outputs or intermediates. A later call replaces the list.
  void save_for_backward(std::vector<Tensor> tensors) { saved_ = std::move(tensors); }

  /// In `backward`: those tensors. A second derivative flows through saved inputs and outputs. One through
  /// an intermediate is refused: return that as an output too, or detach it if it is a constant.
  const std::vector<Tensor>& saved_tensors() const { return saved_; }

  /// Whether that input needs a gradient. If not, `backward` may give `Tensor()` for it.
  bool needs_input_grad(std::size_t input) const { return input < needs_.size() && needs_[input]; }

  /// For Weft's own use.
  explicit AutogradContext(std::vector<bool> needs) : needs_(std::move(needs)) {}

 private:
  std::vector<Tensor> saved_;
  std::vector<bool> needs_;
};

/// As `forward`, it takes the inputs and gives the outputs. As `backward`, it takes the outputs' gradients
/// and gives the inputs'.
using ContextFunction = std::function<std::vector<Tensor>(AutogradContext&, const std::vector<Tensor>&)>;

/// An op with any number of outputs, which keeps only what `forward` saves. `backward` gets zeros for an
/// output that the loss does not depend on.
std::vector<Tensor> custom_op(const std::string& name, const std::vector<Tensor>& inputs,
                              const ContextFunction& forward, ContextFunction backward);

/// Gives `function(inputs)`, but keeps none of its intermediates: the backward pass runs it again, with the
/// same random numbers. All that `function` refers to must last until then. Every tensor that it uses gets
/// its gradient; `parameters` are checked, like the inputs, not to have changed in between.
/// A second run that gives another result is refused.
Tensor checkpoint(std::function<Tensor(const std::vector<Tensor>&)> function,
                  const std::vector<Tensor>& inputs, const std::vector<Tensor>& parameters = {});
std::vector<Tensor> checkpoint(std::function<std::vector<Tensor>(const std::vector<Tensor>&)> function,
                               const std::vector<Tensor>& inputs, const std::vector<Tensor>& parameters = {});

/// Whether this thread is in the second run of a `checkpoint`'s function. A layer that keeps statistics
/// leaves them alone then.
bool is_recomputing();

/// The graph behind a tensor in Graphviz's language, a line for each node and each edge.
std::string to_dot(const Tensor& output);

}  // namespace weft
