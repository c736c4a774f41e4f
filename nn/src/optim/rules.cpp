// Each optimizer's own part: its options, the moments that it keeps, and the op that applies its formula.
// That op also checks the options.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/updates.hpp>

#include "nn/src/optim/optimizer_state.hpp"

namespace weft::optim {

using namespace detail;

namespace {

// It starts as zeros, and is undefined where the options have no use for it.
Tensor moment(ParameterState& member, const std::string& name, bool is_used = true) {
  if (!is_used) return {};
  const Tensor& parameter = member.parameter;
  Tensor& x = member.tensors[name];
  if (member.steps == 0) x = zeros_like(parameter);
  // The model may have moved since the last step.
  if (x.dtype() != parameter.dtype() || x.device() != parameter.device()) {
    x = to(to(x, parameter.dtype()), parameter.device());
  }
  return x;
}

struct SgdRule {
  static constexpr auto apply = sgd_update_;

  static RuleOptions options(const auto& given) {
    return {{"lr", given.lr},
            {"momentum", given.momentum},
            {"dampening", given.dampening},
            {"weight_decay", given.weight_decay},
            {"nesterov", given.nesterov}};
  }

  static SGDUpdate update(ParameterState& member, const RuleOptions& options, double lr) {
    const double momentum = options.get("momentum");
    const double dampening = options.get("dampening");
    const bool nesterov = options.get("nesterov") != 0;
    check(!nesterov || (momentum > 0 && dampening == 0),
          "expected momentum and no dampening with nesterov, but got {} and {}", momentum, dampening);
    return {.parameter = member.parameter,
            .gradient = member.parameter.grad(),
            .momentum_buffer = moment(member, "momentum_buffer", momentum != 0),
            .step = member.steps + 1,
            .lr = lr,
            .momentum = momentum,
            .dampening = dampening,
            .weight_decay = options.get("weight_decay"),
            .nesterov = nesterov};
  }
};

template <bool DecouplesDecay>
struct AdamRule {
  static constexpr auto apply = adam_update_;

  static RuleOptions options(const auto& given) {
    return {{"lr", given.lr},
            {"beta1", given.betas[0]},
            {"beta2", given.betas[1]},
            {"eps", given.eps},
            {"weight_decay", given.weight_decay}};
  }

  static AdamUpdate update(ParameterState& member, const RuleOptions& options, double lr) {
    return {.parameter = member.parameter,
            .gradient = member.parameter.grad(),
            .exp_avg = moment(member, "exp_avg"),
            .exp_avg_sq = moment(member, "exp_avg_sq"),
            .step = member.steps + 1,
            .lr = lr,
            .betas = {options.get("beta1"), options.get("beta2")},
            .eps = options.get("eps"),
            .weight_decay = options.get("weight_decay"),
            .decoupled_weight_decay = DecouplesDecay};
  }
};

struct RmspropRule {
  static constexpr auto apply = rmsprop_update_;

  static RuleOptions options(const auto& given) {
    return {{"lr", given.lr},
            {"alpha", given.alpha},
            {"eps", given.eps},
            {"weight_decay", given.weight_decay},
            {"momentum", given.momentum},
            {"centered", given.centered}};
  }

  static RMSpropUpdate update(ParameterState& member, const RuleOptions& options, double lr) {
    return {.parameter = member.parameter,
            .gradient = member.parameter.grad(),
            .square_avg = moment(member, "square_avg"),
            .momentum_buffer = moment(member, "momentum_buffer", options.get("momentum") != 0),
            .grad_avg = moment(member, "grad_avg", options.get("centered") != 0),
            .lr = lr,
            .alpha = options.get("alpha"),
            .eps = options.get("eps"),
            .weight_decay = options.get("weight_decay"),
            .momentum = options.get("momentum"),
            .centered = options.get("centered") != 0};
  }
};

// One call updates all parameters, or none.
template <class BuiltIn>
void step_all(std::span<ParameterGroup> groups, double factor) {
  std::vector<std::invoke_result_t<decltype(BuiltIn::update), ParameterState&, RuleOptions, double>> updates;
  for (ParameterGroup& group : groups) {
    updates.reserve(updates.size() + group.members.size());
    for (ParameterState& member : group.members) {
      if (!member.parameter.grad().defined()) continue;
      updates.push_back(BuiltIn::update(member, group.options, group.options.lr() * factor));
    }
  }
  BuiltIn::apply(updates);
  for (ParameterGroup& group : groups) {
    for (ParameterState& member : group.members) member.steps += member.parameter.grad().defined() ? 1 : 0;
  }
}

// Takes a custom rule's state along to where the parameter has moved. A tensor that the rule keeps in another
// dtype or place on purpose stays.
void follow_parameter(ParameterState& member) {
  const Tensor& parameter = member.parameter;
  for (auto& [name, x] : member.tensors) {
    if (x.defined() && x.dtype() == member.dtype) x = to(x, parameter.dtype());
    if (x.defined() && x.device() == member.device) x = to(x, parameter.device());
  }
  member.dtype = parameter.dtype();
  member.device = parameter.device();
}

void step_each(std::span<ParameterGroup> groups, double factor) {
  for (ParameterGroup& group : groups) {
    for (ParameterState& member : group.members) {
      if (!member.parameter.grad().defined()) continue;
      follow_parameter(member);
      group.update(member.parameter, member.tensors, group.options.lr() * factor);
      ++member.steps;
    }
  }
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer({.rule = {"SGD", step_all<SgdRule>}, .defaults = SgdRule::options(options)}) {
  add_param_group(parameters);
}

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SGDGroupOptions& options) {
  const Op op("SGD");
  add_group(impl(), parameters, SgdRule::options(options));
}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(
          {.rule = {"Adam", step_all<AdamRule<false>>}, .defaults = AdamRule<false>::options(options)}) {
  add_param_group(parameters);
}

void Adam::add_param_group(const std::vector<Tensor>& parameters, const AdamGroupOptions& options) {
  const Op op("Adam");
  add_group(impl(), parameters, AdamRule<false>::options(options));
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options)
    : Optimizer({.rule = {"AdamW", step_all<AdamRule<true>>}, .defaults = AdamRule<true>::options(options)}) {
  add_param_group(parameters);
}

void AdamW::add_param_group(const std::vector<Tensor>& parameters, const AdamGroupOptions& options) {
  const Op op("AdamW");
  add_group(impl(), parameters, AdamRule<true>::options(options));
}

RMSprop::RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options)
    : Optimizer({.rule = {"RMSprop", step_all<RmspropRule>}, .defaults = RmspropRule::options(options)}) {
  add_param_group(parameters);
}

void RMSprop::add_param_group(const std::vector<Tensor>& parameters, const RMSpropGroupOptions& options) {
  const Op op("RMSprop");
  add_group(impl(), parameters, RmspropRule::options(options));
}

CustomOptimizer::CustomOptimizer(const std::string& name, const std::vector<Tensor>& parameters,
                                 UpdateFunction update, const CustomOptimizerOptions& options)
    : Optimizer({.rule = {"custom " + name, step_each}, .defaults = {{"lr", options.lr}}}) {
  const Op op("CustomOptimizer");
  check(update != nullptr, "expected an update function, but got an empty one");
  add_param_group(parameters, {}, std::move(update));
}

void CustomOptimizer::add_param_group(const std::vector<Tensor>& parameters,
                                      const CustomGroupOptions& options, UpdateFunction update) {
  const Op op("CustomOptimizer");
  add_group(impl(), parameters, {{"lr", options.lr}},
            update ? std::move(update) : impl().groups.front().update);
}

}  // namespace weft::optim
