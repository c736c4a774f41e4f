// What all optimizers have in common. rules.cpp has each one's own part.
#include <weft/autograd.hpp>
#include <weft/creation.hpp>

#include "nn/src/optim/optimizer_state.hpp"

#include <algorithm>

namespace weft::detail {
namespace {

ParameterGroup& group_at(OptimizerState& state, std::int64_t index) {
  check(index >= 0 && index < std::ssize(state.groups), "expected a group from 0 to {}, but got {}",
        state.groups.size() - 1, index);
  return state.groups[index];
}

double schedule_factor(const OptimizerState& state) {
  check(!state.awaits_schedule,
        "expected a schedule, as the run that was resumed had one and a checkpoint cannot hold code; call "
        "set_schedule again, or set_schedule({{}}) to go on at the base rate");
  const double factor = state.schedule ? state.schedule(state.steps) : 1;
  check_non_negative(factor, "factor from the schedule");
  return factor;
}

}  // namespace

double RuleOptions::get(std::string_view name) const {
  return std::ranges::find(*this, name, &RuleOption::name)->value;
}

// It runs the rule on a parameter without elements. That checks the options and makes the moments, so neither
// is listed a second time.
std::vector<std::string> checked_moments(const Rule& rule, const RuleOptions& options) {
  check_non_negative(options.lr(), "lr");
  if (rule.is_custom()) return {};
  const Tensor nothing = zeros({0});
  nothing.set_grad(zeros({0}));
  std::array trial{
      ParameterGroup{.options = options, .members = {{nothing, nothing.dtype(), nothing.device()}}}};
  rule.step(trial, 1);
  std::vector<std::string> names;
  for (const auto& [name, moment] : trial[0].members[0].tensors) names.push_back(name);
  return names;
}

void add_group(OptimizerState& state, const std::vector<Tensor>& parameters, RuleOptions options,
               optim::UpdateFunction update) {
  for (RuleOption& option : options) {
    if (!option.is_given) option.value = state.defaults.get(option.name);
  }
  checked_moments(state.rule, options);
  check(!parameters.empty() || !state.groups.empty(),
        "expected parameters, but got none; a model names its own in members()");

  ParameterGroup group{std::move(options), std::move(update)};
  std::unordered_set<const TensorImpl*> added;
  for (const Tensor& parameter : parameters) {
    const std::size_t index = group.members.size();
    check_floating(parameter, "a parameter");
    check(parameter.is_leaf(), "expected leaves, but parameter {} is the result of an op", index);
    check(!state.slips.holds(parameter) && added.insert(&parameter.impl()).second,
          "expected each parameter once, but parameter {} is repeated", index);
    group.members.push_back({parameter, parameter.dtype(), parameter.device()});
  }
  state.groups.push_back(std::move(group));
  for (const Tensor& parameter : parameters) state.slips.hold(parameter);
}

}  // namespace weft::detail

namespace weft::optim {

using namespace detail;

Optimizer::Optimizer(OptimizerState state) : state_(std::make_unique<OptimizerState>(std::move(state))) {}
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
  state.slips.check_before_step(state.groups);
  state.rule.step(state.groups, factor);
  ++state.steps;
  state.slips.note_step(state.groups);
}

void Optimizer::zero_grad() {
  for (const ParameterGroup& group : impl().groups) {
    for (const ParameterState& member : group.members) member.parameter.set_grad({});
  }
}

std::int64_t Optimizer::steps() const { return impl().steps; }

void Optimizer::set_schedule(Schedule schedule) {
  OptimizerState& state = impl();
  state.schedule = std::move(schedule);
  state.has_chosen_schedule = true;
  state.awaits_schedule = false;
}

double Optimizer::lr(StrictInt group) const {
  const Op op("Optimizer::lr");
  return group_at(impl(), group).options.lr() * schedule_factor(impl());
}

double Optimizer::base_lr(StrictInt group) const {
  const Op op("Optimizer::base_lr");
  return group_at(impl(), group).options.lr();
}

void Optimizer::set_lr(double lr) {
  const Op op("Optimizer::set_lr");
  for (const ParameterGroup& group : impl().groups) {
    check(group.options.lr() == base_lr(),
          "expected groups that have one rate, but they have {} and {}; scale_lr(factor) keeps their ratio, "
          "and set_lr(lr, group) sets one",
          base_lr(), group.options.lr());
  }
  for (std::int64_t group = 0; group < std::ssize(impl().groups); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, StrictInt group) {
  const Op op("Optimizer::set_lr");
  check_non_negative(lr, "lr");
  group_at(impl(), group).options.front().value = lr;
}

void Optimizer::scale_lr(double factor) {
  const Op op("Optimizer::scale_lr");
  check_non_negative(factor, "factor");
  for (ParameterGroup& group : impl().groups) group.options.front().value *= factor;
}

}  // namespace weft::optim
