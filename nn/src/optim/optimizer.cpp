#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/updates.hpp>

#include "engine/src/tensor/op.hpp"
#include "nn/src/optim/optimizer_state.hpp"

#include <cmath>

namespace weft::detail {
namespace {

const char* class_name(UpdateRule rule) {
  constexpr std::array names{"SGD", "Adam", "AdamW", "RMSprop", "CustomOptimizer"};
  return names.at(static_cast<std::size_t>(rule));
}

// Takes a parameter's state along to the dtype and device that it has moved to.
void follow_parameter(ParameterState& member, UpdateRule rule) {
  const Tensor& parameter = member.parameter;
  // A custom rule may keep a tensor in another dtype or place on purpose. That one stays.
  const bool is_built_in = rule != UpdateRule::custom;
  for (auto& [name, x] : member.tensors) {
    if (!x.defined()) continue;
    if (x.dtype() != parameter.dtype() && (is_built_in || x.dtype() == member.dtype))
      x = to(x, parameter.dtype());
    if (x.device() != parameter.device() && (is_built_in || x.device() == member.device))
      x = to(x, parameter.device());
  }
  member.dtype = parameter.dtype();
  member.device = parameter.device();
}

// Undefined where the rule has no use for it.
Tensor moment(const ParameterState& member, const std::string& name) {
  const auto found = member.tensors.find(name);
  return found == member.tensors.end() ? Tensor() : found->second;
}

optim::SGDUpdate sgd_update(const ParameterState& member, const Hyperparameters& options) {
  return {.parameter = member.parameter,
          .gradient = member.parameter.grad(),
          .momentum_buffer = moment(member, "momentum_buffer"),
          .step = member.steps + 1,
          .lr = options.lr,
          .momentum = options.momentum,
          .dampening = options.dampening,
          .weight_decay = options.weight_decay,
          .nesterov = options.nesterov};
}

template <bool IsDecoupled>
optim::AdamUpdate adam_update(const ParameterState& member, const Hyperparameters& options) {
  return {.parameter = member.parameter,
          .gradient = member.parameter.grad(),
          .exp_avg = moment(member, "exp_avg"),
          .exp_avg_sq = moment(member, "exp_avg_sq"),
          .step = member.steps + 1,
          .lr = options.lr,
          .betas = {options.beta1, options.beta2},
          .eps = options.eps,
          .weight_decay = options.weight_decay,
          .decoupled_weight_decay = IsDecoupled};
}

optim::RMSpropUpdate rmsprop_update(const ParameterState& member, const Hyperparameters& options) {
  return {.parameter = member.parameter,
          .gradient = member.parameter.grad(),
          .square_avg = moment(member, "square_avg"),
          .momentum_buffer = moment(member, "momentum_buffer"),
          .grad_avg = moment(member, "grad_avg"),
          .lr = options.lr,
          .alpha = options.alpha,
          .eps = options.eps,
          .weight_decay = options.weight_decay,
          .momentum = options.momentum,
          .centered = options.centered};
}

// All that a step is to do, for one call that does all of it or nothing.
template <class Update>
std::vector<Update> plan_step(OptimizerState& state, double factor,
                              Update (*describe)(const ParameterState&, const Hyperparameters&)) {
  std::vector<Update> updates;
  updates.reserve(state.parameters.size());
  for (ParameterGroup& group : state.groups) {
    Hyperparameters options = group.options;
    options.lr *= factor;
    for (ParameterState& member : group.members) {
      if (!member.parameter.grad().defined()) continue;
      if (member.steps == 0) {
        for (const std::string& name : moment_names(state.rule, options)) {
          member.tensors.insert_or_assign(name, zeros_like(member.parameter));
        }
      }
      follow_parameter(member, state.rule);
      updates.push_back(describe(member, options));
    }
  }
  return updates;
}

void run_custom_rule(OptimizerState& state, double factor) {
  for (ParameterGroup& group : state.groups) {
    for (ParameterState& member : group.members) {
      if (!member.parameter.grad().defined()) continue;
      follow_parameter(member, state.rule);
      group.update(member.parameter, member.tensors, group.options.lr * factor);
      ++member.steps;
    }
  }
}

void run_built_in_rule(OptimizerState& state, double factor) {
  if (state.rule == UpdateRule::sgd) optim::sgd_update_(plan_step(state, factor, sgd_update));
  if (state.rule == UpdateRule::adam) optim::adam_update_(plan_step(state, factor, adam_update<false>));
  if (state.rule == UpdateRule::adamw) optim::adam_update_(plan_step(state, factor, adam_update<true>));
  if (state.rule == UpdateRule::rmsprop) optim::rmsprop_update_(plan_step(state, factor, rmsprop_update));
  for (ParameterGroup& group : state.groups) {
    for (ParameterState& member : group.members) member.steps += member.parameter.grad().defined() ? 1 : 0;
  }
}

void add_group(OptimizerState& state, const std::vector<Tensor>& parameters, const Hyperparameters& options,
               optim::UpdateFunction update = {}) {
  const Op op(class_name(state.rule));
  check_hyperparameters(options);
  check(!parameters.empty() || !state.groups.empty(), "expected parameters, but got none");
  check(update || state.rule != UpdateRule::custom, "expected an update function, but got an empty one");

  ParameterGroup group{options, std::move(update)};
  std::unordered_set<const TensorImpl*> added;
  for (const Tensor& parameter : parameters) {
    const std::size_t index = group.members.size();
    check_floating(parameter, "a parameter");
    check(parameter.is_leaf(), "expected leaves, but parameter {} is the result of an op", index);
    check(!state.parameters.contains(&parameter.impl()) && added.insert(&parameter.impl()).second,
          "expected each parameter once, but parameter {} is repeated", index);
    group.members.push_back({parameter, parameter.dtype(), parameter.device()});
  }
  state.groups.push_back(std::move(group));
  state.parameters.insert(added.begin(), added.end());
}

template <class Options>
Hyperparameters adam_hyperparameters(const Options& options) {
  return {.lr = options.lr,
          .weight_decay = options.weight_decay,
          .beta1 = options.betas[0],
          .beta2 = options.betas[1],
          .eps = options.eps};
}

ParameterGroup& group_at(OptimizerState& state, std::int64_t index) {
  check(index >= 0 && index < std::ssize(state.groups), "expected a group from 0 to {}, but got {}",
        state.groups.size() - 1, index);
  return state.groups[index];
}

double schedule_factor(const OptimizerState& state) {
  const double factor = state.schedule ? state.schedule(state.steps) : 1;
  check_non_negative(factor, "factor from the schedule");
  return factor;
}

}  // namespace

std::string name_of(const OptimizerState& state) {
  return state.rule == UpdateRule::custom ? "custom " + state.custom_name : class_name(state.rule);
}

std::vector<std::string> moment_names(UpdateRule rule, const Hyperparameters& options) {
  if (rule == UpdateRule::adam || rule == UpdateRule::adamw) return {"exp_avg", "exp_avg_sq"};
  std::vector<std::string> names;
  if (rule == UpdateRule::rmsprop) names.emplace_back("square_avg");
  if (options.momentum != 0) names.emplace_back("momentum_buffer");
  if (options.centered) names.emplace_back("grad_avg");
  return names;
}

void check_hyperparameters(const Hyperparameters& options) {
  check_non_negative(options.lr, "lr");
  check_non_negative(options.weight_decay, "weight_decay");
  check_non_negative(options.momentum, "momentum");
  check_non_negative(options.eps, "eps");
  check_probability(options.alpha, "alpha");
  check(std::isfinite(options.dampening), "expected a finite dampening, but got {}", options.dampening);
  check(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
        "expected momentum and no dampening with nesterov, but got {} and {}", options.momentum,
        options.dampening);
  for (const double beta : {options.beta1, options.beta2}) {
    check(beta >= 0 && beta < 1, "expected betas in [0, 1), but got {}", beta);
  }
}

}  // namespace weft::detail

namespace weft::optim {

using namespace detail;

Optimizer::Optimizer(UpdateRule rule) : state_(std::make_unique<OptimizerState>(OptimizerState{rule})) {}
Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

OptimizerState& Optimizer::impl() const {
  check(state_ != nullptr, "expected an optimizer, but this one was moved from");
  return *state_;
}

void Optimizer::step() {
  const Op op("Optimizer::step");
  const NoGrad no_grad;
  OptimizerState& state = impl();
  const double factor = schedule_factor(state);
  state.rule == UpdateRule::custom ? run_custom_rule(state, factor) : run_built_in_rule(state, factor);
  ++state.steps;
}

void Optimizer::zero_grad() {
  for (const ParameterGroup& group : impl().groups) {
    for (const ParameterState& member : group.members) member.parameter.set_grad({});
  }
}

std::int64_t Optimizer::steps() const { return impl().steps; }

void Optimizer::set_schedule(Schedule schedule) { impl().schedule = std::move(schedule); }

double Optimizer::lr(std::int64_t group) const {
  const Op op("Optimizer::lr");
  return group_at(impl(), group).options.lr * schedule_factor(impl());
}

double Optimizer::base_lr(std::int64_t group) const {
  const Op op("Optimizer::base_lr");
  return group_at(impl(), group).options.lr;
}

void Optimizer::set_lr(double lr) {
  for (std::int64_t group = 0; group < std::ssize(impl().groups); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, std::int64_t group) {
  const Op op("Optimizer::set_lr");
  check_non_negative(lr, "lr");
  group_at(impl(), group).options.lr = lr;
}

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options) : Optimizer(UpdateRule::sgd) {
  add_param_group(parameters, options);
}

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options) {
  add_group(impl(), parameters,
            {.lr = options.lr,
             .weight_decay = options.weight_decay,
             .momentum = options.momentum,
             .dampening = options.dampening,
             .nesterov = options.nesterov});
}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options) : Optimizer(UpdateRule::adam) {
  add_param_group(parameters, options);
}

void Adam::add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_group(impl(), parameters, adam_hyperparameters(options));
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options)
    : Optimizer(UpdateRule::adamw) {
  add_param_group(parameters, options);
}

void AdamW::add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options) {
  add_group(impl(), parameters, adam_hyperparameters(options));
}

RMSprop::RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options)
    : Optimizer(UpdateRule::rmsprop) {
  add_param_group(parameters, options);
}

void RMSprop::add_param_group(const std::vector<Tensor>& parameters, const RMSpropOptions& options) {
  add_group(impl(), parameters,
            {.lr = options.lr,
             .weight_decay = options.weight_decay,
             .momentum = options.momentum,
             .eps = options.eps,
             .alpha = options.alpha,
             .centered = options.centered});
}

CustomOptimizer::CustomOptimizer(const std::string& name, const std::vector<Tensor>& parameters,
                                 UpdateFunction update, const CustomOptimizerOptions& options)
    : Optimizer(UpdateRule::custom) {
  impl().custom_name = name;
  add_group(impl(), parameters, {.lr = options.lr}, std::move(update));
}

void CustomOptimizer::add_param_group(const std::vector<Tensor>& parameters,
                                      const CustomOptimizerOptions& options, UpdateFunction update) {
  add_group(impl(), parameters, {.lr = options.lr},
            update ? std::move(update) : impl().groups.front().update);
}

}  // namespace weft::optim
