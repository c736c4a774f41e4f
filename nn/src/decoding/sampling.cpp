#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/nn/sampling.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"

#include <cmath>
#include <limits>

namespace weft::nn {

using namespace detail;

namespace {

// [..., 1]
ValuesAndIndices checked_best(const Tensor& logits) {
  check_floating(logits, "logits");
  check(logits.dim() > 0 && logits.size(-1) > 0, "expected logits [..., V] with V at least 1, but got {}",
        logits.shape());
  ValuesAndIndices best = max(logits, -1, {.keepdim = true});
  check_all(isfinite(best.values),
            "expected a finite largest logit in every row, but got NaN, +inf or only -inf");
  return best;
}

// The largest of the logits plus Gumbel noise is a draw from their softmax.
Tensor draw_from_softmax(const Tensor& logits, const Tensor& largest, double temperature) {
  const Tensor scores = (to(logits, DType::float64) - largest) / temperature;
  const Tensor uniform = maximum(rand_like(scores), std::numeric_limits<double>::min());
  return argmax(scores - log(-log(uniform)), -1, {.keepdim = true});
}

// The fewest likeliest tokens whose probabilities add up to top_p, with logits of -inf for any after them.
ValuesAndIndices nucleus(const Tensor& logits, const Tensor& largest, const SampleOptions& options) {
  const std::int64_t all_tokens = logits.size(-1);
  const Tensor probabilities = softmax((to(logits, DType::float64) - largest) / options.temperature, -1);
  // A few tokens usually hold enough, and sorting them all would cost as much as a small model's step.
  for (std::int64_t count = 64;; count *= 16) {
    const auto [values, tokens] = topk(logits, std::min(count, all_tokens));
    const Tensor own = gather(probabilities, -1, tokens);
    if (count < all_tokens && any(sum(own, -1) < options.top_p).item<bool>()) continue;
    const Tensor before = cumsum(own, -1) - own;
    return {where(logical_or(before < options.top_p, before == 0), values, -INFINITY), tokens};
  }
}

}  // namespace

Tensor greedy(const Tensor& logits) {
  const Op op("greedy");
  const NoGrad no_grad;
  return squeeze(checked_best(logits).indices, -1);
}

Tensor sample(const Tensor& logits, const SampleOptions& options) {
  const Op op("sample");
  check_non_negative(options.temperature, "temperature");
  check(options.top_k.value_or(1) > 0, "expected a positive top_k, but got {}", options.top_k.value_or(1));
  check_probability(options.top_p, "top_p");
  if (options.temperature == 0) return greedy(logits);

  const NoGrad no_grad;
  const Tensor largest = checked_best(logits).values;
  ValuesAndIndices kept{.values = logits, .indices = {}};
  const auto token_at = [&](const Tensor& places) {
    return kept.indices.defined() ? gather(kept.indices, -1, places) : places;
  };
  if (options.top_k && *options.top_k < logits.size(-1)) kept = topk(logits, *options.top_k);
  if (options.top_p < 1) {
    const auto [values, places] = nucleus(kept.values, largest, options);
    kept = {values, token_at(places)};
  }
  return squeeze(token_at(draw_from_softmax(kept.values, largest, options.temperature)), -1);
}

}  // namespace weft::nn
