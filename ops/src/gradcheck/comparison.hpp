// Compares a subject's gradients with its finite differences.
#pragma once

#include "ops/src/gradcheck/subject.hpp"

#include <limits>

namespace weft::detail::gradient_check {

// What became of one variable.
struct Finding {
  std::string failure{};                                      // the element and both values
  double mismatch = std::numeric_limits<double>::infinity();  // between those values
  std::string cause{};                                        // of a failure, where the gradients show it
  BackwardMode mode = BackwardMode::plain;                    // how it failed
  int side = 0;          // where it failed; see `Subject::settle_at_side`
  bool is_used = true;   // whether the graph leads to it
  bool is_zero = false;  // whether no slope stands out from rounding
  bool by_element = false;
  bool has_kink = false;
  bool is_noisy = false;

  bool has_failed() const { return !failure.empty(); }
};

// A finding for each variable. `modes` starts with `BackwardMode::plain`.
std::vector<Finding> compare(Subject& subject, const std::vector<BackwardMode>& modes,
                             const GradcheckOptions& options);

// Puts a finding for each variable into words. `op` is the custom op to blame, or empty.
GradcheckReport report_of(const std::vector<StandIn*>& variables, const std::vector<Finding>& findings,
                          const std::string& op);

}  // namespace weft::detail::gradient_check
