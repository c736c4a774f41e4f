// Square matrices [..., N, N] in float32 or float64. Leading dims are a batch, and broadcast.
#pragma once

#include <weft/tensor.hpp>

#include <optional>

/// Factors and solves batches of square matrices. A refusal names the matrix's place in its batch.
namespace weft::linalg {

struct CholeskyOptions {
  bool upper = false;  ///< gives Lᵀ
};

/// The lower triangle L for which `a = L Lᵀ`. A matrix that is not positive definite is refused, and so is
/// one that is plainly not symmetric.
[[nodiscard]] Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});

struct SolveOptions {
  bool left = true;  ///< false solves `x a = b`, where b is [..., K, N]
};

/// The x for which `a x = b`. b is [..., N, K]; or it holds vectors, if it is [N] or has a's shape without
/// the last dim. A singular matrix is refused.
[[nodiscard]] Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

struct SolveTriangularOptions {
  std::optional<bool> upper{};  ///< which triangle of a is read; it must be given
  bool left = true;             ///< false solves `x a = b`, where b is [..., K, N]
  bool unitriangular = false;   ///< takes the diagonal to be all ones
};

/// The x for which `a x = b`, with a triangular a and b [..., N, K]. A 0 on the diagonal is refused.
[[nodiscard]] Tensor solve_triangular(const Tensor& a, const Tensor& b,
                                      const SolveTriangularOptions& options);

/// The inverse. It refuses what `solve` refuses, which is quicker and more exact than a product with it.
[[nodiscard]] Tensor inv(const Tensor& a);

struct [[nodiscard]] SignAndLogDeterminant {
  Tensor sign;       ///< [...]: 1, -1, or 0 for a singular matrix
  Tensor logabsdet;  ///< [...]: minus infinity for a singular matrix
};

/// The determinant's sign, and the logarithm of its size, which does not overflow.
SignAndLogDeterminant slogdet(const Tensor& a);

}  // namespace weft::linalg
