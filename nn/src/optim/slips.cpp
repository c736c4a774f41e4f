#include "nn/src/optim/slips.hpp"

#include "nn/src/optim/optimizer_state.hpp"

#include <algorithm>

namespace weft::detail {
namespace {

bool has_gradient(const Tensor& parameter) { return static_cast<bool>(parameter.impl().grad); }

// Calls `use(parameter, group)`.
template <class Use>
void for_each_parameter(std::span<const ParameterGroup> groups, const Use& use) {
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (const ParameterState& member : groups[group].members) use(member.parameter, group);
  }
}

// The parameters of one backward pass share a list, so each list is read once.
template <class Use>
void for_each_unheld(std::span<const ParameterGroup> groups, const Use& use) {
  const LeafRecord::List* previous = nullptr;
  for_each_parameter(groups, [&](const Tensor& parameter, std::size_t /*group*/) {
    const LeafRecord::List* list = record_of(parameter).unheld.get();
    if (list == nullptr || std::exchange(previous, list) == list) return;
    for (const Ref<LeafRecord>& leaf : *list) {
      if (leaf->optimizers == 0 && !leaf->is_frozen) use(leaf);
    }
  });
}

std::string description_of(const LeafRecord& leaf) {
  if (leaf.layer != nullptr) return fmt::format("a weight of shape {} in a layer {}", leaf.shape, leaf.layer);
  return fmt::format("a tensor of shape {}", leaf.shape);
}

}  // namespace

void SlipFinder::Release::operator()(LeafRecord* record) const {
  if (--record->optimizers == 0) record->unheld = nullptr;
  record->release();
}

void SlipFinder::hold(const Tensor& parameter) {
  LeafRecord& record = record_of(parameter);
  auto& holder = held_[&record];
  record.retain();
  ++record.optimizers;
  holder.reset(&record);
  first_later_birth_ = LeafRecord::next_birth();
}

bool SlipFinder::holds(const Tensor& parameter) const {
  return held_.contains(parameter.impl().record.get());
}

void SlipFinder::check_before_step(std::span<const ParameterGroup> groups) const {
  bool has_any_gradient = false;
  for_each_parameter(groups, [&](const Tensor& parameter, std::size_t /*group*/) {
    has_any_gradient = has_any_gradient || has_gradient(parameter);
    if (!has_gradient(parameter) || !record_of(parameter).has_piled_up()) return;
    refuse(
        "expected fresh gradients, but backward has added to one that an earlier step used, that of {}; call "
        "zero_grad() after each step, before the next backward",
        description_of(record_of(parameter)));
  });

  // Steps without any backward pass only move the schedule along.
  const bool has_missed_pass = this_thread.passes_without_optimizer != passes_elsewhere_;
  if (!has_any_gradient && !has_missed_pass) return;

  bool has_idle_parameter = false;
  bool is_all_frozen = true;
  for_each_parameter(groups, [&](const Tensor& parameter, std::size_t group) {
    is_all_frozen = is_all_frozen && is_frozen(parameter);
    if (has_gradient(parameter) || is_frozen(parameter) || !idle_.contains(&record_of(parameter))) return;
    has_idle_parameter = true;
    check_idle(parameter, group);
  });
  const bool has_never_trained = !has_any_gradient && !has_had_gradient_ && has_missed_a_pass_;
  check(!has_never_trained || !is_all_frozen,
        "expected a parameter to train, but all of this optimizer's are frozen, and backward has reached "
        "only tensors that no optimizer holds; name those in their model's members(), or give them to the "
        "optimizer");
  check(!has_never_trained || !has_idle_parameter,
        "expected gradients for this optimizer's parameters, but backward has reached only tensors that no "
        "optimizer holds; make the optimizer from the parameters() of the model that computes the loss");
  for_each_unheld(groups, [&](const Ref<LeafRecord>& leaf) { check_unheld(*leaf); });
}

// For a parameter that has no gradient at two steps in a row, which is sound for a branch that is seldom
// taken.
void SlipFinder::check_idle(const Tensor& parameter, std::size_t group) const {
  const LeafRecord& leaf = record_of(parameter);
  if (parameter.impl().is_unique() && (leaf.is_named() || leaf.layer != nullptr)) {
    refuse(
        "expected the model's present weights, but {} in group {} is no longer part of any model; make the "
        "optimizer after a layer or weight is replaced, and freeze one before you drop it",
        description_of(leaf), group);
  }
  if (!parameter.requires_grad() && !leaf.was_stepped) {
    refuse(
        "expected parameters that require a gradient, but {} in group {} does not; call requires_grad_() on "
        "it, or requires_grad_(false) to freeze it",
        description_of(leaf), group);
  }
}

void SlipFinder::check_unheld(const LeafRecord& leaf) const {
  const auto earlier = unheld_.find(&leaf);
  if (earlier == unheld_.end()) return;
  const bool piles_up = earlier->second.gradient_number == leaf.gradient_number();
  if (piles_up && !leaf.is_named() && !leaf.is_watched) {
    refuse(
        "expected every weight to be trained or frozen, but {} gets gradients that nothing uses; name it in "
        "its model's members() and make the optimizer after that, or freeze it with requires_grad_(false)",
        description_of(leaf));
  }
  auto is_of_its_model = [&](const auto& own) { return own.second->walk == leaf.walk; };
  if (leaf.birth >= first_later_birth_ && leaf.is_named() && std::ranges::any_of(held_, is_of_its_model)) {
    refuse(
        "expected the model's present weights, but {} joined it after the optimizer was made; make the "
        "optimizer after a layer is added or replaced, or give the new one to add_param_group, or freeze it",
        description_of(leaf));
  }
}

void SlipFinder::note_step(std::span<const ParameterGroup> groups) {
  std::erase_if(unheld_, [](const auto& entry) { return entry.second.record->is_unique(); });
  for_each_unheld(
      groups, [&](const Ref<LeafRecord>& leaf) { unheld_[leaf.get()] = {leaf, leaf->gradient_number()}; });
  for_each_parameter(groups, [&](const Tensor& parameter, std::size_t /*group*/) {
    LeafRecord& leaf = record_of(parameter);
    leaf.unheld = nullptr;
    if (has_gradient(parameter)) {
      leaf.note_step(parameter.grad());
      has_had_gradient_ = true;
    }
    if (has_gradient(parameter) || leaf.is_frozen) {
      idle_.erase(&leaf);
    } else {
      idle_.insert(&leaf);
    }
  });
  const std::uint64_t passes = this_thread.passes_without_optimizer;
  has_missed_a_pass_ = std::exchange(passes_elsewhere_, passes) != passes;
}

}  // namespace weft::detail
