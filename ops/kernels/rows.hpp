// The contracts of the kernels that treat each row of a matrix alone.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

struct Rows {
  DType dtype;
  std::int64_t count;
  std::int64_t width;
};

// layer_norm, or rms_norm when not centered.
struct Norm {
  Rows rows;
  bool centered;
  double eps;
  const void* input;
  const void* weight;  // [width] or null
  const void* bias;    // [width] or null; unused by backward
  void* statistics;    // [count, 2]: forward leaves each row's mean and reciprocal deviation for backward
};

struct NormGradients {
  const void* output;
  void* input;  // may be null on the CPU only
  void* weight;
  void* bias;
  bool adds_to_input = false;  // which already holds a gradient, as beside a residual connection
};

enum class LossReduction : std::uint8_t { none, mean, sum };

struct CrossEntropy {
  Rows rows;
  const void* logits;
  const std::int64_t* targets;  // the backend refuses one that is neither a class nor `ignore_index`
  const void* class_weights;    // [width] or null
  std::int64_t ignore_index;
  double label_smoothing;
  LossReduction reduction;  // the mean is 0 when its total weight is
  // [count + 1], left by forward for backward: each row's largest logit, then the targets' total weight.
  void* statistics;
};

}  // namespace weft::detail
