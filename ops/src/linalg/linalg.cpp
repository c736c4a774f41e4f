#include <weft/linalg.hpp>

#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/matmul.hpp>
#include <weft/matrices.hpp>
#include <weft/reductions.hpp>

#include "engine/src/graph/node.hpp"
#include "ops/src/linalg/factors.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <cfloat>

namespace weft::linalg {

using namespace detail;

namespace {

Tensor diagonals(const Tensor& a) { return diagonal(a, {.dim1 = -2, .dim2 = -1}); }
Tensor identity_like(const Tensor& a) { return eye(a.size(-1), {.dtype = a.dtype(), .device = a.device()}); }

void check_square(const Tensor& a) {
  check_floating(a, "the matrix");
  check(a.dim() >= 2 && a.size(-1) == a.size(-2), "expected square matrices [..., N, N], but got shape {}",
        a.shape());
}

// b as the columns of `a x = b`.
Tensor checked_columns(const Tensor& a, const Tensor& b, bool left) {
  check_like(b, a, "b");
  check(b.dim() >= 2 && b.size(left ? -2 : -1) == a.size(-1),
        "expected b of shape {} for a of shape {}, but got {}; unsqueeze(b, {}) makes matrices of vectors",
        left ? "[..., N, K]" : "[..., K, N]", a.shape(), b.shape(), left ? -1 : -2);
  return left ? b : transposed(b);
}

// `faults` is [..., N], true anywhere in the line of a matrix that is to be refused.
void refuse_faulty(const Tensor& faults, const char* expected, const char* cure) {
  if (is_traced(faults)) {
    return check_all(logical_not(faults), "expected {} matrices, but one is not; {}", expected, cure);
  }
  if (!any(faults).item<bool>()) return;
  check(faults.dim() > 1, "expected a {} matrix, but it is not; {}", expected, cure);
  const Shape place = nonzero(any(faults, -1))[0].to_vector<std::int64_t>();
  refuse("expected {} matrices, but the one at {} in the batch is not; {}", expected, place, cure);
}

// A pivot is what is left of a diagonal element after subtractions. One that is no larger than their rounding
// might as well be 0, whatever the scale of its row and column.
Lu nonsingular_factors(const Tensor& a) {
  Lu lu = lu_factors(a.detach());
  const double rounding = 2 * (a.dtype() == DType::float32 ? FLT_EPSILON : DBL_EPSILON);
  const Tensor subtracted = sum(abs(tril(lu.factors * transposed(lu.factors), -1)), -1);
  refuse_faulty(abs(diagonals(lu.factors)) <= rounding * subtracted, "nonsingular",
                "add a small multiple of eye to it, or work in float64");
  return lu;
}

// Rounding may leave a covariance a little lopsided. A matrix that is far from symmetric is a slip.
void check_symmetric(const Tensor& a, const Tensor& symmetric_part) {
  constexpr double tolerance = 0.01;
  const Tensor scales = sqrt(tolerance * abs(diagonals(a)));
  refuse_faulty(any(abs(a - symmetric_part) > unsqueeze(scales, -1) * unsqueeze(scales, -2), -1), "symmetric",
                "average it with its transpose");
}

// The other triangle may hold anything. But if it alone holds something, the wrong one was named.
void check_triangle_is_meant(const Tensor& a, bool upper) {
  auto is_empty = [&](bool above) { return !any(above ? triu(a, 1) : tril(a, -1)).item<bool>(); };
  check(
      is_traced(a) || !is_empty(upper) || is_empty(!upper),
      "expected {} triangular matrices, but only their other triangle is filled; change .upper, or divide by "
      "the diagonal if that is meant",
      upper ? "upper" : "lower");
}

// The functions below check nothing, so that they serve each other's derivatives too.

Tensor triangular_solution(const Tensor& a, Triangle triangle, const Tensor& b) {
  auto derivative = [a = Saved(a), triangle](Backward& back, const Tensor& x) {
    const Tensor grad_b = triangular_solution(transposed(*a), {!triangle.upper, triangle.unit}, back.grad());
    if (back.needs(0)) {
      const Tensor whole = summed_outer_products(-grad_b, x, *a);
      const std::int64_t skipped = triangle.unit ? 1 : 0;
      back.give(0, triangle.upper ? triu(whole, skipped) : tril(whole, -skipped));
    }
    back.give(1, grad_b);
  };
  return record(substituted(a.detach(), triangle, b.detach()), {a, b}, std::move(derivative));
}

Tensor solution(const Tensor& a, const Lu& lu, const Tensor& b) {
  auto derivative = [a = Saved(a)](Backward& back, const Tensor& x) {
    const Tensor grad_b = solution(transposed(*a), lu_factors(transposed(a->detach())), back.grad());
    if (back.needs(0)) back.give(0, summed_outer_products(-grad_b, x, *a));
    back.give(1, grad_b);
  };
  return record(substituted(lu, b.detach()), {a, b}, std::move(derivative));
}

Tensor inverse(const Tensor& a, const Lu& lu) {
  return record(substituted(lu, identity_like(a)), {a}, [](Backward& back, const Tensor& y) {
    back.give(0, -matmul(transposed(y), matmul(back.grad(), transposed(y))));
  });
}

// Its derivative holds only for symmetric changes.
Tensor lower_factor(const Tensor& symmetric) {
  return record(cholesky_factor(symmetric.detach()), {symmetric}, [](Backward& back, const Tensor& lower) {
    const Tensor upper = contiguous(transposed(lower));
    const Tensor inner = tril(matmul(upper, back.grad())) * (1 - 0.5 * identity_like(lower));
    const Tensor halfway = triangular_solution(upper, {.upper = true}, inner);
    back.give(0, triangular_solution(upper, {.upper = true}, transposed(halfway)));
  });
}

}  // namespace

Tensor cholesky(const Tensor& a, const CholeskyOptions& options) {
  const Op op("cholesky");
  check_square(a);
  // Both triangles count alike, so the symmetric gradient that PyTorch gives is also the true one.
  const Tensor symmetric = lerp(a, contiguous(transposed(a)), 0.5);
  check_symmetric(a.detach(), symmetric.detach());
  const Tensor lower = lower_factor(symmetric);
  refuse_faulty(logical_not(diagonals(lower) > 0), "positive definite",
                "if it holds no NaN, add a small multiple of eye to it, or work in float64");
  return options.upper ? contiguous(transposed(lower)) : lower;
}

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  const Op op("solve");
  check_square(a);
  const bool holds_vectors = b.dim() == 1 || b.shape() == without_dim(a.shape(), -1);
  const std::int64_t new_dim = options.left ? -1 : -2;
  const Tensor columns = checked_columns(a, holds_vectors ? unsqueeze(b, new_dim) : b, options.left);
  const Tensor matrix = options.left ? a : transposed(a);
  const Tensor x = solution(matrix, nonsingular_factors(matrix), columns);
  if (holds_vectors) return squeeze(x, -1);
  return options.left ? x : contiguous(transposed(x));
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
  const Op op("solve_triangular");
  check_square(a);
  if (!options.upper) refuse("expected the option .upper, which says which triangle of a to read");
  const Tensor columns = checked_columns(a, b, options.left);
  if (!options.unitriangular) {
    refuse_faulty(diagonals(a) == 0, "nonsingular", "its diagonal holds a 0");
    check_triangle_is_meant(a.detach(), *options.upper);
  }
  if (options.left) return triangular_solution(a, {*options.upper, options.unitriangular}, columns);
  return contiguous(
      transposed(triangular_solution(transposed(a), {!*options.upper, options.unitriangular}, columns)));
}

Tensor inv(const Tensor& a) {
  const Op op("inv");
  check_square(a);
  return inverse(a, nonsingular_factors(a));
}

SignAndLogDeterminant slogdet(const Tensor& a) {
  const Op op("slogdet");
  check_square(a);
  const Lu lu = lu_factors(a.detach());
  const Tensor pivots = diagonals(lu.factors);
  auto derivative = [a = Saved(a), factors = Saved(lu.factors), rows = Saved(lu.rows)](Backward& back) {
    const Tensor slopes = transposed(inverse(*a, {*factors, *rows, {}}));
    back.give(0, unsqueeze(unsqueeze(back.grad(), -1), -1) * slopes);
  };
  auto flat = [shape = a.shape()](Backward& back) {
    back.give(0, expand(zeros({}, {.dtype = back.grad().dtype(), .device = back.grad().device()}), shape));
  };
  return {record(prod(sign(pivots), -1) * lu.sign, {a}, flat),
          record(sum(log(abs(pivots)), -1), {a}, std::move(derivative))};
}

}  // namespace weft::linalg
