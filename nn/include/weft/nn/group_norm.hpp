#pragma once

#include <weft/nn/module.hpp>
#include <weft/packed_sequence.hpp>

namespace weft::nn {

struct GroupNormOptions {
  double eps = 1e-5;   ///< is added to the variance
  bool affine = true;  ///< whether each channel has a weight and a bias
  bool bias = true;    ///< false leaves the bias out
};

/// Normalises each group of channels of each sample, alike in training and after `eval()`.
class GroupNorm : public Module {
 public:
  GroupNorm(StrictInt num_groups, StrictInt num_channels, const GroupNormOptions& options = {});
  void members(Members& visit) override;

  /// [N, num_channels, ...].
  [[nodiscard]] Tensor operator()(const Tensor& x) const;
  /// Tokens [num_channels]. Each sequence is a sample, so a group's statistics are taken over all its steps.
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  Tensor weight;  ///< [num_channels], or undefined
  Tensor bias;    ///< [num_channels], or undefined

 private:
  std::int64_t num_groups_;
  std::int64_t num_channels_;
  double eps_;
};

}  // namespace weft::nn
