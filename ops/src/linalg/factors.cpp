#include "ops/src/linalg/factors.hpp"

#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/matrices.hpp>
#include <weft/reductions.hpp>

#include "ops/src/tensor/shapes.hpp"
#include "ops/src/twin.hpp"

namespace weft::detail {
namespace {

// Smaller matrices stay with plain ops, which `scan` can trace and which take no lock.
bool is_large_matrix(const Tensor& a) { return a.size(-1) >= 8; }

FusedKernels* lapack_for(const Tensor& a) {
  return is_large_matrix(a) && !is_traced(a) ? fused_kernels(a) : nullptr;
}

Squares squares_of(const Tensor& a) {
  return {a.dtype(), without_last_two(a.shape()).numel(), a.size(-1), data_of(a)};
}

// Many right-hand sides may share one matrix. This lays them side by side, as [a's matrices, N, columns], so
// that neither the matrix nor its gradient is repeated for each.
class SideBySide {
 public:
  SideBySide(const Tensor& a, const Shape& sides) : sides_(sides) {
    const std::int64_t batch = sides.size() - 2;
    Dims shared;
    for (std::int64_t dim = 0; dim < batch; ++dim) {
      const std::int64_t dim_of_a = dim + a.dim() - sides.size();
      if (dim_of_a >= 0 && a.size(dim_of_a) == sides[dim]) {
        order_.push_back(dim);
      } else {
        shared.push_back(dim);
      }
    }
    order_.push_back(batch);
    shared.push_back(batch + 1);
    joined_ = {without_last_two(a.shape()).numel(), sides[-2], sizes_at(sides, shared).numel()};
    for (const std::int64_t dim : shared) order_.push_back(dim);
  }

  Tensor join(const Tensor& b) const { return reshape(permute(expand(b, sides_), order_), joined_); }

  Tensor part(const Tensor& joined) const {
    return contiguous(permute(reshape(joined, sizes_at(sides_, order_)), inverse_order(order_)));
  }

 private:
  Shape sides_;
  Dims order_;
  Shape joined_;
};

Shape solution_shape(const Tensor& a, const Tensor& b) {
  const Shape batch = broadcast_shapes(without_last_two(a.shape()), without_last_two(b.shape()));
  return followed_by(batch, {b.size(-2), b.size(-1)});
}

Tensor rows_in_order(const Tensor& x, const Tensor& rows) {
  return gather(x, -2, expand(unsqueeze(rows, -1), x.shape()));
}

// The twins halve their matrix, so that most of their work is in products.
struct Halves {
  Tensor first;
  Tensor second;
};

Halves halves(const Tensor& x, std::int64_t dim, std::int64_t at) {
  return {slice(x, dim, 0, at), slice(x, dim, at)};
}

Tensor substituted_twin(const Tensor& a, Triangle triangle, const Tensor& b) {
  if (a.size(-1) <= 1) return triangle.unit ? clone(expand(b, solution_shape(a, b))) : b / a;
  const std::int64_t half = a.size(-1) / 2;
  const auto [top, bottom] = halves(a, -2, half);
  const auto [a11, a12] = halves(top, -1, half);
  const auto [a21, a22] = halves(bottom, -1, half);
  const auto [b1, b2] = halves(b, -2, half);
  if (triangle.upper) {
    const Tensor x2 = substituted_twin(a22, triangle, b2);
    return cat({substituted_twin(a11, triangle, b1 - matmul(a12, x2)), x2}, -2);
  }
  const Tensor x1 = substituted_twin(a11, triangle, b1);
  return cat({x1, substituted_twin(a22, triangle, b2 - matmul(a21, x1))}, -2);
}

Tensor cholesky_twin(const Tensor& a) {
  if (a.size(-1) <= 1) return sqrt(a);
  const std::int64_t half = a.size(-1) / 2;
  const auto [top, bottom] = halves(a, -2, half);
  const auto [a11, a12] = halves(top, -1, half);
  const Tensor l11 = cholesky_twin(a11);
  const Tensor l21 = transposed(substituted_twin(l11, {}, a12));
  const Tensor l22 = cholesky_twin(slice(bottom, -1, half) - matmul(l21, transposed(l21)));
  return cat({cat({l11, zeros_like(a12)}, -1), cat({l21, l22}, -1)}, -2);
}

// Right as it is for matrices of one element or none, and otherwise room for a kernel to write in.
Lu unpermuted_lu(const Tensor& factors) {
  const Shape rows = without_dim(factors.shape(), -1);
  return {factors, filled(rows, 0, DType::int64, factors.device()),
          filled(without_dim(rows, -1), 1, DType::int64, factors.device())};
}

// Of [..., M, N], where M >= N >= 1.
Lu lu_twin(const Tensor& a) {
  if (a.size(-2) == 1) return unpermuted_lu(a);
  if (a.size(-1) == 1) {
    const Tensor places = arange(a.size(-2), {.device = a.device()});
    const Tensor largest = argmax(abs(a), -2);
    const Tensor rows = where(places == 0, largest, where(places == largest, 0, places));
    const auto [pivot, below] = halves(rows_in_order(a, rows), -2, 1);
    return {cat({pivot, below / where(pivot == 0, 1, pivot)}, -2), rows,
            where(squeeze(largest, -1) == 0, 1, -1)};
  }
  const std::int64_t half = a.size(-1) / 2;
  const Lu left = lu_twin(slice(a, -1, 0, half));
  const auto [l11, l21] = halves(left.factors, -2, half);
  const auto [a12, a22] = halves(rows_in_order(slice(a, -1, half), left.rows), -2, half);
  const Tensor u12 = substituted_twin(l11, {.unit = true}, a12);
  const Lu right = lu_twin(a22 - matmul(l21, u12));
  const auto [settled, unsettled] = halves(left.rows, -1, half);
  return {cat({cat({l11, u12}, -1), cat({rows_in_order(l21, right.rows), right.factors}, -1)}, -2),
          cat({settled, gather(unsettled, -1, right.rows)}, -1), left.sign * right.sign};
}

}  // namespace

Tensor cholesky_factor(const Tensor& a) {
  if (FusedKernels* kernels = lapack_for(a)) {
    Tensor factor = tril(a);
    if (kernels->cholesky(squares_of(factor))) return factor;
  }
  return cholesky_twin(a);
}

Lu lu_factors(const Tensor& a) {
  if (a.numel() == 0) return unpermuted_lu(a);
  if (FusedKernels* kernels = lapack_for(a)) {
    const auto [factors, rows, sign] = unpermuted_lu(clone(transposed(a)));
    if (kernels->lu(squares_of(factors), view_of(rows).as<std::int64_t>(),
                    view_of(sign).as<std::int64_t>())) {
      return {contiguous(transposed(factors)), rows, sign};
    }
  }
  return lu_twin(a);
}

Tensor substituted(const Tensor& a, Triangle triangle, const Tensor& b) {
  const Shape shape = solution_shape(a, b);
  if (shape.numel() == 0) return allocate_like(b, shape);
  if (FusedKernels* kernels = lapack_for(a)) {
    const SideBySide sides(a, shape);
    const Tensor x = clone(sides.join(b));
    if (kernels->substitute(squares_of(compact(a)), triangle, data_of(x), x.size(2))) return sides.part(x);
  }
  return substituted_twin(a, triangle, b);
}

Tensor substituted(const Lu& a, const Tensor& b) {
  const Tensor ordered = rows_in_order(expand(b, solution_shape(a.factors, b)), a.rows);
  return substituted(a.factors, {.upper = true}, substituted(a.factors, {.unit = true}, ordered));
}

Tensor summed_outer_products(const Tensor& x, const Tensor& y, const Tensor& a) {
  if (!is_large_matrix(a)) return matmul(x, transposed(y));  // `give` sums it
  const SideBySide sides(a, x.shape());
  return reshape(matmul(sides.join(x), transposed(sides.join(y))), a.shape());
}

}  // namespace weft::detail
