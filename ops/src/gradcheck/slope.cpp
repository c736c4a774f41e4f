// A long step errs by curvature and kinks, and a short one by noise. So steps that are ten times apart are
// tried, and the gap to the next shorter one, plus the noise, is each one's error.
#include "ops/src/gradcheck/slope.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <vector>

namespace weft::detail::gradient_check {

namespace {

constexpr double longest_step = 0.15;
constexpr double shortest_step = 0.5e-12;
constexpr double step_ratio = 10;

// How many standard errors an error bar spans.
constexpr double safety = 4;

// A smooth function's best step has an error of at most this many times its noise.
constexpr double smooth_error = 1e4;

// A jump of up to this many times the noise of float64 may be rounding, as to float32. A larger one is a real
// discontinuity.
constexpr double largest_rounding_jump = 1e9;

struct Difference {
  double step;
  double slope;
  double bend;  // the slope on the right less that on the left: it shrinks with the step, except at a kink

  bool is_flat() const { return slope == 0 && bend == 0; }
};

class StepSearch {
 public:
  explicit StepSearch(const SlopeQuestion& question) : question_(question), noise_(question.noise.rounding) {}

  Slope run() {
    steps_.push_back(at(question_.first_step));
    if (const Slope quick = at_first_sight(); !quick.is_rough) return quick;
    go_shorter();

    Slope best = refined();
    if (confirms(best)) return best;
    // Only a closer look can blame a derivative. Shorter steps may show a narrow feature that the others
    // stepped over, and cancellation inside the function makes more noise than its values suggest.
    noise_ = std::max(noise_, question_.noise.measured());
    while (can_go_shorter()) go_shorter();
    if (steps_.back().is_flat()) notice_coarse_rounding();
    return refined();
  }

 private:
  Difference at(double step) const {
    const double right = question_.change(step);
    const double left = question_.change(-step);
    return {.step = step, .slope = (right - left) / (2 * step), .bend = (right + left) / step};
  }

  bool can_go_shorter() const { return steps_.back().step / step_ratio >= shortest_step; }
  void go_shorter() { steps_.push_back(at(steps_.back().step / step_ratio)); }

  bool can_go_longer() const { return steps_.front().step * step_ratio <= longest_step; }
  void go_longer() { steps_.push_front(at(steps_.front().step * step_ratio)); }

  // If the function stands still for short steps and moves a little for longer ones, it rounds its values
  // somewhere. Its smallest move then counts as noise.
  void notice_coarse_rounding() {
    while (steps_.front().is_flat() && can_go_longer()) go_longer();
    const auto moving = std::find_if_not(steps_.rbegin(), steps_.rend(), std::mem_fn(&Difference::is_flat));
    if (moving == steps_.rend()) return;
    const double jump = moving->step * (std::abs(moving->slope) + std::abs(moving->bend) / 2);
    const double fine_noise = std::max(question_.noise.hidden, 8 * question_.noise.rounding);
    if (jump < largest_rounding_jump * fine_noise) noise_ = std::max(noise_, jump);
  }

  bool confirms(const Slope& slope) const { return !slope.is_rough && slope.admits(question_.expected); }

  // Most derivatives are right. Agreement to many digits is no accident, and needs no error bar.
  Slope at_first_sight() const {
    const auto& [step, slope, bend] = steps_.front();
    const double expected = question_.expected;
    if (expected == 0) {
      if (!steps_.front().is_flat() || !at(longest_step).is_flat()) return {};
      return {.error = safety * noise() / longest_step, .step = longest_step, .is_rough = false};
    }
    if (std::abs(slope - expected) <= question_.enough && std::abs(bend) <= 0.01 * std::abs(expected)) {
      return {.value = slope, .error = question_.enough, .step = step, .is_rough = false};
    }
    return {};
  }

  // Adds steps at either end, for as long as they may do better.
  Slope refined() {
    while (true) {
      const Slope best = estimate();
      if (confirms(best) && best.error <= question_.enough) return best;

      const double next_shorter = steps_.back().step / step_ratio;
      if (can_go_shorter() && safety * noise() / next_shorter < best.error) {
        go_shorter();
      } else if (can_go_longer() && best.step == steps_.front().step) {
        go_longer();
      } else {
        return best;
      }
    }
  }

  double noise() const {
    const bool is_hidden = std::ranges::any_of(steps_, &Difference::is_flat);
    return is_hidden ? std::max(noise_, question_.noise.hidden) : noise_;
  }

  double own_error(std::size_t i) const {
    return std::abs(steps_[i].slope - steps_[i + 1].slope) + noise() / steps_[i].step;
  }

  // For each step, the change of slope at any kink that it spans.
  std::vector<double> kinks() const {
    std::vector<double> sizes(steps_.size());
    double size = 0;
    for (std::size_t i = 0; i + 1 < steps_.size(); ++i) {
      const Difference& longer = steps_[i];
      const Difference& shorter = steps_[i + 1];
      const double bend = std::abs(shorter.bend);
      if (bend > 4 * safety * noise() / shorter.step && std::abs(longer.bend - shorter.bend) < bend / 2) {
        size = bend;
      } else if (std::abs(longer.bend) + safety * noise() / longer.step < size / 2) {
        size = 0;  // this step is clearly inside it
      }
      for (std::size_t j = 0; j <= i; ++j) sizes[j] = std::max(sizes[j], size);
    }
    return sizes;
  }

  Slope estimate() const {
    const std::vector<double> kink_sizes = kinks();
    Slope best;
    for (std::size_t i = 0; i + 1 < steps_.size(); ++i) {
      const auto& [step, slope, bend] = steps_[i];
      double error = own_error(i) + kink_sizes[i];
      // Two long steps can agree and both be wrong. Shorter ones then know better.
      for (std::size_t j = i + 1; j + 1 < steps_.size(); ++j) {
        error = std::max(error, std::abs(slope - steps_[j].slope) - safety * own_error(j));
      }
      if (!(safety * error < best.error)) continue;
      const double smooth =
          std::max({smooth_error * noise() / step, 1e-7 * std::abs(slope), question_.noise.hidden});
      best = {.value = slope,
              .error = safety * error,
              .step = step,
              .is_rough = kink_sizes[i] > 0 || error > smooth};
    }
    return best;
  }

  const SlopeQuestion& question_;
  double noise_;
  std::deque<Difference> steps_;  // the longest first
};

}  // namespace

Slope find_slope(const SlopeQuestion& question) { return StepSearch(question).run(); }

}  // namespace weft::detail::gradient_check
