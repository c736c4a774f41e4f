// Finite differences of a subject at its present point.
#pragma once

#include "ops/src/gradcheck/slope.hpp"
#include "ops/src/gradcheck/subject.hpp"

#include <span>

namespace weft::detail::gradient_check {

// Moves some elements of one variable, each by its own amount for a step of 1.
struct Direction {
  struct Term {
    std::int64_t element;
    double amount;
  };

  std::size_t variable;
  std::span<const Term> terms;
};

// A root of a sum of squares that neither overflows nor underflows.
class RootSumSquare {
 public:
  void add(double x);
  double value() const;

 private:
  double largest_ = 0;
  double sum_ = 0;  // in units of the largest's square
};

class Differences {
 public:
  // `results` are the subject's at its point.
  Differences(Subject& subject, Values results, double first_step)
      : subject_(subject), results_(std::move(results)), first_step_(first_step) {}

  const Values& results() const { return results_; }

  // Of the weighted sum of the results. See `SlopeQuestion` for the last two.
  Slope slope(const Direction& direction, const Values& weights, double expected, double enough);

  // Each weighted result's part of that slope, at one step.
  Values slope_terms(const Direction& direction, const Values& weights, double step);

  // Whether slopes along two directions add up to the slope along their sum, as they do wherever there is a
  // derivative. At a tie in a median they do not, though no one element shows a kink.
  bool slopes_add_up(std::size_t variable, const Values& weights);

  // The standard error of each result.
  const Values& measured_noise();

 private:
  Values changes(const Direction& direction, const Values& weights, double step);
  Values noise_in_window(Draws& draws);

  Subject& subject_;
  Values results_;
  double first_step_;
  std::optional<Values> noise_;
};

}  // namespace weft::detail::gradient_check
