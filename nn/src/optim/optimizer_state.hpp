// What an optimizer holds, and a checkpoint saves.
#pragma once

#include <weft/optim/optimizer.hpp>

#include "nn/src/optim/slips.hpp"

#include <span>
#include <string_view>

namespace weft::detail {

// One option of a rule, under the name that checkpoints give it.
struct RuleOption {
  template <class T>
  RuleOption(std::string_view key, const std::optional<T>& given)
      : name(key), value(given.value_or(0)), is_flag(std::same_as<T, bool>), is_given(given.has_value()) {}
  template <class T>
  RuleOption(std::string_view key, T given) : RuleOption(key, std::optional(given)) {}

  std::string_view name;
  double value;
  bool is_flag;
  bool is_given;
};

// The first is always the rate.
struct RuleOptions : std::vector<RuleOption> {
  using vector::vector;

  double get(std::string_view name) const;
  double lr() const { return front().value; }
};

struct ParameterState {
  Tensor parameter;
  // What the parameter had at its last step, to tell whether it has moved since.
  DType dtype;
  Device device;
  std::int64_t steps = 0;  // those in which it had a gradient
  TensorMap tensors{};     // made on its first step
};

struct ParameterGroup {
  RuleOptions options;
  optim::UpdateFunction update{};  // of a custom rule
  std::vector<ParameterState> members{};
};

struct Rule {
  std::string name;  // such as "Adam" or "custom Lion"
  // Updates each parameter that has a gradient, with the rates times `factor`.
  void (*step)(std::span<ParameterGroup> groups, double factor);

  bool is_custom() const { return name.starts_with("custom "); }
};

struct OptimizerState {
  Rule rule;
  RuleOptions defaults;  // as the constructor was given them
  std::vector<ParameterGroup> groups{};
  std::int64_t steps = 0;
  optim::Schedule schedule{};
  bool has_chosen_schedule = false;
  bool awaits_schedule = false;  // it resumed a run that had one
  SlipFinder slips{};
};

// An option that is not given is the optimizer's.
void add_group(OptimizerState& state, const std::vector<Tensor>& parameters, RuleOptions options,
               optim::UpdateFunction update = {});

// Refuses bad options, and gives the names of the tensors that one of Weft's own rules then keeps.
std::vector<std::string> checked_moments(const Rule& rule, const RuleOptions& options);

}  // namespace weft::detail
