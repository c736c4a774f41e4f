// Modules that tell tokens where they stand. Each sequence counts its own real tokens from 0. Dense input is
// [L, B, E], or [B, L, E] when `batch_first`, or [L, E] for one sequence; packed data is [tokens, E].
#pragma once

#include <weft/masks.hpp>
#include <weft/nn/kv_cache.hpp>
#include <weft/nn/module.hpp>

namespace weft::nn {

struct PositionsCallOptions {
  PaddingMask key_padding_mask{};  ///< for dense input: padding is not counted
  /// Continues after the tokens that the cache holds before a step.
  const KVCache* cache = nullptr;
  /// In place of a cache: each sequence's first position.
  std::vector<std::int64_t> offsets{};
};

struct WavePositionsOptions {
  double base = 10000;       ///< pair i of a width E has the angle position / base^(2i / E)
  bool batch_first = false;  ///< dense input and output are [B, L, E], not [L, B, E]
};

/// Adds a fixed wave to each pair of features: the sine of the pair's angle to the even one, and the cosine
/// to the odd one.
class SinusoidalPositions : public Module {
 public:
  explicit SinusoidalPositions(StrictInt embed_dim, const WavePositionsOptions& options = {});

  /// Keeps the shape: [L, B, E], [B, L, E] when `batch_first`, [L, E], or packed [tokens, E].
  [[nodiscard]] Tensor operator()(const Tensor& x, const PositionsCallOptions& options = {}) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x,
                                          const PositionsCallOptions& options = {}) const;

  void members(Members& visit) override { visit.setting("base", options_.base); }

 private:
  Tensor run(SequenceOperand x, const PositionsCallOptions& options) const;

  std::int64_t embed_dim_;
  WavePositionsOptions options_;
};

struct LearnedPositionsOptions {
  bool batch_first = false;
};

/// Adds a trained vector for each position, and refuses a sequence longer than `max_length`.
class LearnedPositions : public Module {
 public:
  LearnedPositions(StrictInt max_length, StrictInt embed_dim, const LearnedPositionsOptions& options = {});

  /// Keeps the shape: [L, B, E], [B, L, E] when `batch_first`, [L, E], or packed [tokens, E].
  [[nodiscard]] Tensor operator()(const Tensor& x, const PositionsCallOptions& options = {}) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x,
                                          const PositionsCallOptions& options = {}) const;

  void members(Members& visit) override { visit("weight", weight); }

  Tensor weight;  ///< [max_length, E], standard normal at first

 private:
  Tensor run(SequenceOperand x, const PositionsCallOptions& options) const;

  LearnedPositionsOptions options_;
};

/// Turns features i and i + head_dim / 2 of each head by pair i's angle. It is for queries and keys, whose
/// width is a multiple of `head_dim`; packed data may also be [tokens, H, head_dim]. The attention layers do
/// it themselves with the option `rotary`.
class RotaryPositions : public Module {
 public:
  explicit RotaryPositions(StrictInt head_dim, const WavePositionsOptions& options = {});

  /// Keeps the shape: [L, B, E], [B, L, E] when `batch_first`, [L, E], or packed [tokens, E].
  [[nodiscard]] Tensor operator()(const Tensor& x, const PositionsCallOptions& options = {}) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x,
                                          const PositionsCallOptions& options = {}) const;

  void members(Members& visit) override {
    visit.setting("head_dim", head_dim_);
    visit.setting("base", options_.base);
  }

 private:
  Tensor run(SequenceOperand x, const PositionsCallOptions& options) const;

  std::int64_t head_dim_;
  WavePositionsOptions options_;
};

}  // namespace weft::nn
