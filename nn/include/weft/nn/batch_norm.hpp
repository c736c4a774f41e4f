#pragma once

#include <weft/nn/module.hpp>
#include <weft/packed_sequence.hpp>

#include <optional>

namespace weft::nn {

struct BatchNorm1dOptions {
  double eps = 1e-5;  ///< is added to the variance
  /// The newest batch's share in the running statistics. `std::nullopt` gives all batches equal shares.
  std::optional<double> momentum = 0.1;
  bool affine = true;               ///< whether each channel has a weight and a bias
  bool track_running_stats = true;  ///< without them, evaluation too uses each batch's own statistics
  bool bias = true;                 ///< false leaves the bias out
};

/// Images take the same options as signals.
using BatchNorm2dOptions = BatchNorm1dOptions;

/// What `BatchNorm1d` and `BatchNorm2d` share. They normalise each channel by its mean and variance: the
/// batch's while training, and running ones after `eval()`.
class BatchNormBase : public Module {
 public:
  void members(Members& visit) override;

  Tensor weight;               ///< [num_features], or undefined
  Tensor bias;                 ///< [num_features], or undefined
  Tensor running_mean;         ///< [num_features], or undefined
  Tensor running_var;          ///< [num_features], or undefined
  Tensor num_batches_tracked;  ///< one int64

 protected:
  BatchNormBase(const char* name, std::int64_t num_features, const BatchNorm1dOptions& options);

  /// x is [N, num_features] or [N, num_features, L].
  Tensor normalized(const Tensor& x) const;

  std::int64_t num_features_;

 private:
  std::pair<Tensor, Tensor> centre_by_batch(const Tensor& x) const;
  void update_running_stats(const Tensor& average, const Tensor& spread, std::int64_t count) const;

  BatchNorm1dOptions options_;
};

/// Batch normalisation of features or of signals.
class BatchNorm1d : public BatchNormBase {
 public:
  explicit BatchNorm1d(StrictInt num_features, const BatchNorm1dOptions& options = {})
      : BatchNormBase("BatchNorm1d", num_features, options) {}

  /// [N, num_features] or [N, num_features, L].
  Tensor operator()(const Tensor& x) const;
  /// Tokens [num_features]. There is no padding to count.
  PackedSequence operator()(const PackedSequence& x) const;
};

/// Batch normalisation of images.
class BatchNorm2d : public BatchNormBase {
 public:
  explicit BatchNorm2d(StrictInt num_features, const BatchNorm2dOptions& options = {})
      : BatchNormBase("BatchNorm2d", num_features, options) {}

  /// [N, num_features, H, W].
  Tensor operator()(const Tensor& x) const;
};

}  // namespace weft::nn
