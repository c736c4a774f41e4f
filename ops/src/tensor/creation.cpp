#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace weft {

using namespace detail;

namespace {

// Options with their defaults filled in, checked before anything is made or drawn.
struct ResolvedOptions {
  ResolvedOptions(const TensorOptions& options, DType default_dtype, Device default_device)
      : dtype(options.dtype.value_or(default_dtype)),
        device(options.device.value_or(default_device)),
        requires_grad(options.requires_grad) {
    check(!requires_grad || is_floating_point(dtype),
          "expected float32 or float64 for a tensor that requires a gradient, but got {}", dtype);
  }
  ResolvedOptions(const TensorOptions& options, DType default_dtype)
      : ResolvedOptions(options,
                        default_dtype == DType::float32 ? this_thread.default_real_dtype : default_dtype,
                        cpu_device()) {}
  ResolvedOptions(const TensorOptions& options, const Tensor& model)
      : ResolvedOptions(options, model.dtype(), model.device()) {}

  // Takes fresh values that are already on the device.
  Tensor finish(Tensor values) const {
    if (values.dtype() != dtype) values = unrecorded_copy(values, dtype);
    if (requires_grad) values.requires_grad_();
    return values;
  }

  Tensor full(const Shape& shape, Scalar value) const { return finish(filled(shape, value, dtype, device)); }

  DType dtype;
  Device device;
  bool requires_grad;
};

// Appends the numbers in row-major order.
void collect(const NestedList& list, const Shape& shape, std::int64_t depth, std::vector<Scalar>& numbers) {
  const bool fits = depth == shape.size() ? list.number.has_value()
                                          : !list.number && std::ssize(list.items) == shape[depth];
  check(fits, "expected nested lists of shape {}, but got a ragged one at depth {}", shape, depth);
  if (list.number) numbers.push_back(*list.number);
  for (const NestedList& item : list.items) collect(item, shape, depth + 1, numbers);
}

template <class T>
Tensor uploaded_as(const std::vector<Scalar>& numbers, const Shape& shape, Device device) {
  std::vector<T> values(numbers.size());
  std::ranges::transform(numbers, values.begin(), &Scalar::to<T>);
  return uploaded(values.data(), shape, dtype_of<T>, device);
}

void check_strides(const Shape& shape, const Shape& strides) {
  check(strides.size() == shape.size(), "expected a stride for each dim of {}, but got {}", shape, strides);
  double reach = 0;
  for (std::int64_t dim = 0; dim < shape.size(); ++dim) {
    check(strides[dim] >= 0, "expected strides that are not negative, but got {}", strides);
    reach += static_cast<double>(strides[dim]) * static_cast<double>(std::max<std::int64_t>(shape[dim], 1));
  }
  check(reach < 0x1p59, "expected strides that stay within memory, but got {} for shape {}", strides, shape);
}

// Values that come from the host are refused where int64 cannot hold them.
Tensor from_host_values(const Tensor& values, const ResolvedOptions& resolved) {
  if (resolved.dtype == DType::int64 && is_floating_point(values.dtype())) values.to_vector<std::int64_t>();
  return resolved.finish(values);
}

// In the dtype that is asked for, or in one that converts to it.
Tensor evenly_spaced(std::int64_t count, Scalar first, Scalar step, const ResolvedOptions& resolved) {
  const bool is_whole = !is_floating_point(promote(first.dtype(), step.dtype()));
  const DType exact = is_whole ? DType::int64 : DType::float64;
  Tensor result =
      allocate({count}, is_floating_point(resolved.dtype) ? resolved.dtype : exact, resolved.device);
  backend_of(resolved.device).iota(view_of(result), first, step);
  return result;
}

// Exact, where a double would round the large ones.
std::int64_t integer_steps(std::int64_t start, std::int64_t end, std::int64_t step) {
  std::int64_t span = 0;
  check(!__builtin_sub_overflow(end, start, &span) && span != INT64_MIN,
        "expected a range that int64 can measure, but got {} to {}", start, end);
  return span / step + (span % step != 0 ? 1 : 0);
}

Tensor random_tensor(const Shape& shape, DType dtype, Device device, Distribution distribution,
                     std::uint64_t bound = 0) {
  Tensor result = allocate(shape, dtype, device);
  backend_of(device).random({.distribution = distribution, .stream = next_random_stream(), .bound = bound},
                            view_of(result));
  return result;
}

Tensor random_reals(const Shape& shape, const ResolvedOptions& resolved, Distribution distribution) {
  check(is_floating_point(resolved.dtype), "expected float32 or float64, but got {}", resolved.dtype);
  return resolved.finish(random_tensor(shape, resolved.dtype, resolved.device, distribution));
}

// For each target, how many of its row's rising `edges` are no greater: one binary search for them all.
Tensor edges_below(const Tensor& edges, const Tensor& targets) {
  const std::int64_t count = edges.size(-1);
  Tensor found = zeros_like(targets, {.dtype = DType::int64});
  for (auto step = std::bit_floor(static_cast<std::uint64_t>(count)); step > 0; step /= 2) {
    const Tensor probe = minimum(found + step, count);
    found = where(gather(edges, -1, probe - 1) <= targets, probe, found);
  }
  return found;
}

}  // namespace

Tensor detail::from_host(const void* values, std::size_t count, DType dtype, const Shape& shape,
                         const TensorOptions& options) {
  const Op op("from_vector");
  const ResolvedOptions resolved(options, dtype);
  check(std::cmp_equal(checked_numel(shape), count), "expected {} values for shape {}, but got {}",
        shape.numel(), shape, count);
  return from_host_values(uploaded(values, shape, dtype, resolved.device), resolved);
}

Tensor detail::borrow_buffer(Buffer buffer, const Shape& shape, const std::optional<Shape>& strides,
                             std::optional<Device> device) {
  const Op op(strides ? "borrow_strided" : "borrow");
  check(buffer.data != nullptr || checked_numel(shape) == 0, "expected a buffer for shape {}, but got null",
        shape);
  const Tensor row_major =
      borrowed(const_cast<void*>(buffer.data), shape, buffer.dtype, device.value_or(cpu_device()),
               buffer.is_const ? Permission::read_only : Permission::writable);
  if (strides) check_strides(shape, *strides);
  return strides ? alias(row_major, shape, *strides) : row_major;
}

Tensor tensor(const NestedList& values, const TensorOptions& options) {
  const Op op("tensor");
  Shape shape;
  for (const NestedList* list = &values; !list->number; list = list->items.data()) {
    shape.push_back(std::ssize(list->items));
    if (list->items.empty()) break;
  }
  std::vector<Scalar> numbers;
  collect(values, shape, 0, numbers);

  DType dtype = numbers.empty() ? DType::float32 : DType::boolean;
  for (const Scalar& number : numbers) dtype = promote(dtype, number.dtype());
  const ResolvedOptions resolved(options, dtype);
  if (!is_floating_point(dtype)) {
    return resolved.finish(uploaded_as<std::int64_t>(numbers, shape, resolved.device));
  }
  return from_host_values(uploaded_as<double>(numbers, shape, resolved.device), resolved);
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
  const Op op("zeros");
  return ResolvedOptions(options, DType::float32).full(shape, 0);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
  const Op op("ones");
  return ResolvedOptions(options, DType::float32).full(shape, 1);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  const Op op("full");
  return ResolvedOptions(options, value.dtype()).full(shape, value);
}

Tensor zeros_like(const Tensor& x, const TensorOptions& options) {
  const Op op("zeros_like");
  return ResolvedOptions(options, x).full(x.shape(), 0);
}

Tensor ones_like(const Tensor& x, const TensorOptions& options) {
  const Op op("ones_like");
  return ResolvedOptions(options, x).full(x.shape(), 1);
}

Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options) {
  const Op op("full_like");
  return ResolvedOptions(options, x).full(x.shape(), value);
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(Scalar start, Scalar end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const Op op("arange");
  const DType dtype = promote(promote(start.dtype(), end.dtype()), promote(step.dtype(), DType::int64));
  const ResolvedOptions resolved(options, dtype);
  const double steps = (end.to<double>() - start.to<double>()) / step.to<double>();
  check(steps >= 0 && steps < 0x1p62, "expected a step that leads from {} to {}, but got {}",
        start.to<double>(), end.to<double>(), step.to<double>());

  const std::int64_t count =
      dtype == DType::int64
          ? integer_steps(start.to<std::int64_t>(), end.to<std::int64_t>(), step.to<std::int64_t>())
          : static_cast<std::int64_t>(std::ceil(steps));
  return resolved.finish(evenly_spaced(count, start, step, resolved));
}

Tensor linspace(double start, double end, StrictInt steps, const TensorOptions& options) {
  const Op op("linspace");
  const ResolvedOptions resolved(options, DType::float32);
  check(steps >= 0, "expected a number of steps that is not negative, but got {}", steps);
  if (steps <= 1) return resolved.full({steps}, start);
  if (std::isfinite(start) && std::isfinite(end) && std::isinf(end - start)) {
    return resolved.finish(
        2 * linspace(start / 2, end / 2, steps, {.dtype = DType::float64, .device = resolved.device}));
  }
  const double step = (end - start) / static_cast<double>(steps - 1);
  // Each half counts from its own end, so that both ends are exact.
  return resolved.finish(cat({evenly_spaced(steps / 2, start, step, resolved),
                              flip(evenly_spaced(steps - steps / 2, end, -step, resolved), 0)}));
}

Tensor eye(StrictInt size, const TensorOptions& options) { return eye(size, size, options); }

Tensor eye(StrictInt rows, StrictInt columns, const TensorOptions& options) {
  const Op op("eye");
  Tensor result = ResolvedOptions(options, DType::float32).full({rows, columns}, 0);
  const Tensor diagonal = alias(result, {std::min(rows, columns)}, {columns + 1});
  backend_of(result).copy(view_of(diagonal), Immediate(1, result.dtype()).view());
  return result;
}

Tensor one_hot(const Tensor& indices, StrictInt num_classes) {
  const Op op("one_hot");
  check(indices.dtype() == DType::int64, "expected int64 indices, but got {}", indices.dtype());
  if (num_classes == -1) {
    check(indices.numel() > 0, "expected num_classes or some indices to tell it from, but got neither");
    num_classes = std::clamp<std::int64_t>(max(indices).item<std::int64_t>(), 0, INT64_MAX - 1) + 1;
  }
  const Shape shape = followed_by(indices.shape(), {num_classes});
  return scatter(expanded(filled({}, 0, DType::int64, indices.device()), shape), -1, unsqueeze(indices, -1),
                 1);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  const Op op("rand");
  return random_reals(shape, ResolvedOptions(options, DType::float32), Distribution::uniform);
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  const Op op("randn");
  return random_reals(shape, ResolvedOptions(options, DType::float32), Distribution::normal);
}

Tensor rand_like(const Tensor& x, const TensorOptions& options) {
  const Op op("rand_like");
  return random_reals(x.shape(), ResolvedOptions(options, x), Distribution::uniform);
}

Tensor randn_like(const Tensor& x, const TensorOptions& options) {
  const Op op("randn_like");
  return random_reals(x.shape(), ResolvedOptions(options, x), Distribution::normal);
}

Tensor randint(StrictInt high, const Shape& shape, const TensorOptions& options) {
  return randint(0, high, shape, options);
}

Tensor randint(StrictInt low, StrictInt high, const Shape& shape, const TensorOptions& options) {
  const Op op("randint");
  const ResolvedOptions resolved(options, DType::int64);
  check(low < high, "expected low below high, but got {} and {}", low, high);
  const Tensor offsets =
      random_tensor(shape, DType::int64, resolved.device, Distribution::integer, integer_steps(low, high, 1));
  return resolved.finish(low == 0 ? offsets : offsets + std::int64_t{low});
}

Tensor randperm(StrictInt count, const TensorOptions& options) {
  const Op op("randperm");
  const ResolvedOptions resolved(options, DType::int64);
  return resolved.finish(
      sort(random_tensor({count}, DType::int64, resolved.device, Distribution::integer)).indices);
}

Tensor bernoulli(const Tensor& probabilities) {
  const Op op("bernoulli");
  check_floating(probabilities, "the probabilities");
  check_all(logical_and(probabilities >= 0, probabilities <= 1),
            "expected probabilities between 0 and 1, but got others");
  return to(rand_like(probabilities) < probabilities, probabilities.dtype());
}

Tensor multinomial(const Tensor& weights, StrictInt num_samples, const MultinomialOptions& options) {
  const Op op("multinomial");
  check_floating(weights, "the weights");
  check(weights.dim() == 1 || weights.dim() == 2, "expected weights of shape [C] or [N, C], but got {}",
        weights.shape());
  check(num_samples > 0, "expected a positive num_samples, but got {}", num_samples);
  const Tensor mass = unrecorded_copy(weights, DType::float64);
  check_all(logical_and(all(mass >= 0, -1), isfinite(sum(mass, -1))),
            "expected finite weights that are not negative, but got others; for logits, use nn::sample");
  const std::int64_t needed = options.replacement ? 1 : std::int64_t{num_samples};
  const char* too_few = "expected at least {} positive weights in each row, but got fewer";
  check(mass.size(-1) >= needed, too_few, needed);
  check_all(sum(mass > 0, -1) >= needed, too_few, needed);

  if (num_samples == 1 || !options.replacement) {
    // A race of exponential clocks, each running at its weight's rate.
    const Tensor speed = mass / abs(log(rand_like(mass)));
    return num_samples == 1 ? argmax(speed, -1, {.keepdim = true}) : topk(speed, num_samples).indices;
  }
  const Tensor edges = cumsum(mass, -1);
  const Shape shape = with_size(mass.shape(), -1, num_samples);
  const Tensor fractions = rand(shape, {.dtype = DType::float64, .device = mass.device()});
  return edges_below(edges, fractions * slice(edges, -1, -1));
}

}  // namespace weft
