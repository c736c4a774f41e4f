#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/parts.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <algorithm>

namespace weft {

using namespace detail;

namespace {

DType common_dtype(const std::vector<Tensor>& tensors) {
  check(!tensors.empty(), "expected at least one tensor, but got none");
  DType dtype = DType::boolean;
  for (const Tensor& x : tensors) {
    check_same_device(tensors.front(), x);
    dtype = promote(dtype, x.dtype());
  }
  return dtype;
}

// As in PyTorch, an empty vector may be joined to tensors of any shape.
bool is_empty_vector(const Tensor& x) { return x.dim() == 1 && x.numel() == 0; }

std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t total = 0;
  check(!__builtin_add_overflow(a, b, &total), "expected a size that fits, but {} + {} overflows", a, b);
  return total;
}

// `result` was made from x in some number of steps, perhaps none, that each copy.
Tensor cloned_if_view_of(const Tensor& result, const Tensor& x) {
  return result.impl().storage.get() == x.impl().storage.get() ? clone(result) : result;
}

// The last `count` positions of a dim go to its front.
Tensor rolled(const Tensor& x, std::int64_t dim, std::int64_t count) {
  const std::int64_t rest = x.shape()[dim] - count;
  Tensor result = allocate_like(x);
  backend_of(x).copy(view_of(Range{dim, 0, count}(result)), view_of(Range{dim, rest, count}(x)));
  backend_of(x).copy(view_of(Range{dim, count, rest}(result)), view_of(Range{dim, 0, rest}(x)));
  return record(std::move(result), {x},
                [=](Backward& back) { back.give(0, rolled(back.grad(), dim, rest)); });
}

// Reflection and replication look at the whole of x, even where the other end is cropped.
Tensor padded_from_edges(const Tensor& x, std::int64_t dim, std::int64_t before, std::int64_t after,
                         PadMode mode) {
  const std::int64_t last = x.shape()[dim] - 1;
  const std::int64_t amount = std::max(before, after);
  check(last >= 0 && (mode == PadMode::replicate || amount <= last),
        "expected more elements along dim {} to pad by {} from, but got shape {}", dim, amount, x.shape());
  auto picked = [&](std::int64_t start, std::int64_t end) {
    const Tensor positions = arange(start, end, {.device = x.device()});
    return index_select(
        x, dim, mode == PadMode::reflect ? last - abs(last - abs(positions)) : clamp(positions, 0, last));
  };
  const std::int64_t end = checked_sum(last + 1, after);
  // The middle is copied whole, which for a long signal is several times as fast as picking it.
  if (before > 0 && after > 0) return cat({picked(-before, 0), x, picked(last + 1, end)}, dim);
  return picked(-before, end);
}

Tensor padded_along(const Tensor& x, std::int64_t dim, std::int64_t before, std::int64_t after,
                    const PadOptions& options) {
  const std::int64_t size = x.shape()[dim];
  check(before >= -size && after >= -size && checked_sum(before, after) >= -size,
        "expected to crop at most the {} elements of dim {}, but got amounts {} and {}", size, dim, before,
        after);
  if (options.mode == PadMode::reflect || options.mode == PadMode::replicate) {
    return padded_from_edges(x, dim, before, after, options.mode);
  }

  const std::int64_t start = std::max<std::int64_t>(-before, 0);
  const std::int64_t length = size - start + std::min<std::int64_t>(after, 0);
  const Tensor middle = narrow(x, dim, start, length);
  before = std::max<std::int64_t>(before, 0);
  after = std::max<std::int64_t>(after, 0);
  if (options.mode == PadMode::circular) {
    check(before <= length && after <= length, "expected circular padding of at most {}, but got {} and {}",
          length, before, after);
    return cat({narrow(middle, dim, length - before, before), middle, narrow(middle, dim, 0, after)}, dim);
  }
  const Tensor value = filled({}, options.value, x.dtype(), x.device());
  auto border = [&](std::int64_t amount) { return expanded(value, with_size(x.shape(), dim, amount)); };
  return cat({border(before), middle, border(after)}, dim);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, StrictInt dim) {
  const Op op("cat");
  const DType dtype = common_dtype(tensors);
  const auto model = std::ranges::find_if_not(tensors, is_empty_vector);
  const Tensor& first = model == tensors.end() ? tensors.front() : *model;
  dim = wrap_existing_dim(dim, first);

  Shape shape = first.shape();
  shape[dim] = 0;
  std::vector<std::optional<Range>> places(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (first.dim() > 1 && is_empty_vector(tensors[i])) continue;
    Shape own = tensors[i].shape();
    const std::int64_t length = std::exchange(own[dim], shape[dim]);
    check(own == shape, "expected shapes that differ only in dim {}, but got {} and {} (tensor {})", dim,
          first.shape(), tensors[i].shape(), i);
    places[i] = Range{dim, shape[dim], length};
    shape[dim] = checked_sum(shape[dim], length);
  }

  Tensor result = allocate(shape, dtype, first.device());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (const auto& place = places[i]) {
      backend_of(result).copy(view_of((*place)(result)), view_of(tensors[i]));
    }
  }
  return record(std::move(result), pool::Vector<Operand>(tensors.begin(), tensors.end()),
                Repeatable{[places = std::move(places)](Backward& back) {
                  for (std::size_t i = 0; i < places.size(); ++i) {
                    if (!back.needs(i)) continue;
                    const std::optional<Range>& place = places[i];
                    back.give(i, place ? part_of(back.grad(), *place) : allocate_like(back.grad(), {0}));
                  }
                }});
}

Tensor stack(const std::vector<Tensor>& tensors, StrictInt dim) {
  const Op op("stack");
  const DType dtype = common_dtype(tensors);
  Shape shape = tensors.front().shape();
  dim = wrap_dim(dim, shape.size() + 1);
  const std::int64_t count = std::ssize(tensors);
  for (std::int64_t i = 0; i < count; ++i) {
    check(tensors[i].shape() == shape, "expected tensors of one shape, but got {} and {} (tensor {})", shape,
          tensors[i].shape(), i);
  }

  shape.insert(dim, count);
  Tensor result = allocate(shape, dtype, tensors.front().device());
  for (std::int64_t i = 0; i < count; ++i) {
    backend_of(result).copy(view_of(Position{dim, i}(result)), view_of(tensors[i]));
  }
  return record(std::move(result), pool::Vector<Operand>(tensors.begin(), tensors.end()),
                [dim, count](Backward& back) {
                  for (std::int64_t i = 0; i < count; ++i) {
                    if (back.needs(i)) back.give(i, part_of(back.grad(), Position{dim, i}));
                  }
                });
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  const Op op("repeat");
  check(repeats.size() >= x.dim(), "expected at least {} repeats, but got {}", x.dim(), repeats);
  Shape shape = x.shape();
  while (shape.size() < repeats.size()) shape.insert(0, 1);
  checked_numel({x.numel(), checked_numel(repeats)});

  // One dim at a time, which needs three dims where all at once would double them.
  Tensor result = reshape(x, shape);
  for (std::int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    if (repeats[dim] == 1) continue;
    const auto [outer, size, inner] = extent_around(shape, dim);
    const Tensor tiles = expand(reshape(result, {outer, 1, size * inner}), {-1, repeats[dim], -1});
    shape[dim] = checked_numel({size, repeats[dim]});
    result = reshape(clone(tiles), shape);
  }
  return cloned_if_view_of(result, x);
}

Tensor flip(const Tensor& x, const Dims& dims) {
  const Op op("flip");
  Shape backwards = x.strides();
  std::int64_t last = 0;
  for (const std::int64_t dim : wrap_dims(dims, x.dim())) {
    if (x.dim() == 0) break;
    last += (x.shape()[dim] - 1) * x.strides()[dim];
    backwards[dim] = -x.strides()[dim];
  }
  return record(unrecorded_copy(alias(x, x.shape(), backwards, last), x.dtype()), {x},
                [dims](Backward& back) { back.give(0, flip(back.grad(), dims)); });
}

Tensor roll(const Tensor& x, StrictInt shift) {
  const Op op("roll");
  return reshape(roll(flatten(x), shift, 0), x.shape());
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
  const Op op("roll");
  check(shifts.size() == dims.size(), "expected a shift for each of dims {}, but got {}", dims, shifts);
  Tensor result = x;
  for (std::int64_t i = 0; i < dims.size(); ++i) {
    const std::int64_t dim = wrap_existing_dim(dims[i], x);
    const std::int64_t size = x.shape()[dim];
    if (size == 0) continue;
    result = rolled(result, dim, (shifts[i] % size + size) % size);
  }
  return cloned_if_view_of(result, x);
}

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options) {
  const Op op("pad");
  check(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.dim(),
        "expected at most {} pairs of amounts, but got {} amounts", x.dim(), amounts.size());
  Tensor result = x;
  std::int64_t dim = x.dim() - 1;
  for (std::size_t i = 0; i < amounts.size(); i += 2, --dim) {
    if (amounts[i] == 0 && amounts[i + 1] == 0) continue;
    result = padded_along(result, dim, amounts[i], amounts[i + 1], options);
  }
  return cloned_if_view_of(result, x);
}

}  // namespace weft
