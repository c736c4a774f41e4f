#include "ops/src/tensor/indexing.hpp"

#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/parts.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <algorithm>

namespace weft {

using namespace detail;

namespace {

// How an index pairs a dense tensor with a table: it names a position along `dim` for each element, or for
// each whole slice.
struct Lookup {
  std::int64_t dim;
  bool per_element;

  Indexing pair(const Tensor& dense, const Tensor& index, const Tensor& table) const {
    Indexing indexing{
        .dense = view_of(dense), .index = view_of(index), .first = view_of(table), .size = 1, .step = 0};
    if (table.dim() == 0) return indexing;
    if (per_element && dense.dim() == table.dim()) indexing.first.shape = dense.shape();
    indexing.first.shape[dim] = 1;
    indexing.size = table.shape()[dim];
    indexing.step = table.strides()[dim];
    for (std::int64_t after = dim + 1; !per_element && after < table.dim(); ++after) {
      indexing.index.shape.push_back(1);
      indexing.index.strides.push_back(0);
    }
    return indexing;
  }
};

Tensor checked_index(const Tensor& index, const Tensor& x) {
  check(index.dtype() == DType::int64, "expected int64 indices, but got {}", index.dtype());
  check_same_device(x, index);
  return overlaps_itself(index) ? index : compact(index);
}

Tensor broadcast_number(const Shape& shape, Scalar value, const Tensor& like) {
  return expanded(filled({}, value, like.dtype(), like.device()), shape);
}

Tensor run_gather(const Tensor& table, const Tensor& index, Lookup lookup, const Shape& shape) {
  Tensor result = allocate_like(table, shape);
  backend_of(table).gather(lookup.pair(result, index, table));
  return result;
}

void run_scatter(const Tensor& table, const Tensor& index, Lookup lookup, const Tensor& dense, bool add) {
  backend_of(table).scatter(lookup.pair(dense, index, table), add);
}

Tensor gathered(const Tensor& table, const Tensor& index, Lookup lookup, const Shape& shape);

Tensor scattered(const Tensor& table, const Tensor& index, Lookup lookup, const Tensor& dense, bool add) {
  Tensor result = unrecorded_copy(table, table.dtype());
  run_scatter(result, index, lookup, dense, add);
  return record(std::move(result), {table, dense},
                [index = Saved(index), lookup, shape = dense.shape(), add](Backward& back) {
                  const Tensor& grad = back.grad();
                  if (add) {
                    back.give(0, grad);
                  } else if (back.needs(0)) {
                    back.give(0, scattered(grad, *index, lookup, broadcast_number(shape, 0, grad), false));
                  }
                  if (back.needs(1)) back.give(1, gathered(grad, *index, lookup, shape));
                });
}

Tensor gathered(const Tensor& table, const Tensor& index, Lookup lookup, const Shape& shape) {
  return record(run_gather(table, index, lookup, shape), {table},
                [index = Saved(index), lookup](Backward& back) {
                  auto add = [&](const Tensor& total, const Tensor& part) {
                    run_scatter(total, *index, lookup, part, true);
                  };
                  auto read = [index, lookup, shape = back.grad().shape()](const Tensor& whole) {
                    return gathered(whole, *index, lookup, shape);
                  };
                  give_part(back, add, read);
                });
}

constexpr std::int64_t no_dim = -1;

// Refuses an index that sticks out of x in any dim but one.
void check_covers(const Tensor& x, const Tensor& index, std::int64_t except, const char* argument) {
  const std::int64_t rank = std::max<std::int64_t>(x.dim(), 1);
  bool covers = rank == std::max<std::int64_t>(index.dim(), 1);
  for (std::int64_t dim = 0; covers && dim < rank; ++dim) {
    covers = dim == except || size_along(index, dim) <= size_along(x, dim);
  }
  check(covers, "expected an index that fits within {} of shape {} and has as many dims, but got shape {}",
        argument, x.shape(), index.shape());
}

// The corner of x that the index lies over.
Tensor cropped_to_index(Tensor x, const Tensor& index) {
  for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
    const std::int64_t size = size_along(index, dim);
    if (size < x.shape()[dim]) x = part_of(x, Range{dim, 0, size});
  }
  return x;
}

Tensor scatter_elements(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source,
                        bool add) {
  dim = wrap_dim(dim, x.dim());
  const Tensor positions = checked_index(index, x);
  check_like(source, x, "the source");
  const Lookup lookup{.dim = dim, .per_element = true};
  if (index.numel() == 0) return scattered(x, positions, lookup, narrow(flatten(source), 0, 0, 0), add);
  check_covers(x, index, dim, "x");
  check_covers(source, index, no_dim, "the source");
  return scattered(x, positions, lookup, cropped_to_index(source, index), add);
}

// The shape of the slices of x that a vector of indices names.
Shape selected_shape(const Tensor& x, std::int64_t dim, const Tensor& index) {
  check(index.dim() <= 1, "expected a vector of indices, but got shape {}", index.shape());
  check(x.dim() > 0 || index.numel() == 1, "expected one index for a 0-d tensor, but got {}", index.numel());
  return x.dim() > 0 ? with_size(x.shape(), dim, index.numel()) : x.shape();
}

// Where a mask is true, counted as if it were flat. The result's size depends on it, so the host reads it.
Tensor flat_positions(const Tensor& mask) {
  const Tensor chosen = compact(to(mask, cpu_device()));
  const Tensor positions = allocate({chosen.numel() + 1}, DType::int64, cpu_device());
  auto* const found = view_of(positions).as<std::int64_t>();
  std::int64_t count = 0;
  for (std::int64_t i = 0; const bool is_chosen : std::span(chosen.data<bool>(), chosen.numel())) {
    found[count] = i++;
    count += is_chosen ? 1 : 0;
  }
  return uploaded(found, {count}, DType::int64, mask.device());
}

// Each position below `size`, as often as its count says.
Tensor repeated_positions(const Tensor& repeats, std::int64_t size) {
  check(broadcasts_to(repeats.shape(), {size}), "expected one count or {}, but got repeats of shape {}", size,
        repeats.shape());
  const std::vector<std::int64_t> counts = expanded(repeats, {size}).to_vector<std::int64_t>();
  std::int64_t total = 0;
  for (const std::int64_t count : counts) {
    check(count >= 0, "expected repeats that are not negative, but got {}", count);
    check(count <= INT64_MAX - total, "expected repeats whose sum fits an int64");
    total += count;
  }
  const Tensor positions = allocate({total}, DType::int64, cpu_device());
  auto* next = positions.mutable_data<std::int64_t>();
  for (std::int64_t i = 0; const std::int64_t count : counts) next = std::fill_n(next, count, i++);
  return to(positions, repeats.device());
}

}  // namespace

void detail::take_slices(const Tensor& slices, const Tensor& table, std::int64_t dim, const Tensor& index) {
  backend_of(table).gather(Lookup{.dim = dim, .per_element = false}.pair(slices, index, table));
}

void detail::put_slices(const Tensor& table, std::int64_t dim, const Tensor& index, const Tensor& slices,
                        bool add) {
  run_scatter(table, index, {.dim = dim, .per_element = false}, slices, add);
}

Tensor gather(const Tensor& x, StrictInt dim, const Tensor& index) {
  const Op op("gather");
  dim = wrap_dim(dim, x.dim());
  const Tensor positions = checked_index(index, x);
  // As in PyTorch, an empty index may have any shape.
  if (index.numel() > 0) check_covers(x, index, dim, "x");
  return gathered(x, positions, {.dim = dim, .per_element = true}, index.shape());
}

Tensor scatter(const Tensor& x, StrictInt dim, const Tensor& index, Operand source) {
  const Op op("scatter");
  const Tensor values =
      source.is_tensor() ? source.tensor() : broadcast_number(index.shape(), source.number(), x);
  return scatter_elements(x, dim, index, values, false);
}

Tensor scatter_add(const Tensor& x, StrictInt dim, const Tensor& index, const Tensor& source) {
  const Op op("scatter_add");
  return scatter_elements(x, dim, index, source, true);
}

Tensor index_select(const Tensor& x, StrictInt dim, const Tensor& index) {
  const Op op("index_select");
  dim = wrap_dim(dim, x.dim());
  return gathered(x, checked_index(index, x), {.dim = dim, .per_element = false},
                  selected_shape(x, dim, index));
}

Tensor index_add(const Tensor& x, StrictInt dim, const Tensor& index, const Tensor& source,
                 const IndexAddOptions& options) {
  const Op op("index_add");
  dim = wrap_dim(dim, x.dim());
  check_like(source, x, "the source");
  check_shape(source, selected_shape(x, dim, index), "a source");
  const Tensor scaled = options.alpha.to<double>() == 1 ? source : source * options.alpha;
  check(scaled.dtype() == x.dtype(), "expected an alpha that {} can hold, but got {}", x.dtype(),
        options.alpha.to<double>());
  return scattered(x, checked_index(index, x), {.dim = dim, .per_element = false}, scaled, true);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const Op op("masked_select");
  check(mask.dtype() == DType::boolean, "expected a boolean mask, but got {}", mask.dtype());
  check_same_device(x, mask);
  const Shape shape = broadcast_shapes(x.shape(), mask.shape());
  return index_select(flatten(expanded(x, shape)), 0, flat_positions(expanded(mask, shape)));
}

Tensor nonzero(const Tensor& x) {
  const Op op("nonzero");
  const Tensor positions = unsqueeze(flat_positions(x != 0), 1);
  if (x.dim() == 0 || x.numel() == 0) return allocate_like(positions, {positions.size(0), x.dim()});
  auto as_tensor = [&](const Shape& sizes) {
    return uploaded(sizes.begin(), {x.dim()}, DType::int64, x.device());
  };
  return floor_divide(positions, as_tensor(contiguous_strides(x.shape()))) % as_tensor(x.shape());
}

Tensor repeat_interleave(const Tensor& x, Operand repeats, std::optional<StrictInt> dim) {
  const Op op("repeat_interleave");
  if (!dim) return repeat_interleave(flatten(x), repeats, 0);
  const std::int64_t along = wrap_existing_dim(*dim, x);
  const DType dtype = repeats.is_tensor() ? repeats.tensor().dtype() : repeats.number().dtype();
  check(dtype == DType::int64, "expected integers for the repeats, but got {}", dtype);
  if (repeats.is_tensor()) {
    check_same_device(x, repeats.tensor());
    return index_select(x, along, repeated_positions(repeats.tensor(), x.size(along)));
  }
  const auto count = repeats.number().to<std::int64_t>();
  check(count >= 0, "expected repeats that are not negative, but got {}", count);
  const Tensor once = unsqueeze(x, along + 1);
  return flatten(clone(expand(once, with_size(once.shape(), along + 1, count))), along, along + 1);
}

Tensor embedding(const Tensor& indices, const Tensor& weight, const EmbeddingFuncOptions& options) {
  const Op op("embedding");
  check(weight.dim() == 2, "expected a weight of shape [V, D], but got {}", weight.shape());
  constexpr Lookup rows{.dim = 0, .per_element = false};
  const Tensor index = checked_index(indices, weight);
  const Shape shape = followed_by(index.shape(), {weight.shape()[1]});
  if (!options.padding_idx) return gathered(weight, index, rows, shape);

  const std::int64_t count = weight.shape()[0];
  const std::int64_t given = *options.padding_idx;
  check(given >= -count && given < count, "expected padding_idx in [{}, {}], but got {}", -count, count - 1,
        given);
  const Position padding{.dim = 0, .index = given < 0 ? given + count : given};
  auto derivative = [index = Saved(index), rows, padding](Backward& back) {
    // Putting one row back is cheaper than masking the whole gradient.
    auto add = [&](const Tensor& total, const Tensor& part) {
      const Tensor row = padding(total);
      const Tensor before = unrecorded_copy(row, row.dtype());
      run_scatter(total, *index, rows, part, true);
      backend_of(row).copy(view_of(row), view_of(before));
    };
    auto read = [index, padding](const Tensor& whole) {
      return masked_fill(embedding(*index, whole), unsqueeze(*index == padding.index, -1), 0);
    };
    give_part(back, add, read);
  };
  return record(run_gather(weight, index, rows, shape), {weight}, std::move(derivative));
}

}  // namespace weft
