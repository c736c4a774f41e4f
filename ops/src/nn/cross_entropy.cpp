// The losses over classes.
#include <weft/cross_entropy.hpp>

#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/losses.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/tensor/formula_ops.hpp"
#include "ops/src/tensor/shapes.hpp"
#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

// Sequence models give [B, T, C] scores, where these losses take [B, C, T].
void check_classes_are_second(const Tensor& scores, const Tensor& target) {
  if (scores.dim() < 3 || target.shape() == without_dim(scores.shape(), 1)) return;
  check(
      target.shape() != without_dim(scores.shape(), -1),
      "expected the classes in dim 1, but got scores of shape {} for a target of shape {}; flatten both, to "
      "[N, C] and [N]",
      scores.shape(), target.shape());
}

std::int64_t class_dim_of(const Tensor& scores) { return scores.dim() > 1 ? 1 : 0; }

void check_class_weights(const Tensor& weight, const Tensor& scores) {
  if (!weight.defined()) return;
  check_like(weight, scores, "the weight");
  check_shape(weight, {scores.size(class_dim_of(scores))}, "a weight");
}

// [N, C]: the loss that each class would give as the target.
Tensor loss_of_each_class(const Tensor& log_probabilities, const Tensor& weight) {
  return weight.defined() ? -log_probabilities * weight : -log_probabilities;
}

// Label smoothing needs log-probabilities [N, C].
Tensor loss_of_targets(const Tensor& log_probabilities, const Tensor& target,
                       const CrossEntropyOptions& options) {
  const std::int64_t class_dim = class_dim_of(log_probabilities);
  const Tensor ignored = target == options.ignore_index;
  const Tensor classes = masked_fill(target, ignored, 0);
  Tensor terms = -squeeze(gather(log_probabilities, class_dim, unsqueeze(classes, class_dim)), class_dim);
  Tensor weights = logical_not(ignored);
  if (options.weight.defined()) {
    weights =
        masked_fill(reshape(index_select(options.weight, 0, flatten(classes)), target.shape()), ignored, 0);
    terms = masked_fill(terms, ignored, 0) * weights;
  }
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    terms =
        (1 - smoothing) * terms + smoothing * mean(loss_of_each_class(log_probabilities, options.weight), 1);
  }
  terms = masked_fill(terms, ignored, 0);
  if (options.reduction == Reduction::none) return terms;
  if (options.reduction == Reduction::sum) return sum(terms);
  const Tensor total = sum(weights);
  return masked_fill(sum(terms) / masked_fill(total, total == 0, 1), total == 0, 0);
}

// Logits [N, C, ...] and class numbers [N, ...]. An ignored row may hold anything.
Tensor plain_cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  const Tensor ignored = unsqueeze(target == options.ignore_index, 1);
  return loss_of_targets(log_softmax(masked_fill(logits, ignored, 0), 1), target, options);
}

// Logits [N, C] and class numbers [N].
struct FusedCrossEntropy {
  std::int64_t ignore_index;
  Reduction reduction;
  double label_smoothing;
  Tensor statistics{};

  Tensor twin(const Tensor& logits, const Tensor& target, const Tensor& weight) const {
    return plain_cross_entropy(logits, target, {weight, ignore_index, reduction, label_smoothing});
  }

  // The tensors are contiguous.
  CrossEntropy problem(const Tensor& logits, const Tensor& target, const Tensor& weight) const {
    return {.rows = {logits.dtype(), logits.size(0), logits.size(1)},
            .logits = data_of(logits),
            .targets = view_of(target).as<std::int64_t>(),
            .class_weights = data_of(weight),
            .ignore_index = ignore_index,
            .label_smoothing = label_smoothing,
            .reduction = static_cast<LossReduction>(reduction),
            .statistics = data_of(statistics)};
  }

  Tensor forward(FusedKernels& kernels, const Tensor& logits, const Tensor& target, const Tensor& weight) {
    if (is_tracked({weight})) return {};
    statistics = allocate_like(logits, {logits.size(0) + 1});
    Tensor loss = allocate_like(logits, reduction == Reduction::none ? target.shape() : Shape{});
    if (!kernels.cross_entropy(problem(compact(logits), compact(target), compact(weight)), data_of(loss))) {
      return {};
    }
    return loss;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& logits, const Saved& target,
                const Saved& weight) const {
    Tensor gradient = allocate_like(*logits);
    kernels.cross_entropy_backward(problem(compact(*logits), compact(*target), compact(*weight)),
                                   data_of(gradient), data_of(compact(back.grad())));
    back.give(0, std::move(gradient));
  }
};

Tensor against_classes(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  return run_fused(FusedCrossEntropy{options.ignore_index, options.reduction, options.label_smoothing},
                   logits, target, options.weight);
}

Tensor against_probabilities(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  const Tensor smoothed =
      smoothing == 0 ? target : target * (1 - smoothing) + smoothing / static_cast<double>(logits.size(1));
  Tensor terms = sum(weighted(smoothed, loss_of_each_class(log_softmax(logits, 1), options.weight)), 1);
  if (options.reduction == Reduction::none) return terms;
  const bool averaged = options.reduction == Reduction::mean && terms.numel() > 0;
  return averaged ? mean(terms) : sum(terms);
}

// [C], [N, C] or [N, C, ...] as a matrix with a column for each class.
Tensor by_class(const Tensor& x, std::int64_t rows) {
  if (x.dim() == 1) return unsqueeze(x, 0);
  return x.dim() == 2 ? x : reshape(transpose(flatten(x, 2), 1, 2), {rows, x.size(1)});
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  const Op op("cross_entropy");
  check_floating(logits, "the logits");
  check_same_device(logits, target);
  check_probability(options.label_smoothing, "label_smoothing");
  const std::int64_t class_dim = class_dim_of(logits);
  check(logits.dim() > 0 && logits.size(class_dim) > 0,
        "expected logits [C], [N, C] or [N, C, ...] with at least one class, but got {}", logits.shape());
  check_class_weights(options.weight, logits);
  check(target.dtype() != DType::boolean, "expected an int64 or floating target, but got boolean");

  const Shape positions = without_dim(logits.shape(), class_dim);
  const bool soft = is_floating_point(target.dtype());
  if (!soft) check_classes_are_second(logits, target);
  check_shape(target, soft ? logits.shape() : positions, soft ? "target probabilities" : "a target");
  // Rows of a few classes would not fill the kernel's vectors, where the dims after them do.
  const bool suits_columns = logits.dim() > 2 && logits.size(1) < 16 && options.label_smoothing == 0;
  if (!soft && suits_columns) return plain_cross_entropy(logits, target, options);

  const std::int64_t rows = positions.numel();
  const Tensor loss = soft ? against_probabilities(by_class(logits, rows), by_class(target, rows), options)
                           : against_classes(by_class(logits, rows), reshape(target, {rows}), options);
  return options.reduction == Reduction::none ? reshape(loss, positions) : loss;
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const NllLossOptions& options) {
  const Op op("nll_loss");
  check_floating(log_probabilities, "the log-probabilities");
  check(log_probabilities.dim() > 0, "expected log-probabilities of shape [C] or [N, C, ...], but got []");
  check(target.dtype() == DType::int64, "expected an int64 target, but got {}", target.dtype());
  check_classes_are_second(log_probabilities, target);
  check_shape(target, without_dim(log_probabilities.shape(), class_dim_of(log_probabilities)), "a target");
  check_class_weights(options.weight, log_probabilities);
  return loss_of_targets(log_probabilities, target,
                         {options.weight, options.ignore_index, options.reduction});
}

}  // namespace weft
