#include <weft/attention.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/node.hpp"
#include "ops/src/attention/attend.hpp"
#include "ops/src/sequence/padding.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft {

using namespace detail;

namespace {

void check_types(const Tensor& query, const Tensor& key, const Tensor& value) {
  check_floating(query, "query");
  check_like(key, query, "key");
  check_like(value, query, "value");
}

void check_packed_shapes(const Tensor& query, const Tensor& key, const Tensor& value) {
  check_types(query, key, value);
  const std::int64_t rank = query.dim();
  check(
      (rank == 2 || rank == 3) && key.dim() == rank && value.dim() == rank &&
          key.size(-1) == query.size(-1) && (rank == 2 || value.size(1) == key.size(1)),
      "expected packed query and key [tokens, H, E] and value [tokens, H, V], with or without H, but got {}, "
      "{} and {}",
      query.shape(), key.shape(), value.shape());
}

void check_heads(std::int64_t heads, std::int64_t key_heads, bool enable_gqa) {
  check(key_heads == heads || enable_gqa,
        "expected key and value with the query's {} heads, or enable_gqa, but got {}", heads, key_heads);
  check(key_heads == heads || (0 < key_heads && key_heads < heads && heads % key_heads == 0),
        "expected key and value with a divisor of the query's {} heads, but got {}", heads, key_heads);
}

Tensor converted_like(const Tensor& mask, const Tensor& like) {
  check_same_device(like, mask);
  return to(mask, like.dtype());
}

// The mask in four dims.
Tensor checked_bias(const AttentionMask& mask, const Shape& full) {
  Shape shape = mask.bias().shape();
  while (shape.size() < 4) shape.insert(shape.size() - 2, 1);
  const bool fits = (shape[0] == 1 || shape[0] == full[0]) && (shape[1] == 1 || shape[1] == full[1]) &&
                    shape[2] == full[2] && shape[3] == full[3];
  check(fits, "expected {} of shape {}, {} or {}, but got {}", mask.name(), Shape{full[2], full[3]},
        Shape{full[0], full[2], full[3]}, full, mask.bias().shape());
  return reshape(mask.bias(), shape);
}

// Keys that were packed by the mask have lost their padding. In the others, it is hidden by a bias.
void add_key_padding(AttentionPlan& plan, const PaddingMask& mask, const Tensor& like) {
  const Padding& padding = mask.impl();
  const std::int64_t count = padding.layout.size();
  const bool is_packed = plan.keys == padding.layout;
  check(
      is_packed || plan.keys == equal_lengths(count, padding.width),
      "expected the key_padding_mask that the keys were packed by, or none, as they have no padding; but got "
      "one of other lengths");
  if (is_packed) plan.key_mask = mask;
  if (padding.bias.defined()) {
    const Tensor bias = reshape(converted_like(padding.bias, like), {count, padding.width});
    plan.key_bias = is_packed ? packed_rows(bias, padding, true) : clone(flatten(bias));
  } else if (!is_packed) {
    const Tensor real = filled({padding.layout.tokens()}, 0, like.dtype(), like.device());
    plan.key_bias = flatten(padded_rows(real, padding, true, -INFINITY));
  }
}

// Completes a plan, which has its sequences and heads, by the options, and carries it out on rows.
Tensor attend_by(const AttentionOptions& options, AttentionPlan plan, const Tensor& query,
                 const Tensor& key = {}, const Tensor& value = {}) {
  check(plan.keys.size() == plan.queries.size(), "expected keys for {} sequences of queries, but got {}",
        plan.queries.size(), plan.keys.size());
  check_probability(options.dropout_p, "dropout_p");
  check(std::isfinite(options.scale.value_or(1)), "expected a finite scale, but got {}",
        options.scale.value_or(1));
  check(options.window.value_or(1) > 0, "expected a positive window, but got {}", options.window.value_or(1));
  plan.is_causal = options.is_causal;
  plan.dropout = options.dropout_p;
  plan.scale = options.scale;
  Shape positions = plan.score_shape();
  if (options.window && *options.window < std::max(positions[2], positions[3])) plan.window = *options.window;

  plan.query_mask = options.query_padding_mask;
  check(!plan.query_mask.defined() || plan.query_mask.impl().layout == plan.queries,
        "expected the query_padding_mask that the queries were packed by, or none, as they have no padding; "
        "but got one of other lengths");
  if (options.key_padding_mask.defined()) add_key_padding(plan, options.key_padding_mask, query);
  if (plan.query_mask.defined()) positions[2] = plan.query_mask.impl().width;
  if (plan.key_mask.defined()) positions[3] = plan.key_mask.impl().width;
  if (options.attn_mask.defined()) {
    plan.bias = converted_like(checked_bias(options.attn_mask, positions), query);
  }

  const bool indexes_in_a_graph =
      plan.key_rows != nullptr && is_tracked({query, key, value, plan.bias, plan.key_bias});
  if (options.weights != nullptr || indexes_in_a_graph) {
    return attend_plainly(query, key, value, plan, plan.draw_stream(), options.weights);
  }
  return attend(query, key, value, plan);
}

PackedSequence attend_packed(const PackedSequence& query, const Tensor& key, const Tensor& value,
                             const SequenceLayout& key_layout, const std::vector<std::int64_t>* key_rows,
                             const AttentionOptions& options) {
  const Tensor& q = query.data();
  const AttentionPlan plan{.queries = query.layout(),
                           .keys = key_layout,
                           .heads = q.dim() == 3 ? q.size(1) : 1,
                           .key_heads = q.dim() == 3 ? key.size(1) : 1,
                           .key_rows = key_rows};
  check_heads(plan.heads, plan.key_heads, options.enable_gqa);
  const Tensor context = attend_by(options, plan, flatten(q, 1), flatten(key, 1), flatten(value, 1));
  return query.with_data(reshape(context, with_size(q.shape(), -1, value.size(-1))));
}

// The dims before the last two of dense input: any that make up the batch, then the heads.
class LeadingDims {
 public:
  LeadingDims(const Tensor& query, const Tensor& key, const Tensor& value, bool enable_gqa) {
    const Shape of_query = without_last_two(query.shape());
    Shape of_keys = broadcast_shapes(without_last_two(key.shape()), without_last_two(value.shape()));
    const std::int64_t own_heads = of_keys.empty() ? 1 : of_keys.back();
    const bool is_grouped = enable_gqa && !of_query.empty() && own_heads > 1 && own_heads != of_query.back();
    if (is_grouped) {
      check_heads(of_query.back(), own_heads, true);
      of_keys.back() = 1;
    }
    dims_ = broadcast_shapes(of_query, of_keys);
    // A single dim is the batch, unless it can only be heads.
    has_heads_ = dims_.size() > 1 || is_grouped;
    if (has_heads_) heads = dims_.back();
    for (std::int64_t dim = 0; dim < dims_.size() - (has_heads_ ? 1 : 0); ++dim) {
      batch *= dims_[dim];
    }
    if (has_heads_) key_heads = std::min(heads, own_heads);
  }

  // Makes a sequence of each key head, so that keys which lie head after head are not copied.
  void move_key_heads_into_batch() {
    moved_ = std::exchange(key_heads, 1);
    batch *= moved_;
    heads /= moved_;
  }

  // From [..., L, E] to [B, L, count * E].
  Tensor join_heads(const Tensor& x, std::int64_t count) const {
    Shape shape = followed_by(x.size(-2), x.size(-1));
    if (has_heads_) shape[dims_.size() - 1] = moved_ * count;
    return flatten(transpose(reshape(expand(x, shape), {batch, count, x.size(-2), x.size(-1)}), 1, 2), 2, 3);
  }

  // From [B * L, H * V] to contiguous [..., L, V].
  Tensor split_heads(const Tensor& rows, std::int64_t length, std::int64_t width) const {
    const Tensor by_head = transpose(reshape(rows, {batch, length, heads, width}), 1, 2);
    return reshape(contiguous(by_head), followed_by(length, width));
  }

  Shape followed_by(std::int64_t length, std::int64_t width) const {
    return detail::followed_by(dims_, {length, width});
  }

  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t key_heads = 1;

 private:
  Shape dims_;
  bool has_heads_ = false;
  std::int64_t moved_ = 1;  // the key heads that count as sequences
};

// Whether the keys lie head after head, and no mask goes by sequence or by head.
bool lies_by_head(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  const Tensor& bias = options.attn_mask.bias();
  if (options.query_padding_mask.defined() || options.key_padding_mask.defined()) return false;
  if (bias.defined() && bias.shape() != Shape{query.size(-2), key.size(-2)}) return false;
  return key.is_contiguous() && key.numel() > 0;  // an empty one may have more heads than a batch can hold
}

// [B, L, E] as sequences, without the padding if a mask is given.
PackedSequence packed_by(const PaddingMask& mask, const Tensor& x) {
  if (mask.defined()) return pack_padded_sequence(x, mask, {.batch_first = true});
  return {flatten(x, 0, 1), equal_lengths(x.size(0), x.size(1))};
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Op op("scaled_dot_product_attention");
  check_types(query, key, value);
  check(std::min({query.dim(), key.dim(), value.dim()}) >= 2 && key.size(-1) == query.size(-1) &&
            value.size(-2) == key.size(-2),
        "expected query [..., L, E], key [..., S, E] and value [..., S, V], but got {}, {} and {}",
        query.shape(), key.shape(), value.shape());
  LeadingDims leading(query, key, value, options.enable_gqa);
  if (leading.key_heads > 1 && lies_by_head(query, key, options)) leading.move_key_heads_into_batch();
  Tensor q = leading.join_heads(query, leading.heads);
  const Tensor k = leading.join_heads(key, leading.key_heads);
  const Tensor v = leading.join_heads(value, leading.key_heads);

  const PaddingMask& query_mask = options.query_padding_mask;
  const PaddingMask& key_mask = options.key_padding_mask;
  query_mask.check_fits(leading.batch, q.size(1), "query_padding_mask of query");
  key_mask.check_fits(leading.batch, k.size(1), "key_padding_mask of key");
  if (!query_mask.defined()) q = key_mask.clear_unusable_queries(q, k);

  // Padded queries that get a result need their positions among the keys, so the keys keep their padding too.
  const PaddingMask dropped = query_mask.defined() ? key_mask : PaddingMask();
  const PackedSequence queries = packed_by(query_mask, q);
  const PackedSequence keys = packed_by(dropped, k);
  const AttentionPlan plan{.queries = queries.layout(),
                           .keys = keys.layout(),
                           .heads = leading.heads,
                           .key_heads = leading.key_heads};
  Tensor context = attend_by(options, plan, queries.data(), keys.data(), packed_by(dropped, v).data());
  if (query_mask.defined()) context = padded_rows(context, query_mask.impl(), true);
  if (options.weights != nullptr) {
    *options.weights = reshape(*options.weights, leading.followed_by(q.size(1), k.size(1)));
  }
  return leading.split_heads(context, q.size(1), value.size(-1));
}

PackedSequence scaled_dot_product_attention(const PackedSequence& query, const PackedSequence& key,
                                            const PackedSequence& value, const AttentionOptions& options) {
  const Op op("scaled_dot_product_attention");
  check_packed_shapes(query.data(), key.data(), value.data());
  check(value.layout() == key.layout(), "expected value with the key's lengths, but got others");
  return attend_packed(query, key.data(), value.data(), key.layout(), nullptr, options);
}

PackedSequence self_attention(const PackedSequence& qkv, const AttentionOptions& options) {
  const Op op("self_attention");
  const Tensor& fused_qkv = qkv.data();
  check_floating(fused_qkv, "qkv");
  check(fused_qkv.dim() == 4 && fused_qkv.size(1) == 3, "expected qkv of shape [tokens, 3, H, E], but got {}",
        fused_qkv.shape());
  const AttentionPlan plan{.queries = qkv.layout(), .keys = qkv.layout(), .heads = fused_qkv.size(2)};
  return qkv.with_data(
      unflatten(attend_by(options, plan, flatten(fused_qkv, 1)), 1, {fused_qkv.size(2), fused_qkv.size(3)}));
}

PackedSequence indexed_attention(const PackedSequence& query, const Tensor& key_table,
                                 const Tensor& value_table, const std::vector<std::int64_t>& key_rows,
                                 const SequenceLayout& key_layout, const AttentionOptions& options) {
  const Op op("indexed_attention");
  check_packed_shapes(query.data(), key_table, value_table);
  check(std::ssize(key_rows) == key_layout.tokens(),
        "expected {} key_rows, the sum of the lengths, but got {}", key_layout.tokens(), key_rows.size());
  const std::int64_t size = std::min(key_table.size(0), value_table.size(0));
  for (const std::int64_t row : key_rows) {
    check(row >= 0 && row < size, "expected key_rows within tables of {} rows, but got {}", size, row);
  }
  return attend_packed(query, key_table, value_table, key_layout, &key_rows, options);
}

}  // namespace weft
