#include "ops/src/attention/attend.hpp"

#include "engine/src/graph/primitives.hpp"
#include "ops/kernels/attention.hpp"
#include "ops/src/sequence/padding.hpp"
#include "ops/src/twin.hpp"

namespace weft::detail {
namespace {

// Queries, keys and values, or their gradients. Without keys, the first is the fused QKV projection.
using QueryKeyValue = std::array<Tensor, 3>;

// The kernels take rows that lie apart, so a slice of a wider projection needs no copy.
QueryKeyValue with_contiguous_rows(QueryKeyValue in) {
  for (Tensor& x : in) {
    if (x.defined() && (x.stride(1) != 1 || x.stride(0) < x.size(1))) x = unrecorded_copy(x, x.dtype());
  }
  return in;
}

std::int64_t row_width(const QueryKeyValue& in, std::size_t part) {
  return in[1].defined() ? in[part].size(1) : in[0].size(1) / 3;
}

// Of a key or a value.
std::int64_t head_width(const QueryKeyValue& in, std::size_t part, const AttentionPlan& plan) {
  return plan.key_heads > 0 ? row_width(in, part) / plan.key_heads : 0;
}

HeadRows head_rows(const QueryKeyValue& in, std::size_t part) {
  if (in[1].defined()) return {data_of(in[part]), in[part].stride(0)};
  const std::int64_t skipped = static_cast<std::int64_t>(part) * row_width(in, part);
  return {static_cast<std::byte*>(data_of(in[0])) + skipped * element_size(in[0].dtype()), in[0].stride(0)};
}

std::span<const std::int64_t> positions_in_bias(const AttentionPlan& plan, const PaddingMask& mask) {
  if (!plan.bias.defined() || !mask.defined()) return {};
  return mask.impl().columns;
}

// The kernels' description of a call, and the tensors that it points into.
class KernelArguments {
 public:
  KernelArguments(const QueryKeyValue& inputs, const AttentionPlan& plan, RandomState stream,
                  const Tensor& context, const Tensor& statistics)
      : in_(with_contiguous_rows(inputs)),
        bias_(plan.bias.defined() ? expanded_bias(plan) : Tensor()),
        key_bias_(compact(plan.key_bias)),
        problem_{.dtype = context.dtype(),
                 .heads = plan.heads,
                 .key_heads = plan.key_heads,
                 .key_width = head_width(in_, 1, plan),
                 .value_width = head_width(in_, 2, plan),
                 .query_offsets = plan.queries.offsets(),
                 .key_starts = std::span(plan.keys.offsets()).first(plan.keys.size()),
                 .key_lengths = plan.keys.lengths(),
                 .max_queries = plan.queries.max_length(),
                 .max_keys = plan.keys.max_length(),
                 .query = head_rows(in_, 0),
                 .key = head_rows(in_, 1),
                 .value = head_rows(in_, 2),
                 .scale = plan.scale_for(head_width(in_, 1, plan)),
                 .causal = plan.is_causal,
                 .window = plan.window,
                 .bias = bias_.defined() ? &view_of(bias_) : nullptr,
                 .bias_rows = positions_in_bias(plan, plan.query_mask),
                 .bias_columns = positions_in_bias(plan, plan.key_mask),
                 .key_bias = data_of(key_bias_),
                 .dropout = plan.dropout,
                 .stream = stream,
                 .context = data_of(context),
                 .statistics = data_of(statistics)} {
    if (plan.key_rows != nullptr) problem_.key_rows = *plan.key_rows;
  }

  const Attention& problem() const { return problem_; }

 private:
  static Tensor expanded_bias(const AttentionPlan& plan) {
    const Shape scores = plan.score_shape();
    return expanded(plan.bias.detach(),
                    {scores[0], scores[1], std::max(scores[2], plan.bias.size(2)), plan.bias.size(3)});
  }

  QueryKeyValue in_;
  Tensor bias_;
  Tensor key_bias_;
  Attention problem_;
};

struct FusedAttention {
  AttentionPlan plan;
  RandomState stream = plan.draw_stream();
  Tensor statistics{};
  Saved result{};
  Saved key_bias{};

  // The plan's own tensors may have been changed since the forward pass.
  AttentionPlan plan_with(const Tensor& bias) const {
    AttentionPlan current = plan;
    current.bias = bias;
    if (key_bias->defined()) current.key_bias = *key_bias;
    return current;
  }

  Tensor twin(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias) const {
    return attend_plainly(query, key, value, plan_with(bias), stream);
  }

  Tensor forward(FusedKernels& kernels, const Tensor& query, const Tensor& key, const Tensor& value,
                 const Tensor& /*bias*/) {
    const QueryKeyValue in{query, key, value};
    Tensor context = allocate_like(query, {query.size(0), plan.heads * head_width(in, 2, plan)});
    statistics = allocate_like(query, {query.size(0), plan.heads, 2});
    if (!kernels.attention(KernelArguments(in, plan, stream, context, statistics).problem())) return {};
    if (is_tracked({query, key, value, plan.bias})) result = Saved(context.detach());
    return context;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& query, const Saved& key,
                const Saved& value, const Saved& saved_bias) const {
    const QueryKeyValue in{*query, *key, *value};
    const Tensor& bias = *saved_bias;
    QueryKeyValue grads;
    for (std::size_t i = 0; i < 3; ++i) grads[i] = in[i].defined() ? allocate_like(in[i]) : Tensor();
    Tensor grad_bias = back.needs(3) ? filled(plan.score_shape(), 0, bias.dtype(), bias.device()) : Tensor();
    const Tensor grad_context = compact(back.grad());
    const AttentionPlan saved_plan = plan_with(bias);
    kernels.attention_backward(KernelArguments(in, saved_plan, stream, *result, statistics).problem(),
                               {.context = data_of(grad_context),
                                .query = head_rows(grads, 0),
                                .key = head_rows(grads, 1),
                                .value = head_rows(grads, 2),
                                .bias = data_of(grad_bias)});
    for (std::size_t i = 0; i < 3; ++i) back.give(i, std::move(grads[i]));
    back.give(3, std::move(grad_bias));
  }
};

}  // namespace

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionPlan& plan) {
  const Op op("attention");
  // A bias that is trained has a gradient for each sequence anyway, so it may as well be laid out for each.
  const AttentionPlan full = is_tracked({plan.bias, plan.key_bias}) ? with_one_bias(plan) : plan;
  return run_fused(FusedAttention{.plan = full, .key_bias = Saved(full.key_bias)}, query, key, value,
                   full.bias);
}

}  // namespace weft::detail
