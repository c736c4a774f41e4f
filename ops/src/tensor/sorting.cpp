#include <weft/indexing.hpp>
#include <weft/reductions.hpp>

#include "ops/src/tensor/parts.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft {

using namespace detail;

namespace {

// The first `count` along a wrapped dim, in sorted order.
ValuesAndIndices first_sorted(const Tensor& x, std::int64_t dim, std::int64_t count, bool descending) {
  const Shape shape = x.dim() > 0 ? with_size(x.shape(), dim, count) : x.shape();
  const Tensor indices = allocate(shape, DType::int64, x.device());
  if (indices.numel() > 0) {
    backend_of(x).argsort(x.dtype(), extent_around(x.shape(), dim), descending, size_along(indices, dim),
                          view_of(indices).as<std::int64_t>(), data_of(compact(x)));
  }
  return {gather(x, dim, indices), indices};
}

}  // namespace

ValuesAndIndices sort(const Tensor& x, const SortOptions& options) {
  const Op op("sort");
  const std::int64_t dim = wrap_dim(options.dim, x.dim());
  return first_sorted(x, dim, size_along(x, dim), options.descending);
}

ValuesAndIndices topk(const Tensor& x, StrictInt k, const TopkOptions& options) {
  const Op op("topk");
  const std::int64_t dim = wrap_dim(options.dim, x.dim());
  check(k >= 0 && k <= size_along(x, dim), "expected k between 0 and {}, but got {}", size_along(x, dim), k);
  return first_sorted(x, dim, k, options.largest);
}

}  // namespace weft
