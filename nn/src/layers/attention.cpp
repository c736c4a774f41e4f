#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>
#include <weft/nn/attention.hpp>
#include <weft/nn/init.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "nn/src/layers/arrangement.hpp"
#include "nn/src/layers/layer_support.hpp"

#include <atomic>
#include <cmath>

namespace weft::nn {

using namespace checks;
using namespace detail;

namespace {

// Negative, so that users' own slots can count up from 0.
std::int64_t new_slot() {
  static std::atomic<std::int64_t> last = 0;
  return --last;
}

Linear checked_out_proj(std::int64_t embed_dim, std::int64_t num_heads,
                        const MultiheadAttentionOptions& options) {
  const Op op("MultiheadAttention");
  check(embed_dim > 0 && num_heads > 0 && embed_dim % num_heads == 0,
        "expected embed_dim to be a positive multiple of num_heads, but got {} and {}", embed_dim, num_heads);
  check(options.kdim.value_or(1) > 0 && options.vdim.value_or(1) > 0,
        "expected a positive kdim and vdim, but got {} and {}", options.kdim.value_or(embed_dim),
        options.vdim.value_or(embed_dim));
  const std::int64_t kv_heads = options.num_kv_heads.value_or(num_heads);
  check(kv_heads > 0 && num_heads % kv_heads == 0, "expected num_kv_heads to divide the {} heads, but got {}",
        num_heads, kv_heads);
  check_probability(options.dropout, "dropout");
  if (options.rotary) check_rotary(embed_dim / num_heads, options.rotary_base);
  return {embed_dim, embed_dim, {.bias = options.bias}};
}

Tensor projection_weight(std::int64_t outputs, std::int64_t inputs) {
  Tensor weight = zero_parameter({outputs, inputs});
  if (!SkipInit::is_active()) init::xavier_uniform_(weight);
  return weight;
}

bool is_same(SequenceOperand a, SequenceOperand b) {
  if (!a.data().is_same(b.data())) return false;
  return a.layout() != nullptr && b.layout() != nullptr ? *a.layout() == *b.layout()
                                                        : a.layout() == b.layout();
}

void check_pair(SequenceOperand key, SequenceOperand value) {
  const auto tokens = [](const Tensor& x) {
    Shape shape = x.shape();
    shape.erase(shape.size() - 1);
    return shape;
  };
  check(tokens(key.data()) == tokens(value.data()),
        "expected key and value to agree in all but their width, but got {} and {}", key.data().shape(),
        value.data().shape());
  const bool are_packed = key.layout() != nullptr && value.layout() != nullptr;
  check(are_packed ? *key.layout() == *value.layout() : key.layout() == value.layout(),
        "expected key and value both dense, or both packed with the same lengths");
}

// In self-attention the queries are the keys, so one padding mask serves both.
MultiheadAttentionCallOptions for_self_attention(MultiheadAttentionCallOptions options) {
  if (!options.query_padding_mask.defined()) options.query_padding_mask = options.key_padding_mask;
  if (!options.key_padding_mask.defined()) options.key_padding_mask = options.query_padding_mask;
  return options;
}

// Tokens that still hold their padding, as [B, S, E].
Tensor as_batch(const PackedSequence& x) {
  return unflatten(x.data(), 0, {x.size(), x.layout().max_length()});
}

// Attention ignores a NaN at a padded position, but the gradient of a projection's weight would not.
PackedSequence with_zero_padding(const PackedSequence& x, const PaddingMask& mask) {
  const SequenceLayout real(mask.lengths());
  const Tensor flags = ones({real.tokens(), 1}, {.dtype = DType::boolean, .device = x.data().device()});
  return x.with_data(
      where(flatten(pad_by_mask({flags, real}, mask, {.batch_first = true}), 0, 1), x.data(), 0));
}

}  // namespace

MultiheadAttention::MultiheadAttention(StrictInt embed_dim, StrictInt num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(checked_out_proj(embed_dim, num_heads, options)),
      num_heads_(num_heads),
      head_dim_(embed_dim / num_heads),
      options_(options),
      slot_(new_slot()) {
  const Op op("MultiheadAttention");
  const std::int64_t kdim = options.kdim.value_or(embed_dim);
  const std::int64_t vdim = options.vdim.value_or(embed_dim);
  const std::int64_t kv_width = options.num_kv_heads.value_or(num_heads) * head_dim_;
  if (kdim == embed_dim && vdim == embed_dim && kv_width == embed_dim) {
    in_proj_weight = projection_weight(3 * embed_dim, embed_dim);
  } else {
    q_proj_weight = projection_weight(embed_dim, embed_dim);
    k_proj_weight = projection_weight(kv_width, kdim);
    v_proj_weight = projection_weight(kv_width, vdim);
  }
  if (options.bias) {
    in_proj_bias = zeros({embed_dim + 2 * kv_width}, {.requires_grad = true});
    init::constant_(out_proj.bias, 0);
  }
  remember_shapes(*this);
}

void MultiheadAttention::members(Members& visit) {
  visit("in_proj_weight", in_proj_weight);
  visit("q_proj_weight", q_proj_weight);
  visit("k_proj_weight", k_proj_weight);
  visit("v_proj_weight", v_proj_weight);
  visit("in_proj_bias", in_proj_bias);
  visit("out_proj", out_proj);
  visit.setting("num_heads", num_heads_);
  visit.setting("rotary", options_.rotary);
  if (options_.rotary) visit.setting("rotary_base", options_.rotary_base);
}

const Tensor& MultiheadAttention::weight_of(Part part) const {
  if (in_proj_weight.defined()) return in_proj_weight;
  if (part == Part::query) return q_proj_weight;
  return part == Part::key ? k_proj_weight : v_proj_weight;
}

void MultiheadAttention::check_inputs(const Tensor& query, SequenceOperand key, SequenceOperand value) const {
  check_projectable(query, weight_of(Part::query), "query");
  check_projectable(key.data(), weight_of(Part::key), "key");
  check_projectable(value.data(), weight_of(Part::value), "value");
  check_pair(key, value);
  const std::int64_t qkv_rows = (num_heads_ + 2 * options_.num_kv_heads.value_or(num_heads_)) * head_dim_;
  if (in_proj_weight.defined()) check_shape(in_proj_weight, {qkv_rows, query.size(-1)}, "in_proj_weight");
  if (in_proj_bias.defined()) check_shape(in_proj_bias, {qkv_rows}, "in_proj_bias");
}

// Gives [tokens, heads, head_dim].
PackedSequence MultiheadAttention::project(const PackedSequence& x, Part part) const {
  const std::int64_t heads = part == Part::query ? num_heads_ : options_.num_kv_heads.value_or(num_heads_);
  const std::int64_t heads_before = part == Part::query ? 0 : num_heads_ + (part == Part::value ? heads : 0);
  const auto share = [&](const Tensor& qkv) {
    return narrow(qkv, 0, heads_before * head_dim_, heads * head_dim_);
  };
  const Tensor rows = linear(x.data(), in_proj_weight.defined() ? share(in_proj_weight) : weight_of(part),
                             in_proj_bias.defined() ? share(in_proj_bias) : Tensor());
  return x.with_data(unflatten(rows, 1, {heads, head_dim_}));
}

PackedSequence MultiheadAttention::attend(PackedSequence query, KeysAndValues own, KVCache* cache,
                                          const AttentionOptions& how) const {
  if (options_.rotary) {
    // Keys continue after the cached ones, and queries end with the keys, as they do for causality.
    RotaryOptions at{.base = options_.rotary_base, .offsets = std::vector<std::int64_t>(query.size())};
    if (cache != nullptr) at.offsets = cache->lengths(slot_, query.size());
    own.key = rotary_positions(own.key, at);
    for (std::int64_t b = 0; b < query.size(); ++b) {
      at.offsets[b] += own.key.lengths()[b] - query.lengths()[b];
    }
    query = rotary_positions(query, at);
  }
  if (cache != nullptr) return cache->attend(slot_, query, own.key, own.value, how);
  return scaled_dot_product_attention(query, own.key, own.value, how);
}

AttentionResult<PackedSequence> MultiheadAttention::context(
    const PackedSequence& query, SequenceOperand key, SequenceOperand value,
    const MultiheadAttentionCallOptions& options) const {
  const LayerOp op("MultiheadAttention", *this);
  check_inputs(query.data(), key, value);
  const Arrangement keys(key, "key", options_.batch_first,
                         key.layout() != nullptr ? PaddingMask() : options.key_padding_mask);
  Tensor weights;
  const AttentionOptions how{.attn_mask = options.attn_mask,
                             .dropout_p = is_training().dropout_p(options_.dropout),
                             .is_causal = options.is_causal,
                             .key_padding_mask = options.key_padding_mask,
                             .enable_gqa = true,
                             .query_padding_mask = options.query_padding_mask,
                             .weights = options.need_weights ? &weights : nullptr};
  const auto keys_and_values = [&]() -> KeysAndValues {
    const PackedSequence tokens = keys.pack(key.data());
    return {project(tokens, Part::key),
            project(is_same(value, key) ? tokens : keys.pack(value.data()), Part::value)};
  };

  const auto heads = [&] {
    if (options.cache != nullptr && options.static_kv) {
      check(
          !options.is_causal && !options_.rotary,
          "expected neither causality nor rotary positions over a cached memory, as both count from the last "
          "query, which is still to come");
      MemorySource memory(keys.layout());
      memory.tensors = {key.data(), value.data()};
      memory.real_tokens = [&](const Tensor& x) { return keys.pack(x).data(); };
      return options.cache->attend_memory(slot_, project(query, Part::query), memory, keys_and_values, how);
    }
    check(keys.layout().size() == query.size(), "expected keys for {} sequences of queries, but got {}",
          query.size(), keys.layout().size());
    if (!in_proj_weight.defined() || !is_same(key, query) || !is_same(value, query)) {
      return attend(project(query, Part::query), keys_and_values(), options.cache, how);
    }
    const Tensor qkv =
        unflatten(linear(query.data(), in_proj_weight, in_proj_bias), 1, {3, num_heads_, head_dim_});
    if (options.cache == nullptr && !options_.rotary) return self_attention(query.with_data(qkv), how);
    const auto part = [&](std::int64_t index) { return query.with_data(select(qkv, 1, index)); };
    return attend(part(0), {part(1), part(2)}, options.cache, how);
  }();
  if (weights.defined() && options.average_attn_weights) weights = mean(weights, 1);
  return {query.with_data(flatten(heads.data(), 1)), weights};
}

AttentionResult<Tensor> MultiheadAttention::run(SequenceOperand query, SequenceOperand key,
                                                SequenceOperand value,
                                                const MultiheadAttentionCallOptions& options) const {
  const LayerOp op("MultiheadAttention", *this);
  check_inputs(query.data(), key, value);
  const PaddingMask& mask = options.key_padding_mask;
  const Arrangement real_keys(key, "key", options_.batch_first, mask);
  const bool counts_real_tokens =
      options.cache != nullptr || options_.rotary || options.query_padding_mask.defined();
  const Arrangement queries(query, "query", options_.batch_first, options.query_padding_mask);

  // These align the last real query with the last real key. Padding that counted as a query would shift the
  // real ones.
  const bool aligns_real_tokens = options_.rotary || (options.cache != nullptr && options.is_causal);
  const bool knows_real_queries = query.layout() != nullptr || options.query_padding_mask.defined();
  check(!aligns_real_tokens || !real_keys.has_padding() || knows_real_queries ||
            queries.layout().max_length() <= 1,
        "expected a query_padding_mask beside the key_padding_mask, as rotary positions and a causal cache "
        "count real tokens; for self-attention, pass the input only once");
  PackedSequence q = queries.pack(query.data());

  const KVCache::Rollback rollback(options.cache);
  auto [rows, weights] = [&] {
    const bool shares_mask = mask.defined() && mask.is_same(options.query_padding_mask);
    if (shares_mask && is_same(key, query) && is_same(value, query)) return context(q, q, q, options);
    if (counts_real_tokens) return context(q, key, value, options);

    // As in PyTorch, padded queries get a result. They need their positions among the keys, so all padding
    // stays.
    const Arrangement keys(key, "key", options_.batch_first);
    const bool has_padding = real_keys.has_padding();
    const auto zero_padding = [&](const PackedSequence& x) {
      return has_padding ? with_zero_padding(x, mask) : x;
    };
    const PackedSequence given = is_same(key, query) ? q : keys.pack(key.data());
    if (has_padding && query.layout() == nullptr) {
      q = q.with_data(flatten(mask.clear_unusable_queries(as_batch(q), as_batch(given)), 0, 1));
    }
    const PackedSequence k = is_same(key, query) ? q : zero_padding(given);
    return context(q, k, is_same(value, key) ? k : zero_padding(keys.pack(value.data())), options);
  }();
  if (weights.defined() && !queries.is_batched()) weights = squeeze(weights, 0);
  return {queries.unpack(out_proj(rows.data())), weights};
}

AttentionResult<Tensor> MultiheadAttention::operator()(const Tensor& x,
                                                       const MultiheadAttentionCallOptions& options) const {
  return (*this)(x, x, x, for_self_attention(options));
}

AttentionResult<PackedSequence> MultiheadAttention::operator()(
    const PackedSequence& x, const MultiheadAttentionCallOptions& options) const {
  return (*this)(x, x, x, options);
}

AttentionResult<Tensor> MultiheadAttention::operator()(const Tensor& query, SequenceOperand key,
                                                       SequenceOperand value,
                                                       const MultiheadAttentionCallOptions& options) const {
  return run(query, key, value, options);
}

AttentionResult<PackedSequence> MultiheadAttention::operator()(
    const PackedSequence& query, SequenceOperand key, SequenceOperand value,
    const MultiheadAttentionCallOptions& options) const {
  auto [output, weights] = run(query, key, value, options);
  return {query.with_data(std::move(output)), std::move(weights)};
}

}  // namespace weft::nn
