#include <weft/elementwise.hpp>
#include <weft/masks.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/sequence/padding.hpp"

#include <cmath>

namespace weft {

using namespace detail;

namespace {

bool holds_everywhere(const Tensor& condition) { return all(condition).item<bool>(); }

bool is_zeros_and_ones(const Tensor& x) { return holds_everywhere(logical_or(x == 0, x == 1)); }

// The one validator of a mask that PyTorch would take: true hides, and a float is added to the scores.
void check_mask(const Tensor& mask, const char* argument) {
  check(mask.dtype() != DType::int64,
        "only bool and floating types of {} are supported, but got int64; where 1 is a real token, use "
        "from_visible",
        argument);
  if (mask.dtype() == DType::boolean) return;
  check_all(mask.detach() < INFINITY, "expected {} to hold finite numbers or -inf, but got NaN or +inf",
            argument);
}

Tensor hidden_of(const Tensor& visible) {
  check(visible.dtype() == DType::boolean || is_zeros_and_ones(visible.detach()),
        "expected booleans, or only 0s and 1s, but got other numbers");
  return visible.detach() == 0;
}

}  // namespace

PaddingMask::PaddingMask(const Tensor& mask) {
  const Op op("PaddingMask");
  check_mask(mask, "key_padding_mask");
  check(mask.dtype() == DType::boolean || !is_zeros_and_ones(mask) || holds_everywhere(mask == 0),
        "expected a floating key_padding_mask to be added to the scores, but got only 0s and 1s, which would "
        "hide nothing; where 1 is a real token, use from_visible");
  check(mask.dim() == 1 || mask.dim() == 2, "expected key_padding_mask of shape [B, S] or [S], but got {}",
        mask.shape());
  const bool is_boolean = mask.dtype() == DType::boolean;
  const std::int64_t width = mask.size(-1);
  const std::int64_t count = mask.dim() == 2 ? mask.size(0) : 1;
  check_sequence_count(count);
  const std::vector<double> values = mask.to_vector<double>();

  std::vector<std::int64_t> lengths(count);
  std::vector<std::int64_t> columns;
  bool is_on_right = true;
  bool shifts_scores = mask.requires_grad();
  for (std::int64_t b = 0; b < count; ++b) {
    for (std::int64_t column = 0; column < width; ++column) {
      const double value = values[b * width + column];
      if (is_boolean ? value != 0 : std::isinf(value)) continue;
      is_on_right = is_on_right && column == lengths[b];
      shifts_scores = shifts_scores || value != 0;
      columns.push_back(column);
      ++lengths[b];
    }
  }
  if (is_on_right) columns = {};
  padding_ = std::make_shared<const Padding>(Padding{.layout = SequenceLayout(std::move(lengths)),
                                                     .width = width,
                                                     .columns = std::move(columns),
                                                     .is_batched = mask.dim() == 2,
                                                     .bias = shifts_scores ? mask : Tensor()});
}

PaddingMask PaddingMask::from_visible(const Tensor& visible) {
  const Op op("PaddingMask::from_visible");
  return PaddingMask(hidden_of(visible));
}

PaddingMask PaddingMask::from_lengths(const std::vector<std::int64_t>& lengths, StrictInt total_length) {
  const Op op("PaddingMask::from_lengths");
  check(total_length >= 0, "expected a total_length of at least 0, but got {}", total_length);
  PaddingMask mask;
  mask.padding_ = std::make_shared<const Padding>(padded_on_right(lengths, total_length));
  return mask;
}

const std::vector<std::int64_t>& PaddingMask::lengths() const& { return impl().layout.lengths(); }

bool PaddingMask::is_on_right() const { return !defined() || padding_->is_on_right(); }

Tensor PaddingMask::bias() const { return defined() ? padding_->bias : Tensor(); }

void PaddingMask::check_fits(std::int64_t count, std::int64_t total_length, const char* argument) const {
  if (!defined()) return;
  const Padding& own = *padding_;
  check(own.layout.size() == count && own.width == total_length,
        "expected the {} to have shape {}, but got {}", argument, Shape{count, total_length},
        own.is_batched ? Shape{own.layout.size(), own.width} : Shape{own.width});
}

Tensor PaddingMask::clear_unusable_queries(const Tensor& query, const Tensor& key) const {
  if (!defined()) return query;
  const Op op("PaddingMask::clear_unusable_queries");
  check(query.dim() == 3 && key.dim() == 3, "expected query [B, L, E] and key [B, S, E], but got {} and {}",
        query.shape(), key.shape());
  check_fits(key.size(0), key.size(1), "key_padding_mask of key");
  const std::int64_t tokens = padding_->layout.tokens();
  if (query.size(0) != key.size(0) || query.size(1) != key.size(1) || tokens == key.size(0) * key.size(1)) {
    return query;
  }

  const double limit = query.dtype() == DType::float32 ? 1e34 : 1e304;
  const auto is_usable = [limit](const Tensor& x) {
    return sum(abs(x.detach()), 2, {.keepdim = true}) <= limit;
  };
  const Tensor is_real =
      padded_rows(filled({tokens, 1}, true, DType::boolean, query.device()), *padding_, true);
  const Tensor stays = logical_or(is_real, is_usable(query));
  return where(key.is_same(query) ? stays : logical_or(stays, is_usable(key)), query, 0);
}

const Padding& PaddingMask::impl() const {
  check(defined(), "expected a padding mask, but got an undefined one");
  return *padding_;
}

AttentionMask::AttentionMask(Tensor bias) : bias_(std::move(bias)) {
  check(bias_.dim() >= 2 && bias_.dim() <= 4,
        "expected attn_mask of shape [L, S], [B, L, S] or [B, H, L, S], but got {}", bias_.shape());
}

AttentionMask AttentionMask::from_hidden(const Tensor& hidden) {
  const Op op("AttentionMask::from_hidden");
  check_mask(hidden, "attn_mask");
  check(hidden.dtype() == DType::boolean, "expected a boolean attn_mask, but got {}; use from_bias",
        hidden.dtype());
  return AttentionMask(where(hidden, -INFINITY, 0.0));
}

AttentionMask AttentionMask::from_visible(const Tensor& visible) {
  const Op op("AttentionMask::from_visible");
  return from_hidden(hidden_of(visible));
}

AttentionMask AttentionMask::from_bias(const Tensor& bias) {
  const Op op("AttentionMask::from_bias");
  check_mask(bias, "attn_mask");
  check(bias.dtype() != DType::boolean,
        "expected a floating attn_mask, but got booleans; use from_hidden or from_visible");
  return AttentionMask(bias);
}

AttentionMask AttentionMask::named(std::string name) const {
  AttentionMask same = *this;
  same.name_ = std::move(name);
  return same;
}

PackedSequence pack_padded_sequence(const Tensor& padded, const PaddingMask& mask,
                                    const PackOptions& options) {
  const Op op("pack_padded_sequence");
  check(padded.dim() >= 2, "expected a padded batch with a time and a batch dim, but got shape {}",
        padded.shape());
  const std::int64_t time_dim = options.batch_first ? 1 : 0;
  mask.check_fits(padded.size(1 - time_dim), padded.size(time_dim), "key_padding_mask of the batch");
  return {packed_rows(padded, mask.impl(), options.batch_first), mask.impl().layout};
}

Tensor pad_by_mask(const PackedSequence& packed, const PaddingMask& mask, const PackOptions& options) {
  const Op op("pad_by_mask");
  check(packed.layout() == mask.impl().layout, "expected sequences with the mask's lengths, but got others");
  return padded_rows(packed.data(), mask.impl(), options.batch_first);
}

}  // namespace weft
