#pragma once

#include "engine/src/graph/leaf.hpp"

#include <unordered_map>
#include <unordered_set>

namespace weft::detail {

struct ParameterGroup;

// Refuses an optimizer's step where the program does not train what it means to. Most slips look like a sound
// program at one step, so this compares each step with the earlier ones.
class SlipFinder {
 public:
  // Counts the optimizer among a parameter's holders, until this is destroyed.
  void hold(const Tensor& parameter);
  bool holds(const Tensor& parameter) const;

  void check_before_step(std::span<const ParameterGroup> groups) const;
  void note_step(std::span<const ParameterGroup> groups);

 private:
  struct Release {
    void operator()(LeafRecord* record) const;
  };

  // A leaf that got a gradient beside ours, but that no optimizer held.
  struct Unheld {
    Ref<LeafRecord> record;
    std::uint64_t gradient_number;
  };

  void check_idle(const Tensor& parameter, std::size_t group) const;
  void check_unheld(const LeafRecord& leaf) const;

  std::unordered_map<const LeafRecord*, std::unique_ptr<LeafRecord, Release>> held_;
  std::unordered_map<const LeafRecord*, Unheld> unheld_;  // at earlier steps
  // Ours that had no gradient at the last step, and are not frozen.
  std::unordered_set<const LeafRecord*> idle_;
  std::uint64_t first_later_birth_ = 0;  // of the leaves made after the last group was added
  std::uint64_t passes_elsewhere_ = this_thread.passes_without_optimizer;
  bool has_had_gradient_ = false;
  bool has_missed_a_pass_ = false;  // before the last step, backward reached no optimizer's parameters
};

}  // namespace weft::detail
