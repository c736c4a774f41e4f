// The contract of a linear layer's GEMM epilogue: result = residual + dropout(activation(sums)).
#pragma once

#include "ops/kernels/rows.hpp"

namespace weft::detail {

struct LinearTail {
  static constexpr FormulaId no_activation = -1;

  Rows rows;
  FormulaId activation;           // Relu, Gelu, GeluTanh or Silu
  FormulaId activation_gradient;  // its `Gradient`
  double scale;                   // of the elements that dropout keeps
  bool* keep;                     // dropout's mask, or null; forward fills it with `draw`
  void* sums;    // the product; it may be `result`, but for backward only with a ReLU and no residual
  void* result;  // backward has it only where it is `sums`
  // Unused by backward:
  Draw draw{};
  const void* residual = nullptr;
};

struct LinearTailGradients {
  const void* result;
  void* sums;  // may be `result`
  void* bias;  // [width], their sum over the rows; or null
};

}  // namespace weft::detail
