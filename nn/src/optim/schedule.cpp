#include <weft/checks.hpp>
#include <weft/optim/schedule.hpp>

#include <cmath>
#include <numbers>

namespace weft::optim {

using namespace checks;

namespace {

double ratio(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

Schedule warmup_schedule(StrictInt warmup_steps) {
  const Op op("warmup_schedule");
  check(warmup_steps >= 0, "expected warmup_steps of at least 0, but got {}", warmup_steps);
  return [=](std::int64_t step) { return step < warmup_steps ? ratio(step + 1, warmup_steps) : 1; };
}

Schedule cosine_schedule(StrictInt total_steps, const CosineScheduleOptions& options) {
  const Op op("cosine_schedule");
  check(total_steps >= 0, "expected total_steps of at least 0, but got {}", total_steps);
  check_probability(options.final_factor, "final_factor");
  return [=, warmup = warmup_schedule(options.warmup_steps)](std::int64_t step) {
    if (step < options.warmup_steps) return warmup(step);
    if (step >= total_steps) return options.final_factor;
    const double progress = ratio(step - options.warmup_steps, total_steps - options.warmup_steps);
    return std::lerp(options.final_factor, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
  };
}

}  // namespace weft::optim
