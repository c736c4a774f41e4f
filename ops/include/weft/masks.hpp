// Masks are types of their own: each is checked once, when it is made, and says what its values mean.
// B sequences, H heads, L queries and S keys.
#pragma once

#include <weft/packed_sequence.hpp>

#include <string>

namespace weft {

namespace detail {
struct Padding;
}

/// Which positions of a padded batch hold no token: [B, S] whatever `batch_first` says, or [S] for one
/// sequence. Padding may be on the right, on the left or in between.
class PaddingMask {
 public:
  /// No mask.
  PaddingMask() = default;

  /// Boolean: true is padding. Floating: added to the scores, and -inf is padding.
  explicit PaddingMask(const Tensor& mask);

  /// True or 1 is a real token, as tokenizers give it.
  static PaddingMask from_visible(const Tensor& visible);

  /// Sequences padded on the right to `total_length`.
  static PaddingMask from_lengths(const std::vector<std::int64_t>& lengths, StrictInt total_length);

  /// False for no mask.
  bool defined() const { return padding_ != nullptr; }

  /// Whether one is a copy of the other.
  bool is_same(const PaddingMask& other) const { return padding_ == other.padding_; }

  /// The number of real tokens in each sequence.
  const std::vector<std::int64_t>& lengths() const&;
  std::vector<std::int64_t> lengths() const&& { return lengths(); }

  /// Whether no real token comes after any padding. That is so of no mask too.
  bool is_on_right() const;

  /// The floating mask as it was given, if it says more than where the padding is; otherwise undefined.
  Tensor bias() const;

  /// Refuses a mask that is not for `count` sequences of this padded length. No mask fits any.
  void check_fits(std::int64_t count, std::int64_t total_length, const char* argument) const;

  /// Makes self-attention safe without a `query_padding_mask`. Of query and key [B, S, E], it gives the query
  /// with 0 at padded positions where both hold NaN, inf or a number so large that a score could overflow.
  Tensor clear_unusable_queries(const Tensor& query, const Tensor& key) const;

  /// For Weft's own use.
  const detail::Padding& impl() const;

 private:
  std::shared_ptr<const detail::Padding> padding_;
};

/// Which keys each query sees: [L, S], [B, L, S] or [B, H, L, S], where B and H may be 1. For packed input
/// L and S are the longest lengths, and each sequence reads the top left corner.
class AttentionMask {
 public:
  /// No mask.
  AttentionMask() = default;

  /// Boolean: true hides a key.
  static AttentionMask from_hidden(const Tensor& hidden);

  /// True or 1 shows a key.
  static AttentionMask from_visible(const Tensor& visible);

  /// Floating: added to the scores, and -inf hides a key. Gradients flow into it.
  static AttentionMask from_bias(const Tensor& bias);

  /// False for no mask.
  bool defined() const { return bias_.defined(); }

  /// What is added to the scores.
  const Tensor& bias() const& { return bias_; }
  Tensor bias() const&& { return bias_; }

  /// What a refusal calls this mask: `attn_mask`, unless a layer with several masks has given it another
  /// name.
  const std::string& name() const { return name_; }
  /// The same mask under another name.
  AttentionMask named(std::string name) const;

 private:
  explicit AttentionMask(Tensor bias);

  Tensor bias_;
  std::string name_ = "attn_mask";
};

/// Keeps exactly the real tokens of [S, B, ...], or of [B, S, ...] when `batch_first`.
[[nodiscard]] PackedSequence pack_padded_sequence(const Tensor& padded, const PaddingMask& mask,
                                                  const PackOptions& options = {});

/// Undoes `pack_padded_sequence`: puts the tokens back at the mask's real positions, with 0 at the others.
[[nodiscard]] Tensor pad_by_mask(const PackedSequence& packed, const PaddingMask& mask,
                                 const PackOptions& options = {});

}  // namespace weft
