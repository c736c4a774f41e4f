// The slope of a function of one number at 0, by central differences, with an error bar.
#pragma once

#include <functional>
#include <limits>

namespace weft::detail::gradient_check {

// The standard error of the function's values.
struct Noise {
  double rounding = 0;               // of the values themselves
  double hidden = 0;                 // of intermediates; assumed where the values do not move at all
  std::function<double()> measured;  // costly, so asked only when needed
};

struct SlopeQuestion {
  // f(step) - f(0), or NaN where f is not defined.
  std::function<double(double step)> change;
  Noise noise;
  double first_step = 0;
  // The search ends early once it has confirmed `expected` to within `enough`.
  double expected = 0;
  double enough = 0;
};

struct Slope {
  double value = 0;
  double error = std::numeric_limits<double>::infinity();  // generous: the true slope lies within it
  double step = 0;                                         // the best one
  bool is_rough = true;  // a kink, a jump or the end of f's domain is too close to step inside

  // NaN is never admitted.
  bool admits(double other, double slack = 0) const {
    return other - value <= error + slack && value - other <= error + slack;
  }
};

Slope find_slope(const SlopeQuestion& question);

}  // namespace weft::detail::gradient_check
