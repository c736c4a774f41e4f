#include "ops/src/gradcheck/differences.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace weft::detail::gradient_check {

namespace {

// The rounding of intermediates between 10 and 100, which a result such as sigmoid(25) - 1 does not show.
constexpr double hidden_rounding = 8 * DBL_EPSILON;

// Noise is measured in windows of four points. Their spacing is a share of each element's size: so short that
// a smooth function is a parabola there, but long enough to change a number that is rounded to float32. It is
// uneven, so that rounding errors cannot cancel exactly.
constexpr double noise_spacing = 2e-7;
constexpr std::array window_points{1.0, 2.0, 3.63, 4.71};
constexpr std::size_t noise_windows = 6;

// The sum of four values times these is 0 for a parabola, and for noise it is as large as the noise.
std::array<double, 4> third_difference() {
  std::array<double, 4> factors{1, 1, 1, 1};
  RootSumSquare norm;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    for (std::size_t j = 0; j < factors.size(); ++j) {
      if (j != i) factors[i] /= window_points[i] - window_points[j];
    }
    norm.add(factors[i]);
  }
  for (double& factor : factors) factor /= norm.value();
  return factors;
}

double weighted_norm(const Values& weights, const Values& values) {
  RootSumSquare norm;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] != 0) norm.add(weights[i] * values[i]);
  }
  return norm.value();
}

}  // namespace

void RootSumSquare::add(double x) {
  x = std::abs(x);
  if (x > largest_) {
    sum_ = 1 + sum_ * (largest_ / x) * (largest_ / x);
    largest_ = x;
  } else if (x != 0) {
    sum_ += (x / largest_) * (x / largest_);
  }
}

double RootSumSquare::value() const { return largest_ * std::sqrt(sum_); }

Slope Differences::slope(const Direction& direction, const Values& weights, double expected, double enough) {
  auto change = [&](double step) {
    const Values terms = changes(direction, weights, step);
    return std::accumulate(terms.begin(), terms.end(), 0.0);
  };
  const Noise noise{.rounding = DBL_EPSILON * weighted_norm(weights, results_),
                    .hidden = hidden_rounding * weighted_norm(weights, Values(weights.size(), 1)),
                    .measured = [&] { return weighted_norm(weights, measured_noise()); }};
  return find_slope(
      {.change = change, .noise = noise, .first_step = first_step_, .expected = expected, .enough = enough});
}

Values Differences::slope_terms(const Direction& direction, const Values& weights, double step) {
  Values terms = changes(direction, weights, step);
  const Values left = changes(direction, weights, -step);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = (terms[i] - left[i]) / (2 * step);
  return terms;
}

// What a kink adds is the same for any step, while noise grows as the step shrinks, and curvature falls.
bool Differences::slopes_add_up(std::size_t variable, const Values& weights) {
  constexpr int attempts = 4;
  Draws draws;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    std::array<std::vector<Direction::Term>, 3> directions;  // which cancel
    for (std::int64_t element = 0; const double x : subject_.point(variable)) {
      const double first = draws.with_sign() * step_scale_at(x);
      const double second = draws.with_sign() * step_scale_at(x);
      directions[0].push_back({element, first});
      directions[1].push_back({element, second});
      directions[2].push_back({element++, -first - second});
    }
    double size = 0;
    auto excess_at = [&](double step) {
      double excess = 0;
      for (const auto& terms : directions) {
        const Values parts = slope_terms({variable, terms}, weights, step);
        const double slope = std::accumulate(parts.begin(), parts.end(), 0.0);
        excess += slope;
        size = std::max(size, std::abs(slope));
      }
      return excess;
    };
    const double excess = excess_at(1e-6);
    if (std::abs(excess) > 1e-6 * size && std::abs(excess_at(1e-7) / excess - 1) < 0.01) return false;
  }
  return true;
}

// The results are subtracted before they are weighted, so that those which stay put add no rounding.
Values Differences::changes(const Direction& direction, const Values& weights, double step) {
  std::vector<Subject::Moved> moves;
  moves.push_back({direction.variable, subject_.point(direction.variable)});
  for (const auto& [element, amount] : direction.terms) moves[0].values[element] += step * amount;
  std::optional<Values> moved = subject_.try_values(moves);
  if (!moved) moved.emplace(results_.size(), NAN);
  for (std::size_t i = 0; i < results_.size(); ++i) {
    double& value = (*moved)[i];
    value = weights[i] == 0 ? 0 : weights[i] * (value - results_[i]);
  }
  return std::move(*moved);
}

const Values& Differences::measured_noise() {
  if (noise_) return *noise_;
  Draws draws;
  std::array<Values, noise_windows> windows;
  for (Values& window : windows) window = noise_in_window(draws);

  // The largest is left out, as its window may hold a kink.
  Values& noise = noise_.emplace(results_.size());
  for (std::size_t i = 0; i < noise.size(); ++i) {
    std::array<double, noise_windows> samples{};
    std::ranges::transform(windows, samples.begin(), [&](const Values& window) { return window[i]; });
    std::ranges::sort(samples);
    noise[i] = 2 * samples[noise_windows - 2];
  }
  return noise;
}

Values Differences::noise_in_window(Draws& draws) {
  std::vector<Values> direction;
  for (std::size_t variable = 0; variable < subject_.variables().size(); ++variable) {
    direction.push_back(subject_.point(variable));
    for (double& x : direction.back()) x = draws.with_sign() * (x == 0 || !std::isfinite(x) ? 1 : x);
  }

  const std::array<double, 4> factors = third_difference();
  Values noise(results_.size());
  for (std::size_t point = 0; point < factors.size(); ++point) {
    const double step = noise_spacing * window_points[point];
    std::vector<Subject::Moved> moves;
    for (std::size_t variable = 0; variable < direction.size(); ++variable) {
      Values moved = subject_.point(variable);
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction[variable][i];
      moves.push_back({variable, std::move(moved)});
    }
    const std::optional<Values> values = subject_.try_values(moves);
    if (!values) return Values(results_.size());
    for (std::size_t i = 0; i < noise.size(); ++i) noise[i] += factors[point] * ((*values)[i] - results_[i]);
  }
  for (double& value : noise) value = std::isfinite(value) ? std::abs(value) : 0;
  return noise;
}

}  // namespace weft::detail::gradient_check
