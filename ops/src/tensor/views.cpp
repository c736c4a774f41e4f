#include <weft/creation.hpp>
#include <weft/indexing.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/parts.hpp"

#include <algorithm>

namespace weft {

using namespace detail;

namespace {

// The shape with its -1, if any, worked out so that it holds `numel` elements.
Shape inferred(const Shape& given, std::int64_t numel) {
  Shape shape = given;
  std::int64_t* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) {
    check(std::ranges::count(shape, -1) == 1, "expected at most one size of -1, but got {}", given);
    *unknown = 1;
    const std::int64_t known = checked_numel(shape);
    check(known > 0, "expected no -1 beside a size of 0, but got {}", given);
    *unknown = numel / known;
  }
  check(checked_numel(shape) == numel, "expected a shape of {} elements, but got {}", numel, given);
  return shape;
}

// Strides that show x's elements, in order, in another shape. From the last dim, each new size must fit
// into a run: neighbouring dims of x over which the elements are evenly spaced.
std::optional<Shape> strides_for(const Tensor& x, const Shape& shape) {
  if (x.is_contiguous()) return contiguous_strides(shape);
  Shape strides = shape;
  std::int64_t unused = x.dim();
  std::int64_t run = 1;
  std::int64_t spacing = 1;
  for (std::int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    while (run % shape[dim] != 0) {
      --unused;
      if (x.shape()[unused] == 1) continue;
      if (run == 1) spacing = x.strides()[unused];
      if (x.strides()[unused] != run * spacing) return std::nullopt;
      run *= x.shape()[unused];
    }
    strides[dim] = spacing;
    spacing *= shape[dim];
    run /= shape[dim];
  }
  return strides;
}

Tensor with_shape(const Tensor& x, const Shape& shape) {
  const std::optional<Shape> strides = strides_for(x, shape);
  Tensor result = strides ? alias(x, shape, *strides) : alias(compact(x), shape, contiguous_strides(shape));
  return record(std::move(result), {x},
                [original = x.shape()](Backward& back) { back.give(0, with_shape(back.grad(), original)); });
}

Tensor transposed(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
  Shape shape = x.shape();
  Shape strides = x.strides();
  if (dim0 != dim1) {  // as they are for a 0-d tensor, which has no sizes
    std::swap(shape[dim0], shape[dim1]);
    std::swap(strides[dim0], strides[dim1]);
  }
  return record(alias(x, shape, strides), {x},
                [dim0, dim1](Backward& back) { back.give(0, transposed(back.grad(), dim0, dim1)); });
}

// The dims from `first` up to `last` replaced by others.
Shape spliced(const Shape& shape, std::int64_t first, std::int64_t last, const Shape& sizes) {
  Shape result;
  for (std::int64_t dim = 0; dim < first; ++dim) result.push_back(shape[dim]);
  for (const std::int64_t size : sizes) result.push_back(size);
  for (std::int64_t dim = last; dim < shape.size(); ++dim) result.push_back(shape[dim]);
  return result;
}

// An empty or broadcast tensor takes no memory at any size, but each piece of it does.
std::vector<Tensor> room_for_pieces(const Tensor& x, std::int64_t dim, std::int64_t count) {
  constexpr std::int64_t most_without_elements = 1 << 22;
  check(count <= most_without_elements || (x.numel() > 0 && x.strides()[dim] > 0),
        "expected at most {} pieces of an empty or broadcast tensor, but got {} of shape {}",
        most_without_elements, count, x.shape());
  std::vector<Tensor> pieces;
  pieces.reserve(count);
  return pieces;
}

std::vector<Tensor> equal_pieces(const Tensor& x, std::int64_t dim, std::int64_t size, std::int64_t count) {
  std::vector<Tensor> pieces = room_for_pieces(x, dim, count);
  for (std::int64_t piece = 0; piece < count; ++piece) {
    const std::int64_t start = piece * size;
    pieces.push_back(part_of(x, Range{dim, start, std::min(size, x.shape()[dim] - start)}));
  }
  return pieces;
}

std::int64_t from_start(std::int64_t position, std::int64_t size) {
  return position < 0 ? position + size : position;
}

std::int64_t divided_up(std::int64_t total, std::int64_t size) {
  return total > 0 ? (total - 1) / size + 1 : 0;
}

}  // namespace

Tensor reshape(Tensor x, const Shape& shape) {
  const ViewOp op("reshape", x);
  return with_shape(x, inferred(shape, x.numel()));
}

Tensor view(Tensor x, const Shape& shape) {
  const ViewOp op("view", x);
  const Shape sizes = inferred(shape, x.numel());
  check(strides_for(x, sizes).has_value(),
        "expected strides that allow a view of shape {}, but got {} for shape {}; use reshape", sizes,
        x.strides(), x.shape());
  return with_shape(x, sizes);
}

Tensor flatten(Tensor x, StrictInt start_dim, StrictInt end_dim) {
  const ViewOp op("flatten", x);
  const std::int64_t first = wrap_dim(start_dim, x.dim());
  const std::int64_t last = wrap_dim(end_dim, x.dim());
  check(first <= last, "expected start_dim no later than end_dim, but got {} and {}", start_dim, end_dim);
  std::int64_t merged = 1;
  for (std::int64_t dim = first; dim <= last; ++dim) merged *= size_along(x, dim);
  return with_shape(x, spliced(x.shape(), first, last + 1, {merged}));
}

Tensor unflatten(Tensor x, StrictInt dim, const Shape& sizes) {
  const ViewOp op("unflatten", x);
  dim = wrap_existing_dim(dim, x);
  check(!sizes.empty(), "expected at least one size, but got none");
  const Shape shape = spliced(x.shape(), dim, dim + 1, inferred(sizes, x.shape()[dim]));
  checked_numel(shape);
  return with_shape(x, shape);
}

Tensor squeeze(const Tensor& x) {
  const Op op("squeeze");
  Shape shape;
  for (const std::int64_t size : x.shape()) {
    if (size != 1) shape.push_back(size);
  }
  return with_shape(x, shape);
}

Tensor squeeze(Tensor x, const Dims& dims) {
  const ViewOp op("squeeze", x);
  const Dims wrapped = wrap_dims(dims, x.dim());
  Shape shape;
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.shape()[dim] != 1 || std::ranges::count(wrapped, dim) == 0) shape.push_back(x.shape()[dim]);
  }
  return with_shape(x, shape);
}

Tensor unsqueeze(Tensor x, StrictInt dim) {
  const ViewOp op("unsqueeze", x);
  Shape shape = x.shape();
  shape.insert(wrap_dim(dim, x.dim() + 1), 1);
  return with_shape(x, shape);
}

Tensor transpose(Tensor x, StrictInt dim0, StrictInt dim1) {
  const ViewOp op("transpose", x);
  return transposed(x, wrap_dim(dim0, x.dim()), wrap_dim(dim1, x.dim()));
}

Tensor permute(Tensor x, const Dims& dims) {
  const ViewOp op("permute", x);
  check(dims.size() == x.dim(), "expected {} dims for shape {}, but got {}", x.dim(), x.shape(), dims);
  Shape shape;
  Shape strides;
  Dims inverse = dims;
  for (const std::int64_t dim : wrap_dims(dims, x.dim())) {
    inverse[dim] = shape.size();
    shape.push_back(x.shape()[dim]);
    strides.push_back(x.strides()[dim]);
  }
  return record(alias(x, shape, strides), {x},
                [inverse](Backward& back) { back.give(0, permute(back.grad(), inverse)); });
}

Tensor expand(const Tensor& x, const Shape& shape) {
  const Op op("expand");
  Shape sizes = shape;
  const std::int64_t leading = shape.size() - x.dim();
  for (std::int64_t dim = std::max<std::int64_t>(leading, 0); dim < shape.size(); ++dim) {
    if (shape[dim] == -1) sizes[dim] = x.shape()[dim - leading];
  }
  check(broadcasts_to(x.shape(), sizes), "expected a shape that {} broadcasts to, but got {}", x.shape(),
        shape);
  return expanded(x, sizes);
}

Tensor contiguous(const Tensor& x) {
  const Op op("contiguous");
  return x.is_contiguous() ? x : recorded_copy(x, x.dtype());
}

Tensor clone(const Tensor& x) {
  const Op op("clone");
  return recorded_copy(x, x.dtype());
}

Tensor slice(Tensor x, StrictInt dim, StrictInt start, StrictInt end, StrictInt step) {
  const ViewOp op("slice", x);
  dim = wrap_existing_dim(dim, x);
  check(step > 0, "expected a positive step, but got {}", step);
  const std::int64_t size = x.shape()[dim];
  start = std::clamp<std::int64_t>(from_start(start, size), 0, size);
  end = std::clamp<std::int64_t>(from_start(end, size), start, size);
  return part_of(x, Range{dim, start, divided_up(end - start, step), step});
}

Tensor narrow(Tensor x, StrictInt dim, StrictInt start, StrictInt length) {
  const ViewOp op("narrow", x);
  dim = wrap_existing_dim(dim, x);
  const std::int64_t size = x.shape()[dim];
  const std::int64_t first = from_start(start, size);
  check(first >= 0 && length >= 0 && length <= size - first,
        "expected a range within size {}, but got start {} and length {}", size, start, length);
  return part_of(x, Range{dim, first, length});
}

Tensor select(Tensor x, StrictInt dim, StrictInt index) {
  const ViewOp op("select", x);
  dim = wrap_existing_dim(dim, x);
  const std::int64_t size = x.shape()[dim];
  check(index >= -size && index < size, "expected an index in [{}, {}], but got {}", -size, size - 1, index);
  return part_of(x, Position{dim, from_start(index, size)});
}

std::vector<Tensor> split(const Tensor& x, StrictInt size, StrictInt dim) {
  const Op op("split");
  dim = wrap_existing_dim(dim, x);
  const std::int64_t total = x.shape()[dim];
  check(size > 0 || (size == 0 && total == 0), "expected a positive size, but got {}", size);
  return equal_pieces(x, dim, size, std::max<std::int64_t>(divided_up(total, size), 1));
}

std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes, StrictInt dim) {
  const Op op("split");
  dim = wrap_existing_dim(dim, x);
  const std::int64_t total = x.shape()[dim];
  std::vector<Tensor> pieces;
  pieces.reserve(sizes.size());
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    check(size >= 0 && size <= total - start, "expected sizes that add up to {}, but got {} after {}", total,
          size, start);
    pieces.push_back(part_of(x, Range{dim, start, size}));
    start += size;
  }
  check(start == total, "expected sizes that add up to {}, but got a sum of {}", total, start);
  return pieces;
}

std::vector<Tensor> chunk(const Tensor& x, StrictInt chunks, StrictInt dim) {
  const Op op("chunk");
  dim = wrap_existing_dim(dim, x);
  check(chunks > 0, "expected a positive number of chunks, but got {}", chunks);
  const std::int64_t total = x.shape()[dim];
  const std::int64_t size = divided_up(total, chunks);
  return equal_pieces(x, dim, size, total == 0 ? std::int64_t{chunks} : divided_up(total, size));
}

std::vector<Tensor> unbind(const Tensor& x, StrictInt dim) {
  const Op op("unbind");
  dim = wrap_existing_dim(dim, x);
  std::vector<Tensor> pieces = room_for_pieces(x, dim, x.shape()[dim]);
  for (std::int64_t index = 0; index < x.shape()[dim]; ++index) {
    pieces.push_back(part_of(x, Position{dim, index}));
  }
  return pieces;
}

Tensor unfold(Tensor x, StrictInt dim, StrictInt size, StrictInt step) {
  const ViewOp op("unfold", x);
  dim = wrap_dim(dim, x.dim());
  const std::int64_t total = size_along(x, dim);
  check(size >= 0 && size <= total, "expected a size between 0 and {}, but got {}", total, size);
  check(step > 0, "expected a positive step, but got {}", step);
  if (x.dim() == 0) return narrow(flatten(x), 0, 0, size);

  auto windows = [=](const Tensor& whole) {
    Shape shape = followed_by(with_size(whole.shape(), dim, (total - size) / step + 1), {size});
    Shape strides = followed_by(whole.strides(), {whole.strides()[dim]});
    if (shape[dim] > 1) strides[dim] *= step;
    return alias(whole, shape, strides);
  };
  if (step >= size) return part_of(x, windows);

  // Windows that overlap have their gradients added up by index.
  return record(windows(x), {x}, [original = x.shape(), dim, size, step](Backward& back) {
    const Tensor& grad = back.grad();
    Dims order;
    for (std::int64_t d = 0; d < original.size(); ++d) order.push_back(d);
    order.insert(dim + 1, original.size());
    const Tensor positions = unfold(arange(original[dim], {.device = grad.device()}), 0, size, step);
    back.give(0, index_add(filled(original, 0, grad.dtype(), grad.device()), dim, flatten(positions),
                           flatten(permute(grad, order), dim, dim + 1)));
  });
}

}  // namespace weft
