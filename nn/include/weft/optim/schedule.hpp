// Learning rates that change with the step. Give one to `Optimizer::set_schedule`.
#pragma once

#include <weft/shape.hpp>

#include <cstdint>
#include <functional>

namespace weft::optim {

/// The factor on the learning rate at a step, counted from 0. It keeps no state, so resuming needs none.
using Schedule = std::function<double(std::int64_t step)>;

/// Rises as (step + 1) / warmup_steps, and then stays at 1.
Schedule warmup_schedule(StrictInt warmup_steps);

struct CosineScheduleOptions {
  std::int64_t warmup_steps = 0;  ///< as in `warmup_schedule`; they count towards `total_steps`
  double final_factor = 0;        ///< from 0 to 1: the share of the rate that is left at the end
};

/// Warms up, falls along half a cosine from 1 to `final_factor` at `total_steps`, and stays there.
Schedule cosine_schedule(StrictInt total_steps, const CosineScheduleOptions& options = {});

}  // namespace weft::optim
