#include <weft/autograd.hpp>
#include <weft/checks.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/nn/sampling.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace weft::nn {

using namespace checks;

namespace {

void check_has_tokens(const Tensor& logits) {
  check_floating(logits, "logits");
  check(logits.dim() > 0 && logits.size(-1) > 0, "expected logits [..., V] with V at least 1, but got {}",
        logits.shape());
}

void check_largest(const Tensor& largest) {
  check_all(isfinite(largest),
            "expected a finite largest logit in every row, but got NaN, +inf or only -inf");
}

// The probabilities, up to a factor that makes the largest 1.
Tensor odds_of(const Tensor& logits, const Tensor& largest, double temperature) {
  if (logits.dtype() == DType::float32) temperature = std::clamp<double>(temperature, FLT_MIN, 1 / FLT_MIN);
  return exp((logits - largest) / temperature);
}

// [..., 1]: the first place where the cumulative sum passes a random share of the total.
Tensor draw_by_cumulative_sum(const Tensor& odds) {
  // A sum that is taken in parallel may rise by a rounding error where the odds are 0.
  const Tensor edges = where(odds > 0, cumsum(to(odds, DType::float64), -1), -1);
  const Tensor total = amax(edges, -1, {.keepdim = true});
  return argmax(edges >= rand_like(total) * total, -1, {.keepdim = true});
}

// A cumulative sum adds one number at a time. So among many tokens, a block of them is drawn first.
Tensor draw_token(const Tensor& odds) {
  constexpr std::int64_t block = 256;
  if (odds.size(-1) <= 4 * block) return draw_by_cumulative_sum(odds);
  const std::int64_t count = (odds.size(-1) + block - 1) / block;
  const Tensor padded = pad(odds, {0, count * block - odds.size(-1)});
  const Tensor first = draw_by_cumulative_sum(sum(unflatten(padded, -1, {count, block}), -1)) * block;
  return first + draw_by_cumulative_sum(gather(padded, -1, first + arange(block, {.device = odds.device()})));
}

// The fewest likeliest tokens whose probabilities add up to top_p, with odds of 0 for any after them.
ValuesAndIndices nucleus(const Tensor& logits, const Tensor& odds, double top_p) {
  // A sum that falls short of top_p only by the rounding of the logits has reached it.
  const double rounding = 8 * (logits.dtype() == DType::float32 ? FLT_EPSILON : DBL_EPSILON);
  const Tensor exact_odds = to(odds, DType::float64);
  const Tensor enough = sum(exact_odds, -1, {.keepdim = true}) * (top_p * (1 - rounding));
  // A few tokens usually hold enough, and sorting them all would cost as much as a small model's step.
  for (std::int64_t count = 64;; count *= 16) {
    const Tensor tokens = topk(logits, std::min(count, logits.size(-1))).indices;
    const Tensor own = gather(exact_odds, -1, tokens);
    if (count < logits.size(-1) && any(sum(own, -1, {.keepdim = true}) < enough).item<bool>()) continue;
    const Tensor before = cumsum(own, -1) - own;
    return {where(logical_or(before < enough, before == 0), own, 0), tokens};
  }
}

}  // namespace

Tensor greedy(const Tensor& logits) {
  const Op op("greedy");
  const NoGrad no_grad;
  check_has_tokens(logits);
  const auto [largest, tokens] = max(logits, -1);
  check_largest(largest);
  return tokens;
}

Tensor sample(const Tensor& logits, const SampleOptions& options) {
  const Op op("sample");
  check_non_negative(options.temperature, "temperature");
  check(options.top_k.value_or(1) > 0, "expected a positive top_k, but got {}", options.top_k.value_or(1));
  check_probability(options.top_p, "top_p");
  if (options.temperature == 0) return greedy(logits);

  const NoGrad no_grad;
  check_has_tokens(logits);
  const Tensor largest = amax(logits, -1, {.keepdim = true});
  check_largest(largest);
  ValuesAndIndices kept{.values = logits, .indices = {}};
  const auto token_at = [&](const Tensor& places) {
    return squeeze(kept.indices.defined() ? gather(kept.indices, -1, places) : places, -1);
  };
  if (options.top_k && *options.top_k < logits.size(-1)) kept = topk(logits, *options.top_k);
  const Tensor odds = odds_of(kept.values, largest, options.temperature);
  if (options.top_p == 1) return token_at(draw_token(odds));
  const auto [likeliest, places] = nucleus(kept.values, odds, options.top_p);
  return token_at(gather(places, -1, draw_token(likeliest)));
}

}  // namespace weft::nn
