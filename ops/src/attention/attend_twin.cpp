// Attention in ordinary ops, on sequences padded to the longest.
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/matmul.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/memory/storage.hpp"
#include "ops/kernels/formulas/philox.hpp"
#include "ops/src/attention/attend.hpp"
#include "ops/src/nn/dropout.hpp"
#include "ops/src/sequence/padding.hpp"

namespace weft::detail {
namespace {

// An index like `shape`, with the longest length along `dim`, that holds each token's padded position.
Tensor positions_along(Shape shape, std::int64_t dim, const Padding& padding, Device device) {
  const Padding tight = tightly_padded(padding.layout);
  Shape line{padding.layout.size(), 1, 1, 1};
  line[dim] = shape[dim] = tight.width;
  shape[0] = padding.layout.size();
  const Tensor columns =
      index_on(device, padding.is_on_right() ? token_numbers(padding.layout) : padding.columns);
  return expand(reshape(padded_rows(columns, tight, true), line), shape);
}

// These take one dim of [B, H, L, S] from padded positions to real tokens, and back.
Tensor without_padding(const Tensor& grid, std::int64_t dim, const PaddingMask& mask) {
  if (!mask.defined()) return grid;
  const Padding& padding = mask.impl();
  if (padding.is_on_right()) return narrow(grid, dim, 0, padding.layout.max_length());
  return gather(expand(grid, {padding.layout.size(), -1, -1, -1}), dim,
                positions_along(grid.shape(), dim, padding, grid.device()));
}

Tensor with_padding(const Tensor& grid, std::int64_t dim, const PaddingMask& mask) {
  if (!mask.defined()) return grid;
  Shape shape = grid.shape();
  shape[dim] = mask.impl().width;
  // Past a sequence's end the index is 0, and so is what it adds.
  return scatter_add(filled(shape, 0, grid.dtype(), grid.device()), dim,
                     positions_along(shape, dim, mask.impl(), grid.device()), grid);
}

// [B, H, longest, width], from rows of `own` heads.
Tensor padded_heads(const Tensor& rows, const SequenceLayout& layout, std::int64_t own, std::int64_t heads) {
  const std::int64_t width = own > 0 ? rows.size(1) / own : 0;
  const Tensor shared = expand(unflatten(rows, 1, {own, 1, width}), {-1, -1, own > 0 ? heads / own : 1, -1});
  return transpose(padded_rows(flatten(shared, 1, 2), tightly_padded(layout), true), 1, 2);
}

// Boolean [B, 1, L, S]: true past a sequence's queries or keys, and at keys that causality or the window
// hide.
Tensor hidden_by_position(const AttentionPlan& plan, Device device) {
  const Shape shape = plan.score_shape();
  std::vector<std::int64_t> begins(shape[0] * shape[2]);
  std::vector<std::int64_t> ends(begins.size());
  for (std::int64_t b = 0; b < shape[0]; ++b) {
    const std::int64_t queries = plan.queries.lengths()[b];
    const std::int64_t keys = plan.keys.lengths()[b];
    const std::int64_t reach = plan.window > 0 ? plan.window : queries + keys;
    for (std::int64_t i = 0; i < queries; ++i) {
      const std::int64_t own = i + keys - queries;
      begins[b * shape[2] + i] = own - reach + 1;
      ends[b * shape[2] + i] = std::min(keys, own + (plan.is_causal ? 1 : reach));
    }
  }
  const Tensor columns = index_on(device, token_numbers(equal_lengths(1, shape[3])));
  const Shape lines{shape[0], 1, shape[2], 1};
  return logical_or(columns < reshape(index_on(device, begins), lines),
                    columns >= reshape(index_on(device, ends), lines));
}

// A hidden key may hold NaN, and 0 times NaN is NaN. So these two products let an entry that is not finite
// reach only the results that use it, and no gradient.
bool is_finite(const Tensor& x) { return std::isfinite(sum(x.detach()).item<double>()); }
Tensor finite_part(const Tensor& x) { return where(isfinite(x), x, 0); }

Tensor dot_products(const Tensor& query, const Tensor& key) {
  Tensor plain = matmul(query, transpose(key, 2, 3));
  if (is_finite(query) && is_finite(key)) return plain;
  return where(isfinite(plain), matmul(finite_part(query), transpose(finite_part(key), 2, 3)),
               plain.detach());
}

Tensor weighted_sums(const Tensor& weights, const Tensor& value) {
  Tensor plain = matmul(weights, value);
  if (is_finite(value)) return plain;
  const Tensor reached = matmul(weights.detach(), to(logical_not(isfinite(value)), value.dtype())) > 0;
  return where(reached, plain.detach(), matmul(weights, finite_part(value)));
}

}  // namespace

AttentionPlan with_one_bias(AttentionPlan plan) {
  Tensor& bias = plan.bias;
  if (bias.defined()) bias = without_padding(without_padding(bias, 2, plan.query_mask), 3, plan.key_mask);
  if (plan.key_bias.defined()) {
    const Tensor lines = reshape(padded_rows(plan.key_bias, tightly_padded(plan.keys), true),
                                 {plan.keys.size(), 1, 1, plan.keys.max_length()});
    bias = bias.defined() ? bias + lines : lines;
  }
  plan.key_bias = Tensor();
  plan.query_mask = plan.key_mask = PaddingMask();
  return plan;
}

Tensor attend_plainly(Tensor query, Tensor key, Tensor value, const AttentionPlan& plan, RandomState stream,
                      Tensor* weights) {
  if (!key.defined()) {
    const std::int64_t width = query.size(1) / 3;
    key = narrow(query, 1, width, width);
    value = narrow(query, 1, 2 * width, width);
    query = narrow(query, 1, 0, width);
  }
  if (plan.key_rows != nullptr) {
    key = rows_at(key, *plan.key_rows);
    value = rows_at(value, *plan.key_rows);
  }
  query = padded_heads(query, plan.queries, plan.heads, plan.heads);
  key = padded_heads(key, plan.keys, plan.key_heads, plan.heads);
  value = padded_heads(value, plan.keys, plan.key_heads, plan.heads);

  Tensor scores = dot_products(query, key) * plan.scale_for(query.size(3));
  Tensor hidden = hidden_by_position(plan, query.device());
  if (const Tensor bias = with_one_bias(plan).bias; bias.defined()) {
    scores = scores + bias;
    hidden = logical_or(hidden, bias == -INFINITY);
  }
  scores = masked_fill(scores, hidden, -INFINITY);
  const Tensor unseen = scores == -INFINITY;
  const Tensor sees_nothing = all(unseen, 3, {.keepdim = true});
  Tensor shares = masked_fill(softmax(masked_fill(scores, sees_nothing, 0), 3), unseen, 0);

  if (plan.dropout > 0) {
    const Tensor keep = draw_keep_mask(shares, plan.dropout, stream);
    shares = where(keep, shares * philox::keep_scale(plan.dropout), 0);
  }
  if (weights != nullptr) *weights = with_padding(with_padding(shares, 2, plan.query_mask), 3, plan.key_mask);
  const Tensor context = transpose(weighted_sums(shares, value), 1, 2);
  return flatten(packed_rows(context, tightly_padded(plan.queries), true), 1, 2);
}

}  // namespace weft::detail
