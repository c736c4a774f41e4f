// `x[index]`, to read and to write.
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/in_place.hpp"
#include "ops/src/tensor/indexing.hpp"

#include <algorithm>

namespace weft {

using namespace detail;

namespace {

std::vector<std::int64_t> wrapped_indices(const Tensor& x, const Tensor& indices) {
  check(x.dim() > 0, "expected a tensor with dimensions, but got a 0-d one");
  const std::int64_t size = x.shape()[0];
  std::vector<std::int64_t> rows = indices.to_vector<std::int64_t>();
  for (std::int64_t& row : rows) {
    check(row >= -size && row < size, "expected indices in [{}, {}], but got {}", -size, size - 1, row);
    if (row < 0) row += size;
  }
  return rows;
}

std::vector<std::int64_t> true_positions(const Tensor& x, const Tensor& mask) {
  check(mask.dim() <= x.dim() && std::equal(mask.shape().begin(), mask.shape().end(), x.shape().begin()),
        "expected a mask over the leading dims of {}, but got shape {}", x.shape(), mask.shape());
  std::vector<std::uint8_t> flags(mask.numel());
  backend_of(mask).download(flags.data(), data_of(compact(mask)), flags.size());
  std::vector<std::int64_t> rows;
  for (std::int64_t i = 0; i < std::ssize(flags); ++i) {
    if (flags[i] != 0) rows.push_back(i);
  }
  return rows;
}

}  // namespace

Tensor Tensor::operator[](StrictInt index) const& {
  const Op op("operator[]");
  return select(*this, 0, index);
}

// The temporary is released at once, so that `check_not_lost` can refuse `x[mask][0] = y`.
Tensor Tensor::operator[](StrictInt index) && {
  const Tensor whole = std::move(*this);
  return whole[index];
}

Selection Tensor::operator[](const Tensor& index) const& { return {*this, index}; }
Selection Tensor::operator[](const Tensor& index) && { return {std::move(*this), index}; }

Selection::Selection(Tensor origin, const Tensor& index) : origin_(std::move(origin)) {
  const Op op("operator[]");
  const Tensor& x = origin_;
  const bool is_mask = index.dtype() == DType::boolean;
  check(is_mask || index.dtype() == DType::int64, "expected int64 indices or a boolean mask, but got {}",
        index.dtype());
  const std::vector<std::int64_t> rows = is_mask ? true_positions(x, index) : wrapped_indices(x, index);
  rows_ = from_vector(rows, {std::ssize(rows)}, {.device = x.device()});

  const std::int64_t indexed_dims = is_mask ? index.dim() : 1;
  Shape shape = is_mask ? rows_.shape() : index.shape();
  for (std::int64_t dim = indexed_dims; dim < x.dim(); ++dim) {
    shape.push_back(x.shape()[dim]);
    row_size_ *= x.shape()[dim];
  }
  const Tensor table = indexed_dims == 0 ? unsqueeze(x, 0) : flatten(x, 0, indexed_dims - 1);
  Tensor::operator=(reshape(index_select(table, 0, rows_), shape));
}

void Selection::operator=(const Tensor& source) && {  // NOLINT(misc-unconventional-assign-operator)
  const Op op("operator=");
  check_not_lost(origin_);
  check_may_write(origin_, source);
  const Tensor values = allocate_like(*this);
  copy_(values, without_extra_dims(source, dim()));
  if (values.numel() == 0) return;

  const Tensor table = compact(origin_);
  mark_changed(table);
  put_slices(reshape(table.detach(), {-1, row_size_}), 0, flatten(rows_), reshape(values, {-1, row_size_}),
             false);
  if (!table.is_same(origin_)) copy_(origin_, table);
}

void Selection::assign_number(Scalar value) {
  const Op op("operator=");
  const Tensor source = filled({}, value, dtype(), device());
  std::move(*this) = source;
}

}  // namespace weft
