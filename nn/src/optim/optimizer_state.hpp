// What an optimizer holds, and a checkpoint saves.
#pragma once

#include <weft/optim/optimizer.hpp>

#include <unordered_set>

namespace weft::detail {

// The options of all rules; each rule reads its own.
struct Hyperparameters {
  double lr = 0;
  double weight_decay = 0;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double alpha = 0;
  bool centered = false;
};

struct ParameterState {
  Tensor parameter;
  // The parameter's when `tensors` last followed it.
  DType dtype;
  Device device;
  std::int64_t steps = 0;  // those in which it had a gradient
  TensorMap tensors{};     // made on its first step
};

struct ParameterGroup {
  Hyperparameters options;
  optim::UpdateFunction update;  // of a custom rule
  std::vector<ParameterState> members{};
};

struct OptimizerState {
  UpdateRule rule;
  std::string custom_name{};
  std::vector<ParameterGroup> groups{};
  std::unordered_set<const TensorImpl*> parameters{};  // of all groups
  std::int64_t steps = 0;
  optim::Schedule schedule{};
};

// Such as "Adam" or "custom Lion".
std::string name_of(const OptimizerState& state);

void check_hyperparameters(const Hyperparameters& options);

// The tensors of state that one of Weft's own rules keeps for each parameter.
std::vector<std::string> moment_names(UpdateRule rule, const Hyperparameters& options);

}  // namespace weft::detail
