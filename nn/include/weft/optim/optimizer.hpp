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

  /// From now on a step multiplies every group's learning rate by `schedule(steps())`. An empty one
  /// says that none is wanted.
  void set_schedule(Schedule schedule);

  /// The learning rate that a group's next step will use, the schedule's factor included.
  double lr(StrictInt group = 0) const;

  /// The rate that the schedule multiplies.
  double base_lr(StrictInt group = 0) const;

  /// Replaces that rate, in one group or in all. The latter is refused where the groups' rates differ.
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

/// For `add_param_group`: an option that is left out is the one that the optimizer was made with.
struct SGDGroupOptions {
  std::optional<double> lr{};
  std::optional<double> momentum{};
  std::optional<double> dampening{};
  std::optional<double> weight_decay{};
  std::optional<bool> nesterov{};
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  operator SGDGroupOptions() const { return {lr, momentum, dampening, weight_decay, nesterov}; }
};

class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});

  /// More parameters, with options of their own.
  void add_param_group(const std::vector<Tensor>& parameters, const SGDGroupOptions& options = {});
};

struct AdamGroupOptions {
  std::optional<double> lr{};
  std::array<std::optional<double>, 2> betas{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;

  operator AdamGroupOptions() const { return {lr, {betas[0], betas[1]}, eps, weight_decay}; }
};

class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const AdamGroupOptions& options = {});
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;

  operator AdamGroupOptions() const { return {lr, {betas[0], betas[1]}, eps, weight_decay}; }
};

/// Adam whose weight decay shrinks the parameters directly, not through the gradient.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const AdamGroupOptions& options = {});
};

struct RMSpropGroupOptions {
  std::optional<double> lr{};
  std::optional<double> alpha{};
  std::optional<double> eps{};
  std::optional<double> weight_decay{};
  std::optional<double> momentum{};
  std::optional<bool> centered{};
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;

  operator RMSpropGroupOptions() const { return {lr, alpha, eps, weight_decay, momentum, centered}; }
};

class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options = {});
  void add_param_group(const std::vector<Tensor>& parameters, const RMSpropGroupOptions& options = {});
};

/// Changes one parameter in place. A step calls it under `NoGrad` for each parameter that has a gradient,
/// with the scheduled rate. `state` is that parameter's own: it starts empty, and checkpoints keep it.
using UpdateFunction = std::function<void(const Tensor& parameter, TensorMap& state, double lr)>;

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
