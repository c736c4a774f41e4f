#pragma once

#include "ops/src/gradcheck/comparison.hpp"

namespace weft::detail::checking {

// Puts a finding for each variable into words. `op` is the custom op to blame, or empty.
GradcheckReport report_of(const std::vector<StandIn*>& variables, const std::vector<Finding>& findings,
                          const std::string& op);

}  // namespace weft::detail::checking
