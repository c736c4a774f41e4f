#pragma once

#include <weft/nn/module.hpp>
#include <weft/packed_sequence.hpp>

#include <optional>

namespace weft::nn {

struct BatchNorm1dOptions {
  double eps = 1e-5;
  /// The newest batch's share in the running statistics. `std::nullopt` gives all batches equal shares.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;  ///< without them, evaluation too uses each batch's own statistics
};

/// Normalises each channel by its mean and variance: the batch's while training, and running ones after
/// `eval()`.
class BatchNorm1d : public Module {
 public:
  explicit BatchNorm1d(StrictInt num_features, const BatchNorm1dOptions& options = {});
  void members(Members& visit) override;

  /// [N, num_features] or [N, num_features, L].
  Tensor operator()(const Tensor& x) const;
  /// Tokens [num_features]. There is no padding to count.
  PackedSequence operator()(const PackedSequence& x) const;

  Tensor weight;  ///< [num_features], or undefined
  Tensor bias;
  Tensor running_mean;  ///< [num_features], or undefined
  Tensor running_var;
  Tensor num_batches_tracked;  ///< one int64

 private:
  std::pair<Tensor, Tensor> centre_by_batch(const Tensor& x) const;
  void update_running_stats(const Tensor& average, const Tensor& spread, std::int64_t count) const;

  std::int64_t num_features_;
  BatchNorm1dOptions options_;
};

}  // namespace weft::nn
