#include <weft/elementwise.hpp>
#include <weft/losses.hpp>
#include <weft/reductions.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/formula_ops.hpp"

namespace weft {

using namespace detail;

namespace {

Tensor apply_reduction(const Tensor& terms, Reduction reduction) {
  if (reduction == Reduction::none) return terms;
  return reduction == Reduction::sum ? sum(terms) : mean(terms);
}

// Were both to broadcast, [N, 1] against [N] would compare every pair.
void check_pairs_up(const Tensor& input, const Tensor& target) {
  check_floating(input, "the input");
  check(broadcasts_to(target.shape(), input.shape()),
        "expected a target that broadcasts to the input's shape {}, but got {}; squeeze or unsqueeze one of "
        "them",
        input.shape(), target.shape());
}

Tensor difference(const Tensor& input, const Tensor& target) {
  check_pairs_up(input, target);
  return input - target;
}

void check_broadcasts(const Tensor& weight, const Tensor& logits, const char* argument) {
  check(broadcasts_to(weight.shape(), logits.shape()), "expected {} that broadcasts to {}, but got shape {}",
        argument, logits.shape(), weight.shape());
}

Tensor binary_loss_terms(const Tensor& logits, const Tensor& target, const Operand& pos_weight) {
  using Formula = formula::BinaryCrossEntropy;
  return record(
      map<Formula>(promoted({logits, target, pos_weight}), logits, target, pos_weight),
      {logits, target, pos_weight},
      [x = Saved(logits), target = Saved(target), pos_weight = SavedOperand(pos_weight)](Backward& back) {
        if (back.needs(0)) back.give(0, gradient_of<Formula>(back, *x, *target, *pos_weight));
        if (!back.needs(1) && !back.needs(2)) return;
        const Tensor if_true = logaddexp(-*x, 0);
        if (back.needs(1)) back.give(1, back.grad() * (if_true * *pos_weight - logaddexp(*x, 0)));
        if (back.needs(2)) back.give(2, back.grad() * weighted(*target, if_true));
      });
}

// Its slope is kept finite at 0 and 1, as the loss itself is.
Tensor probability_loss_terms(const Tensor& p, const Tensor& target) {
  static constexpr double lowest_log = -100;
  static constexpr double least_variance = 1e-12F;
  static constexpr auto if_true = [](const Tensor& x) { return -clamp(log(x), lowest_log); };
  static constexpr auto if_false = [](const Tensor& x) { return -clamp(log1p(-x), lowest_log); };
  Tensor terms = lerp(if_false(p.detach()), if_true(p.detach()), target.detach());
  return record(std::move(terms), {p, target}, [p = Saved(p), target = Saved(target)](Backward& back) {
    if (back.needs(0)) back.give(0, back.grad() * (*p - *target) / clamp(*p * (1 - *p), least_variance));
    if (back.needs(1)) back.give(1, back.grad() * (if_true(*p) - if_false(*p)));
  });
}

Tensor weighted_and_reduced(const Tensor& terms, const Tensor& weight, Reduction reduction) {
  if (!weight.defined()) return apply_reduction(terms, reduction);
  check_broadcasts(weight, terms, "a weight");
  return apply_reduction(weighted(weight, terms), reduction);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const Op op("mse_loss");
  return apply_reduction(squared(difference(input, target)), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const Op op("l1_loss");
  return apply_reduction(abs(difference(input, target)), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  const Op op("huber_loss");
  const double delta = options.delta;
  check(delta > 0, "expected a positive delta, but got {}", delta);
  return apply_reduction(unary<formula::Huber>(difference(input, target), delta), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  const Op op("smooth_l1_loss");
  check_non_negative(options.beta, "beta");
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  return huber_loss(input, target, {options.reduction, options.beta}) / options.beta;
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const WeightedLossOptions& options) {
  const Op op("binary_cross_entropy");
  check_floating(probabilities, "the probabilities");
  check_floating(target, "the target");
  check_shape(target, probabilities.shape(), "a target");
  auto is_probability = [](const Tensor& x) { return logical_and(x >= 0, x <= 1); };
  check_all(logical_not(isnan(probabilities)),
            "expected probabilities, but got NaN; DetectAnomaly finds its source");
  check_all(is_probability(probabilities),
            "expected probabilities from 0 to 1; for logits, call binary_cross_entropy_with_logits");
  check_all(is_probability(target), "expected targets from 0 to 1");
  return weighted_and_reduced(probability_loss_terms(probabilities, target), options.weight,
                              options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  const Op op("binary_cross_entropy_with_logits");
  check_floating(logits, "the logits");
  check_floating(target, "the target");
  check_shape(target, logits.shape(), "a target");
  const bool is_balanced = !options.pos_weight.defined();
  if (!is_balanced) check_broadcasts(options.pos_weight, logits, "a pos_weight");
  const Operand pos_weight = is_balanced ? Operand(1) : Operand(options.pos_weight);
  return weighted_and_reduced(binary_loss_terms(logits, target, pos_weight), options.weight,
                              options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  const Op op("kl_div");
  check_pairs_up(input, target);
  check_floating(target, "the target");
  Tensor terms = options.log_target ? weighted(exp(target), target - input)
                                    : weighted(target, log(masked_fill(target, target == 0, 1)) - input);
  switch (options.reduction) {
    case KlDivReduction::none: return terms;
    case KlDivReduction::mean: return mean(terms);
    case KlDivReduction::sum: return sum(terms);
    default: return sum(terms) / (input.dim() == 0 ? 1 : input.size(0));
  }
}

}  // namespace weft
