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

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  const Op op("binary_cross_entropy_with_logits");
  check_floating(logits, "the logits");
  check_floating(target, "the target");
  check_shape(target, logits.shape(), "a target");
  const bool is_balanced = !options.pos_weight.defined();
  if (!is_balanced) check_broadcasts(options.pos_weight, logits, "a pos_weight");
  Tensor terms = binary_loss_terms(logits, target, is_balanced ? Operand(1) : Operand(options.pos_weight));
  if (options.weight.defined()) {
    check_broadcasts(options.weight, logits, "a weight");
    terms = weighted(options.weight, terms);
  }
  return apply_reduction(terms, options.reduction);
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
