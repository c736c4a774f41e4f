#include <weft/elementwise.hpp>
#include <weft/matrices.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/tensor/map.hpp"
#include "ops/src/tensor/parts.hpp"

#include <algorithm>

namespace weft {

using namespace detail;

namespace {

// A cut, for `part_of` and `among_zeros`.
struct Diagonal {
  std::int64_t offset;
  std::int64_t dim1;
  std::int64_t dim2;

  Tensor operator()(const Tensor& x) const {
    Shape shape = x.shape();
    Shape strides = x.strides();
    const std::int64_t row = -std::clamp<std::int64_t>(offset, -shape[dim1], 0);
    const std::int64_t column = std::clamp<std::int64_t>(offset, 0, shape[dim2]);
    const std::int64_t start = row * strides[dim1] + column * strides[dim2];
    const std::int64_t length = std::min(shape[dim1] - row, shape[dim2] - column);
    const std::int64_t stride = strides[dim1] + strides[dim2];
    for (const std::int64_t dim : {std::max(dim1, dim2), std::min(dim1, dim2)}) {
      shape.erase(dim);
      strides.erase(dim);
    }
    shape.push_back(length);
    strides.push_back(stride);
    return alias(x, shape, strides, start);
  }
};

void check_matrices(const Tensor& x) {
  check(x.dim() >= 2, "expected at least 2 dimensions, but got shape {}", x.shape());
}

// Keeps the diagonals of x's matrices up to one, or from one on.
Tensor triangle(const Tensor& x, std::int64_t diagonal, bool lower) {
  check_matrices(x);
  if (x.numel() == 0) return clone(x);
  // A flag for each diagonal, which every row reads from one place further back.
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const std::int64_t edge = std::clamp(diagonal, -rows, columns) + rows - (lower ? 0 : 1);
  const std::int64_t below = std::clamp<std::int64_t>(edge, 0, rows + columns - 1);
  const Tensor flags = filled({rows + columns - 1}, !lower, x.dtype(), x.device());
  backend_of(x).copy(view_of(Range{0, 0, below}(flags)), Immediate(lower, x.dtype()).view());
  const Tensor keep = alias(flags, {rows, columns}, {-1, 1}, rows - 1);
  return record(map<formula::Where>(x.dtype(), keep, x, false), {x},
                [=](Backward& back) { back.give(0, triangle(back.grad(), diagonal, lower)); });
}

}  // namespace

Tensor outer(const Tensor& a, const Tensor& b) {
  const Op op("outer");
  check(a.dim() == 1 && b.dim() == 1, "expected two vectors, but got shapes {} and {}", a.shape(), b.shape());
  return unsqueeze(a, 1) * b;
}

Tensor tril(const Tensor& x, StrictInt diagonal) {
  const Op op("tril");
  return triangle(x, diagonal, true);
}

Tensor triu(const Tensor& x, StrictInt diagonal) {
  const Op op("triu");
  return triangle(x, diagonal, false);
}

Tensor trace(const Tensor& x) {
  const Op op("trace");
  check(x.dim() == 2, "expected a matrix, but got shape {}", x.shape());
  return sum(diagonal(x));
}

Tensor diagonal(Tensor x, const DiagonalOptions& options) {
  const ViewOp op("diagonal", x);
  check_matrices(x);
  const Dims dims = wrap_dims({options.dim1, options.dim2}, x.dim());
  return part_of(x, Diagonal{options.offset, dims[0], dims[1]});
}

Tensor diag_embed(const Tensor& x, const DiagEmbedOptions& options) {
  const Op op("diag_embed");
  check(x.dim() >= 1, "expected at least 1 dimension, but got a 0-d tensor");
  const Dims dims = wrap_dims({options.dim1, options.dim2}, x.dim() + 1);
  check(options.offset > INT32_MIN && options.offset < INT32_MAX,
        "expected an offset whose matrix can be held, but got {}", options.offset);
  const std::int64_t side = x.shape().back() + std::abs(options.offset);
  Shape shape = x.shape();
  shape.erase(x.dim() - 1);
  shape.insert(std::min(dims[0], dims[1]), side);
  shape.insert(std::max(dims[0], dims[1]), side);
  return among_zeros(x, shape, Diagonal{options.offset, dims[0], dims[1]});
}

Tensor diag(const Tensor& x, StrictInt diagonal) {
  const Op op("diag");
  check(x.dim() == 1 || x.dim() == 2, "expected a vector or a matrix, but got shape {}", x.shape());
  return x.dim() == 1 ? diag_embed(x, {.offset = diagonal}) : clone(weft::diagonal(x, {.offset = diagonal}));
}

}  // namespace weft
