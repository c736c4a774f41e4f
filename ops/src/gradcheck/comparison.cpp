// The results are weighted at random, so one backward pass gives all gradients, and an error in any entry of
// the Jacobian shows in them. They are compared with finite differences along directions. Any mismatch that
// noise cannot explain is narrowed down by halving, first to an element and then to a result, and only that
// entry is judged by `rtol`: a fault cannot hide among larger values that are right.
#include "ops/src/gradcheck/comparison.hpp"

#include "engine/src/tensor/op.hpp"
#include "ops/src/gradcheck/differences.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weft::detail::gradient_check {

namespace {

using Terms = std::vector<Direction::Term>;

// A variable is checked element by element if it is this small, or if all together are that small.
constexpr std::size_t few_elements = 32;
constexpr std::size_t few_elements_in_all = 512;

// Gradients below this share of a tensor's largest get a direction of their own.
constexpr double faint_share = 1e-4;

// Agreement to within these shares of a gradient ends the search for a better step.
constexpr double enough_for_element = 1e-8;
constexpr double enough_for_direction = 1e-11;

// What rounding in the backward pass may change, as a share of a gradient.
constexpr double backward_rounding = 1e-12;

// A slope is called zero if it is known to be below this share of the largest weight or gradient.
constexpr double negligible_share = 1e-9;

// A derivative that is off everywhere, but within `rtol`, makes every element a suspect. At most this many
// are examined.
constexpr int most_suspects = 4;

// A result that scatters by this share of its size, within the shortest of moves, jumps about.
constexpr double jumping_share = 1e-3;

// A random sum of errors practically never exceeds this many times their root sum square.
constexpr double random_sum_bound = 5;

double largest_magnitude(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

std::ptrdiff_t count_finite(const Values& values) {
  return std::ranges::count_if(values, [](double x) { return std::isfinite(x); });
}

bool are_alike(const Values& a, const Values& b, double rtol) {
  const double floor = backward_rounding * largest_magnitude(a);
  return std::ranges::equal(
      a, b, [&](double x, double y) { return std::abs(x - y) <= floor + rtol * std::abs(x); });
}

const char* cause_of_difference(BackwardMode mode) {
  if (mode == BackwardMode::again) return "backward gives other values from one call to the next";
  if (mode == BackwardMode::rescaled) return "backward is not linear in the incoming gradient";
  return "backward gives other values under create_graph";
}

// Finds which of `count` terms causes a mismatch, by halving. `mismatch_of(first, count)` is what a part adds
// to the whole.
std::size_t bisect(std::size_t count, double mismatch,
                   const std::function<double(std::size_t first, std::size_t count)>& mismatch_of) {
  std::size_t first = 0;
  while (count > 1) {
    const std::size_t half = count / 2;
    const double in_front = mismatch_of(first, half);
    if (std::abs(mismatch - in_front) > std::abs(in_front)) {
      mismatch -= in_front;
      first += half;
      count -= half;
    } else {
      mismatch = in_front;
      count = half;
    }
  }
  return first;
}

// At the given point, a kink is noted and looked at later from both sides. Elsewhere it only widens the error
// bar.
enum class Point : std::uint8_t { given, nearby, near_trouble };  // trouble is a kink, or noise

// The comparison at one point.
class Comparison {
 public:
  Comparison(Subject& subject, Values results, const std::vector<BackwardMode>& modes,
             const GradcheckOptions& options, Point point)
      : subject_(subject),
        differences_(subject, std::move(results), options.eps),
        modes_(modes),
        options_(options),
        stops_at_kinks_(point == Point::given) {
    // Large results get small weights, or their rounding would drown the others.
    for (const double result : differences_.results()) {
      weights_.push_back(draws_.with_sign() / std::max(1.0, std::abs(result)));
    }
    if (point == Point::near_trouble) pass_over_jumping_results();

    for (const BackwardMode mode : modes) gradients_.push_back(subject.gradients(weights_, mode));
    double largest = largest_magnitude(weights_);
    for (variable_ = 0; variable_ < subject.variables().size(); ++variable_) {
      largest = std::max(largest, largest_magnitude(values_in(gradients_[0])));
    }
    negligible_ = negligible_share * largest;
  }

  Finding examine(std::size_t variable, bool by_element) {
    variable_ = variable;

    finding_ = {.is_used = gradients_[0][variable].defined(),
                .is_zero = !subject_.point(variable).empty(),
                .by_element = by_element,
                .is_noisy = has_jumping_results_};
    const Values plain = values_in(gradients_[0]);
    std::vector<std::pair<BackwardMode, Values>> others;  // those that do not follow from the plain gradient
    for (std::size_t i = 1; i < modes_.size(); ++i) {
      Values other = values_in(gradients_[i]);
      if (finding_.cause.empty() && !are_alike(plain, other, options_.rtol)) {
        finding_.cause = cause_of_difference(modes_[i]);
      }
      if (!are_alike(plain, other, enough_for_element)) others.emplace_back(modes_[i], std::move(other));
    }

    examine_gradient(plain, BackwardMode::plain);
    for (const auto& [mode, gradient] : others) {
      if (!has_failed()) examine_gradient(gradient, mode);
    }
    finding_.mode = mode_;
    if (has_failed() && !finding_.is_used) finding_.cause = "no gradient reaches it, as after detach()";
    return finding_;
  }

 private:
  // A slope as backward has it and as it was measured.
  struct Reading {
    double claimed;
    double scale;  // what `claimed` would be, give or take, if its terms did not cancel
    Slope slope;

    double mismatch() const { return claimed - slope.value; }
    bool agrees(double slack = 0) const { return slope.admits(claimed, slack + backward_rounding * scale); }
  };

  // Such as a phase that rounding throws between π and -π. Its noise would hide a fault in any other result.
  void pass_over_jumping_results() {
    const Values& noise = differences_.measured_noise();
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      if (noise[i] * std::abs(weights_[i]) < jumping_share) continue;
      weights_[i] = 0;
      has_jumping_results_ = true;
    }
    const Op op("gradcheck");
    check(!has_jumping_results_ || largest_magnitude(weights_) > 0,
          "expected a result that is continuous near the given values, but all of it jumps about; give the "
          "terms of a sum as separate results, so that those which jump can be passed over");
  }

  bool has_failed() const { return finding_.has_failed(); }
  Direction along(std::span<const Direction::Term> terms) const { return {variable_, terms}; }

  Values values_in(const Tensors& gradients) const {
    const Tensor& gradient = gradients[variable_];
    return gradient.defined() ? gradient.to_vector<double>() : Values(subject_.point(variable_).size());
  }

  double claim(std::span<const Direction::Term> terms) const {
    double sum = 0;
    for (const auto& [element, amount] : terms) sum += gradient_[element] * amount;
    return sum;
  }

  void examine_gradient(const Values& gradient, BackwardMode mode) {
    gradient_ = gradient;
    mode_ = mode;
    const auto broken = std::ranges::find_if(gradient_, [](double value) { return !std::isfinite(value); });
    if (broken != gradient_.end()) {
      finding_.failure = fmt::format("{}: backward gives {}, which is not finite",
                                     describe_element(broken - gradient_.begin()), *broken);
      finding_.cause = "DetectAnomaly finds the op that makes a NaN";
      return;
    }

    // Zeros, faint gradients and the rest move apart, so that none is judged on another's scale.
    faint_ = faint_share * largest_magnitude(gradient_);
    std::array<Terms, 3> groups;
    for (std::int64_t element = 0; element < std::ssize(gradient_) && !has_failed(); ++element) {
      const Direction::Term term{element,
                                 draws_.with_sign() * step_scale_at(subject_.point(variable_)[element])};
      const double size = std::abs(gradient_[element]);
      if (size == 0) {
        groups[2].push_back(term);
      } else if (finding_.by_element) {
        examine_element(term);
      } else {
        groups[size < faint_ ? 1 : 0].push_back(term);
      }
    }
    for (Terms& group : groups) {
      if (!has_failed()) examine_direction(std::move(group));
    }
  }

  // Nothing where a kink is in the way.
  std::optional<Reading> read(std::span<const Direction::Term> terms, double enough_share) {
    RootSumSquare norm;
    for (const auto& [element, amount] : terms) norm.add(gradient_[element] * amount);
    const double claimed = claim(terms);
    const Reading reading{claimed, norm.value(),
                          differences_.slope(along(terms), weights_, claimed, enough_share * norm.value())};
    if (reading.slope.is_rough && stops_at_kinks_) {
      finding_.has_kink = true;
      return std::nullopt;
    }
    const double error = reading.slope.error;

    if (reading.scale > error || error > negligible_) {
      finding_.is_zero = false;
      const double wanted = std::max(options_.rtol, enough_for_element) * std::max(reading.scale, faint_);
      finding_.is_noisy |= error > wanted && reading.agrees();
    }
    return reading;
  }

  // The most by which a random sum of `count` terms can be off while each is within the tolerances.
  double slack(double norm, std::size_t count) const {
    return random_sum_bound * (options_.rtol * norm + options_.atol * std::sqrt(count));
  }

  void examine_direction(Terms terms) {
    for (int attempt = 0; attempt < most_suspects && !terms.empty(); ++attempt) {
      const std::optional<Reading> reading = read(terms, enough_for_direction);
      if (!reading || reading->agrees()) return;
      auto mismatch_of = [&](std::size_t first, std::size_t count) {
        const auto part = std::span(terms).subspan(first, count);
        const Values slopes = differences_.slope_terms(along(part), weights_, reading->slope.step);
        return claim(part) - std::accumulate(slopes.begin(), slopes.end(), 0.0);
      };
      const auto suspect =
          terms.begin() + std::ptrdiff_t(bisect(terms.size(), reading->mismatch(), mismatch_of));
      if (!examine_element(*suspect) || has_failed()) return;
      // Errors that are each lost in the noise can stand out together.
      if (attempt + 1 == most_suspects &&
          !reading->agrees(negligible_ + slack(reading->scale, terms.size()))) {
        fail("along a random direction", *reading, 1, "randomly weighted outputs", weights_);
      }
      terms.erase(suspect);
    }
  }

  // False where a kink is in the way.
  bool examine_element(const Direction::Term& term) {
    const std::span terms(&term, 1);
    const std::optional<Reading> reading = read(terms, enough_for_element);
    if (!reading || reading->agrees()) return reading.has_value();

    const Values slopes = differences_.slope_terms(along(terms), weights_, reading->slope.step);
    auto mismatch_of = [&](std::size_t first, std::size_t count) {
      Values part(weights_.size());
      std::copy_n(&weights_[first], count, &part[first]);
      const auto measured = std::span(slopes).subspan(first, count);
      return claim_for(part, term) - std::accumulate(measured.begin(), measured.end(), 0.0);
    };
    if (!examine_entry(term, bisect(slopes.size(), reading->mismatch(), mismatch_of))) return false;
    if (has_failed() || finding_.cause.empty()) return true;

    // A backward pass that is not linear, or does not repeat itself, can be right for a single result.
    RootSumSquare norm;
    for (const double slope : slopes) norm.add(slope);

    if (!reading->agrees(slack(norm.value(), slopes.size()))) {
      fail(describe_element(term.element), *reading, term.amount, "randomly weighted outputs", weights_);
    }
    return true;
  }

  // One entry of the Jacobian. False where a kink is in the way.
  bool examine_entry(const Direction::Term& term, std::size_t result) {
    Values one_hot(weights_.size());
    one_hot[result] = 1;
    const double claimed = claim_for(one_hot, term);
    const double scale = std::abs(claimed);
    const Reading reading{
        claimed, scale, differences_.slope(along({&term, 1}), one_hot, claimed, enough_for_element * scale)};
    if (reading.slope.is_rough && stops_at_kinks_) {
      finding_.has_kink = true;
      return false;
    }
    // Where the result does not move at all, its rounding may hide a negligible slope.
    const double unseen = reading.slope.value == 0 ? negligible_share : 0;
    const double tolerance = std::max(options_.atol, unseen) * std::abs(term.amount);
    if (!reading.agrees(tolerance + options_.rtol * std::abs(reading.slope.value))) {
      fail(describe_element(term.element), reading, term.amount,
           subject_.describe_result(std::int64_t(result)), one_hot);
    }
    return true;
  }

  double claim_for(const Values& weights, const Direction::Term& term) {
    return values_in(subject_.gradients(weights, mode_))[term.element] * term.amount;
  }

  std::string describe_element(std::int64_t element) const {
    return fmt::format("element {}", coordinates(element, subject_.variables()[variable_]->handle().shape()));
  }

  // Unless a kink explains the mismatch of these weighted results.
  void fail(const std::string& place, const Reading& reading, double amount, const std::string& result,
            const Values& weights) {
    if (stops_at_kinks_ && !differences_.slopes_add_up(variable_, weights)) {
      finding_.has_kink = true;
      return;
    }
    const double claimed = reading.claimed / amount + 0.0;  // adding 0 turns -0 into 0
    const double measured = reading.slope.value / amount + 0.0;
    finding_.mismatch = std::abs(claimed - measured);
    finding_.failure = fmt::format("{}: backward gives {:.6g} but finite differences give {:.6g}, for {}",
                                   place, claimed, measured, result);
  }

  Subject& subject_;
  Differences differences_;
  std::vector<BackwardMode> modes_;
  const GradcheckOptions& options_;
  bool stops_at_kinks_;
  Draws draws_;
  Values weights_;  // 0 for a result that is infinite, or jumps about
  bool has_jumping_results_ = false;
  double negligible_ = 0;
  std::vector<Tensors> gradients_;  // for each mode

  // What is being examined.
  std::size_t variable_ = 0;
  BackwardMode mode_ = BackwardMode::plain;
  Values gradient_;
  double faint_ = 0;
  Finding finding_;
};

// Examines again, a little to one side, the variables that have not failed: thoroughly if they met a kink,
// and briefly on side 1 otherwise. Gives false where the function is not defined there.
bool look_at_side(int side, std::ptrdiff_t finite_results, Subject& subject,
                  const std::vector<BackwardMode>& modes, const GradcheckOptions& options,
                  std::vector<Finding>& findings) {
  auto is_due = [&](const Finding& finding) {
    return !finding.has_failed() && (finding.has_kink || side > 0);
  };
  if (std::ranges::none_of(findings, is_due)) return true;
  subject.settle_at_side(side);
  std::optional<Values> results = subject.try_values();
  if (!results || count_finite(*results) != finite_results) return false;

  const bool any_kink = std::ranges::any_of(findings, &Finding::has_kink);
  const bool any_noise = std::ranges::any_of(findings, &Finding::is_noisy);
  Comparison comparison(subject, std::move(*results), any_kink ? modes : std::vector{BackwardMode::plain},
                        options, any_kink || any_noise ? Point::near_trouble : Point::nearby);
  for (std::size_t i = 0; i < findings.size(); ++i) {
    Finding& finding = findings[i];
    if (!is_due(finding)) continue;
    const Finding there = comparison.examine(i, finding.by_element && finding.has_kink);
    finding.is_noisy |= there.is_noisy && finding.has_kink;
    if (!there.has_failed()) continue;
    finding = there;
    finding.side = side;
  }
  return true;
}

}  // namespace

std::vector<Finding> compare(Subject& subject, const std::vector<BackwardMode>& modes,
                             const GradcheckOptions& options) {
  std::size_t elements_in_all = 0;
  for (std::size_t i = 0; i < subject.variables().size(); ++i) elements_in_all += subject.point(i).size();
  Values results = subject.values();
  const std::ptrdiff_t finite_results = count_finite(results);
  std::vector<Finding> findings;
  {
    Comparison comparison(subject, std::move(results), modes, options, Point::given);
    for (std::size_t i = 0; i < subject.variables().size(); ++i) {
      const bool is_small = subject.point(i).size() <= few_elements || elements_in_all <= few_elements_in_all;
      findings.push_back(comparison.examine(i, is_small));
    }
  }

  // One point does not show a backward that reuses values from its first call, nor a wrong factor on a
  // gradient of zero. A kink needs both sides, as a derivative may be wrong on only one.
  const bool saw_one = look_at_side(1, finite_results, subject, modes, options, findings);
  const bool saw_other = look_at_side(-1, finite_results, subject, modes, options, findings);
  subject.settle_at_side(0);
  for (Finding& finding : findings) {
    if (saw_one || saw_other || !finding.has_kink || finding.has_failed()) continue;
    subject.throw_refusal();
    finding.is_noisy = true;
  }
  return findings;
}

}  // namespace weft::detail::gradient_check
