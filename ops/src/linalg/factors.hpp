// The three steps that `linalg` is made of: by LAPACK for large matrices, and otherwise by twins in plain
// ops. They take checked arguments that need no gradient, and record nothing.
#pragma once

#include <weft/views.hpp>

#include "ops/kernels/factors.hpp"

namespace weft::detail {

inline Tensor transposed(const Tensor& matrices) { return transpose(matrices, -2, -1); }

// L, whose diagonal is positive only where a is positive definite.
Tensor cholesky_factor(const Tensor& a);

// Gaussian elimination with partial pivoting: a's rows, in the order `rows`, are L U.
struct Lu {
  Tensor factors;  // U, and below its diagonal L, whose own diagonal is all ones
  Tensor rows;     // int64 [..., N]
  Tensor sign;     // int64 [...], of that permutation
};
Lu lu_factors(const Tensor& a);

// Solve `a x = b`, whose batches broadcast.
Tensor substituted(const Tensor& a, Triangle triangle, const Tensor& b);
Tensor substituted(const Lu& a, const Tensor& b);

// `x yᵀ` for two batches of right-hand sides of a, summed where a was broadcast. This one is recorded.
Tensor summed_outer_products(const Tensor& x, const Tensor& y, const Tensor& a);

}  // namespace weft::detail
