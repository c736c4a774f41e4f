#include <weft/matmul.hpp>

#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/tensor/product.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft {

using namespace detail;

namespace {

Tensor as_rows(const Tensor& x) { return reshape(x, {without_dim(x.shape(), -1).numel(), x.shape().back()}); }

// [..., K] @ [K, N], as one product.
Tensor times_matrix(const Tensor& a, const Tensor& b) {
  Tensor result = allocate_like(a, with_size(a.shape(), -1, b.shape()[1]));
  multiply(result, Factor(a).plain(), Factor(b).plain());
  return record(std::move(result), {a, b}, [a = Saved(a), b = Saved(b)](Backward& back) {
    if (back.is_recorded()) {
      if (back.needs(0)) back.give(0, matmul(back.grad(), transpose(*b, 0, 1)));
      if (back.needs(1)) back.give(1, matmul(transpose(as_rows(*a), 0, 1), as_rows(back.grad())));
      return;
    }
    const Factor grad(back.grad());
    if (back.needs(0)) give_product(back, 0, grad.plain(), Factor(*b).transposed());
    if (back.needs(1)) give_weight_product(back, 1, Factor(*a), grad);
  });
}

// Whether [B, M, N] has strides that a backend's GEMM takes.
bool has_a_unit_stride(const Tensor& x) {
  const bool by_rows = x.stride(2) == 1 && x.stride(1) >= x.size(2);
  const bool by_columns = x.stride(1) == 1 && x.stride(2) >= x.size(1);
  return by_rows || by_columns;
}

Tensor with_a_unit_stride(const Tensor& x) {
  return has_a_unit_stride(x) ? x : unrecorded_copy(x, x.dtype());
}

Matrix matrices_of(const Tensor& x) { return {data_of(x), x.stride(1), x.stride(2), x.stride(0)}; }

// Integer products are rare, so they go without a kernel: one outer product at a time.
Tensor times_integer_batch(const Tensor& a, const Tensor& b) {
  Tensor total = filled(with_size(a.shape(), -1, b.size(2)), 0, a.dtype(), a.device());
  if (total.numel() == 0) return total;
  for (std::int64_t k = 0; k < a.size(2); ++k) total = total + narrow(a, 2, k, 1) * narrow(b, 1, k, 1);
  return total;
}

Tensor transposed_matrices(const Tensor& x) { return transpose(x, -2, -1); }

// How a batch of matrices [B, M, N] lies in memory.
struct Order {
  bool by_columns = false;
  bool interleaved = false;  // the matrices take turns, line by line
};

Order order_of(const Tensor& x) {
  const bool by_columns = x.size(1) > 1 && x.size(2) > 1 && x.stride(1) == 1 && x.stride(2) > 1;
  const std::int64_t lines = by_columns ? 2 : 1;
  return {by_columns, x.size(lines) > 1 && x.stride(0) > 0 && x.stride(0) < x.stride(lines)};
}

// [B, M, K] @ [B, K, N]. Each gradient is made in its operand's order in memory, so the derivative of a
// transpose or reshape before it copies nothing.
Tensor times_batch(const Tensor& a, const Tensor& b, Order order = {}) {
  if (!is_floating_point(a.dtype())) return times_integer_batch(a, b);
  if (order.by_columns) {
    return transposed_matrices(
        times_batch(transposed_matrices(b), transposed_matrices(a), {.interleaved = order.interleaved}));
  }
  Tensor result = order.interleaved ? transpose(allocate_like(a, {a.size(1), a.size(0), b.size(2)}), 0, 1)
                                    : allocate_like(a, with_size(a.shape(), -1, b.size(2)));
  const Tensor left = with_a_unit_stride(a);
  const Tensor right = with_a_unit_stride(b);
  backend_of(a).matmul(
      {.dtype = a.dtype(),
       .batch = result.numel() > 0 ? a.size(0) : 0,  // there may be any number of empty matrices
       .rows = a.size(1),
       .columns = b.size(2),
       .depth = a.size(2),
       .a = matrices_of(left),
       .b = matrices_of(right),
       .out = matrices_of(result)});
  auto derivative = [a = Saved(a), b = Saved(b), a_order = order_of(a), b_order = order_of(b),
                     order](Backward& back) {
    Tensor grad = back.grad();
    if (!has_a_unit_stride(grad)) {  // one copy serves both products, in the result's own order
      grad = order.interleaved ? transpose(contiguous(transpose(grad, 0, 1)), 0, 1) : contiguous(grad);
    }
    if (back.needs(0)) back.give(0, times_batch(grad, transposed_matrices(*b), a_order));
    if (back.needs(1)) back.give(1, times_batch(transposed_matrices(*a), grad, b_order));
  };
  return record(std::move(result), {a, b}, std::move(derivative));
}

Dims one_after_another(std::initializer_list<Dims> groups) {
  Dims all;
  for (const Dims& group : groups) {
    for (const std::int64_t dim : group) all.push_back(dim);
  }
  return all;
}

// A dim that only a has goes into the rows, and one that only b has into the columns. So neither operand is
// repeated, nor is its gradient made for each repeat.
Tensor times_broadcast(Tensor a, Tensor b, const Shape& batch) {
  const std::int64_t rank = batch.size();
  for (Tensor* x : {&a, &b}) {
    while (x->dim() < rank + 2) *x = unsqueeze(*x, 0);
  }
  Dims shared;
  Dims rows;
  Dims columns;
  for (std::int64_t dim = 0; dim < rank; ++dim) {
    if (a.size(dim) == b.size(dim)) {
      shared.push_back(dim);
    } else if (b.size(dim) == 1) {
      rows.push_back(dim);
    } else {
      columns.push_back(dim);
    }
  }
  rows.push_back(rank);
  columns.push_back(rank + 1);

  const Shape shape = followed_by(batch, {a.size(-2), b.size(-1)});
  auto count = [&](const Dims& dims) { return sizes_at(shape, dims).numel(); };
  const std::int64_t depth = a.size(-1);
  // Any dims of size 1 may stand anywhere, so all three tensors can take one order.
  Dims order = one_after_another({shared, rows, columns});
  b = reshape(permute(b, order), {count(shared), depth, count(columns)});
  Tensor result;
  // Single rows that come before the shared dims, as tokens do before heads, stay first and are not copied.
  if (!shared.empty() && rows[0] < shared[0] && a.size(-2) == 1) {
    order = one_after_another({rows, shared, columns});
    a = reshape(permute(a, order), {count(rows), count(shared), depth});
    result = transpose(times_batch(transpose(a, 0, 1), b, {.interleaved = true}), 0, 1);
  } else {
    result = times_batch(reshape(permute(a, order), {count(shared), count(rows), depth}), b);
  }

  return contiguous(permute(reshape(result, sizes_at(shape, order)), inverse_order(order)));
}

// The same a times each of a batch. Both ways keep b's first dim first, where `scan` can trace it.
Tensor times_each(const Tensor& a, const Tensor& b) {
  constexpr std::int64_t wide = 16;
  const std::int64_t rows = a.size(-2);
  const std::int64_t depth = a.size(-1);
  // Repeating a copies nothing, but makes a gradient for each repeat. That must cost less than the copies.
  if (b.size(-1) >= wide && a.numel() / b.size(-1) <= rows + depth) {
    return matmul(expand(a, followed_by(without_last_two(b.shape()), {rows, depth})), b);
  }
  return contiguous(transposed_matrices(matmul(contiguous(transposed_matrices(b)), transposed_matrices(a))));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Op op("matmul");
  check_same_device(a, b);
  check(a.dtype() == b.dtype() && a.dtype() != DType::boolean,
        "expected two tensors of one numeric dtype, but got {} and {}", a.dtype(), b.dtype());
  check(a.dim() > 0 && b.dim() > 0 && a.shape().back() == b.shape()[std::max<std::int64_t>(b.dim() - 2, 0)],
        "expected shapes [..., M, K] and [..., K, N], but got {} and {}", a.shape(), b.shape());
  if (b.dim() == 2 && is_floating_point(a.dtype())) return times_matrix(a, b);
  if (b.dim() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.dim() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (b.dim() > a.dim() && (a.dim() == 2 || b.size(-1) == 1)) return times_each(a, b);

  const Shape batch = without_last_two(a.shape());
  const Shape other = without_last_two(b.shape());
  if (batch != other) return times_broadcast(a, b, broadcast_shapes(batch, other));
  auto stacked = [&](const Tensor& x) { return reshape(x, {batch.numel(), x.size(-2), x.size(-1)}); };
  return reshape(times_batch(stacked(a), stacked(b)), followed_by(batch, {a.size(-2), b.size(-1)}));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Op op("linear");
  Tensor result = allocate_like(x, checked_linear_shape(x, weight, bias));
  multiply(result, Factor(x).plain(), Factor(weight).transposed(), {.bias = data_of(compact(bias))});
  return record(std::move(result), {x, weight, bias}, [x = Saved(x), weight = Saved(weight)](Backward& back) {
    if (back.is_recorded()) {
      if (back.needs(0)) back.give(0, matmul(back.grad(), *weight));
      if (back.needs(1)) back.give(1, matmul(transpose(as_rows(back.grad()), 0, 1), as_rows(*x)));
      return back.give(2, back.grad());
    }
    give_linear_gradients(back, back.grad(), *x, *weight);
  });
}

}  // namespace weft
