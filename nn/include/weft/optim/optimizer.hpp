// The optimizers, with PyTorch's update rules and defaults.
#pragma once

#include <weft/optim/schedule.hpp>
#include <weft/tensor_map.hpp>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace weft::detail {
struct OptimizerState;
}  // namespace weft::detail

namespace weft::optim {

/// What all optimizers have in common. Any of them can be moved into an `Optimizer`.
/// The parameters given to the constructor are group 0.
class Optimizer {
 public:
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  virtual ~Optimizer();

  /// Updates, in place, every parameter that has a gradient. If one of Weft's own rules throws, as when
  /// memory runs out, nothing has changed. It refuses gradients that an earlier step used and that were not
  /// cleared since, and by the second step, a weight that was left out of `members` or replaced.
  void step();

  /// Clears the gradients, so that `grad()` is undefined.
  void zero_grad();

  /// The number of steps taken. Checkpoints keep it.
  std::int64_t steps() const;

  /// From now on a step multiplies every group's learning rate by `schedule(steps())`. `set_schedule({})`
  /// goes on without one.
  void set_schedule(Schedule schedule);

  /// The learning rate that a group's next step will use, the schedule's factor included.
  double lr(StrictInt group = 0) const;

  /// A group's learning rate, before the schedule multiplies it.
  double base_lr(StrictInt group = 0) const;

  /// Replaces `base_lr`, in one group or in all. The latter is refused where the groups' rates differ.
  void set_lr(double lr);
  void set_lr(double lr, StrictInt group);

  /// Multiplies every group's rate.
  void scale_lr(double factor);

  /// For Weft's own use.
  detail::OptimizerState& impl() const;

 protected:
  explicit Optimizer(detail::OptimizerState state);

 private:
  std::unique_ptr<detail::OptimizerState> state_;
};

/// `SGDOptions` for `add_param_group`. One that is left out is the optimizer's.
struct SGDGroupOptions {
  std::optional<double> lr{};
  std::optional<double> momentum{};
  std::optional<double> dampening{};
  std::optional<double> weight_decay{};
  std::optional<bool> nesterov{};
};

struct SGDOptions {
  double lr = 1e-3;         ///< the learning rate
  double momentum = 0;      ///< the share of the last update that is carried into the next
  double dampening = 0;     ///< with `momentum`, a new gradient counts as 1 - dampening
  double weight_decay = 0;  ///< adds this multiple of the parameter to its gradient
  bool nesterov = false;    ///< Nesterov's form; needs `momentum` and no `dampening`

  operator SGDGroupOptions() const { return {lr, momentum, dampening, weight_decay, nesterov}; }
};

/// Stochastic gradient descent, with or without momentum.
class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

  /// More parameters, with `SGDOptions` of their own. Those that are left out are the optimizer's.
  void add_param_group(const std::vector<Tensor>& parameters, const SGDGroupOptions& options = {});
};

/// `AdamOptions` or `AdamWOptions` for `add_param_group`. One that is left out is the optimizer's.
struct AdamGroupOptions {
  std::optional<double> lr{};
  std::array<std::optional<double>, 2> betas{};  ///< as in `AdamOptions`; `{0.5}` changes only the first
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
};

struct AdamOptions {
  double lr = 1e-3;  ///< the learning rate
  /// The decay of the moving averages of the gradient and of its square.
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;        ///< is added to the divisor
  double weight_decay = 0;  ///< adds this multiple of the parameter to its gradient

  operator AdamGroupOptions() const { return {lr, {betas[0], betas[1]}, eps, weight_decay}; }
};

/// Steps along the gradient's moving average, divided by the root of that of its square.
class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});

  /// More parameters, with `AdamOptions` of their own. Those that are left out are the optimizer's.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamGroupOptions& options = {});
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;  ///< each step multiplies the parameter by 1 - lr * weight_decay

  operator AdamGroupOptions() const { return {lr, {betas[0], betas[1]}, eps, weight_decay}; }
};

/// Adam whose weight decay shrinks the parameters directly, not through the gradient.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});

  /// More parameters, with `AdamWOptions` of their own. Those that are left out are the optimizer's.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamGroupOptions& options = {});
};

/// `RMSpropOptions` for `add_param_group`. One that is left out is the optimizer's.
struct RMSpropGroupOptions {
  std::optional<double> lr{};
  std::optional<double> alpha{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<double> momentum{};
  std::optional<bool> centered{};
};

struct RMSpropOptions {
  double lr = 1e-2;         ///< the learning rate
  double alpha = 0.99;      ///< the decay of the moving average of the gradient's square
  double eps = 1e-8;        ///< is added to the divisor
  double weight_decay = 0;  ///< adds this multiple of the parameter to its gradient
  double momentum = 0;      ///< the share of the last update that is carried into the next
  bool centered = false;    ///< divides by the gradient's deviation, not by its root mean square

  operator RMSpropGroupOptions() const { return {lr, alpha, eps, weight_decay, momentum, centered}; }
};

/// Steps along the gradient, divided by the root of the moving average of its square.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options = {});

  /// More parameters, with `RMSpropOptions` of their own. Those that are left out are the optimizer's.
  void add_param_group(const std::vector<Tensor>& parameters, const RMSpropGroupOptions& options = {});
};

/// Changes one parameter in place. A step calls it under `NoGrad` for each parameter that has a gradient,
/// with the scheduled rate. `state` is that parameter's own: it starts empty, and checkpoints keep it.
using UpdateFunction = std::function<void(const Tensor& parameter, TensorMap& state, double lr)>;

/// `CustomOptimizerOptions` for `add_param_group`. One that is left out is the optimizer's.
struct CustomGroupOptions {
  std::optional<double> lr{};
};

struct CustomOptimizerOptions {
  double lr = 1e-3;

  operator CustomGroupOptions() const { return {lr}; }
};

/// An optimizer with a rule of your own. A checkpoint opens only in one of the same `name`.
class CustomOptimizer : public Optimizer {
 public:
  CustomOptimizer(const std::string& name, const std::vector<Tensor>& parameters, UpdateFunction update,
                  const CustomOptimizerOptions& options = {});

  /// A group may have a function of its own. Without one, it has that of group 0.
  void add_param_group(const std::vector<Tensor>& parameters, const CustomGroupOptions& options = {},
                       UpdateFunction update = {});
};

}  // namespace weft::optim
