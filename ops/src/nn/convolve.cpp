// A convolution and its two gradients are one op, which computes any `ConvolutionFactor` from the other two.
// So its derivative is the op again, to any order.
#include "ops/src/nn/convolve.hpp"

#include <weft/autograd.hpp>
#include <weft/in_place.hpp>
#include <weft/indexing.hpp>
#include <weft/joining.hpp>
#include <weft/matmul.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/twin.hpp"

namespace weft::detail {
namespace {

// A `ConvolutionFactor` as an index, and as an input of the graph node.
enum FactorIndex : std::uint8_t { x_index, weight_index, y_index, bias_index };
using Factors = std::array<Tensor, 3>;

struct Problem {
  Windows windows;
  std::int64_t groups;
  std::array<Shape, 3> shapes;
};

// A signal as [channels, positions].
Tensor by_channel(const Tensor& signal) {
  return signal.dim() == 3 ? flatten(transpose(signal, 0, 1), 1) : signal;
}

void write_by_channel(const Tensor& signal, const Tensor& values) {
  const Tensor place = signal.dim() == 3 ? transpose(signal, 0, 1) : signal;
  copy_(place, reshape(values, place.shape()));
}

// The plain twin: products with the windows of a few outputs at a time. The wanted factor starts as zeros.
void plain_convolution(const Problem& problem, FactorIndex wanted, const Factors& factors) {
  const Tensor x = pad(by_channel(factors[x_index]), {0, 1});
  const Tensor y = unflatten(by_channel(factors[y_index]), 0, {problem.groups, -1});
  const Tensor weight = reshape(factors[weight_index], {problem.groups, y.size(1), -1});
  const WindowPositions windows(problem.windows, x.device());
  windows.for_each_chunk(x.size(0), [&](std::int64_t start, const Tensor& positions) {
    const Tensor outputs = narrow(y, 2, start, positions.size(1));
    if (wanted == x_index) {
      const Tensor spread = reshape(matmul(transpose(weight, 1, 2), outputs), {x.size(0), -1});
      return copy_(x, index_add(x, 1, flatten(positions), spread));
    }
    const Tensor seen =
        reshape(index_select(x, 1, flatten(positions)), {problem.groups, -1, positions.size(1)});
    if (wanted == y_index) return copy_(outputs, matmul(weight, seen));
    add_(weight, matmul(outputs, transpose(seen, 1, 2)));
  });
  if (wanted == x_index) write_by_channel(factors[x_index], slice(x, 1, 0, -1));
  if (wanted == y_index) write_by_channel(factors[y_index], y);
}

Signal with_data(Signal signal, const Tensor& values) {
  signal.data = data_of(values);
  signal.channels = values.shape()[values.dim() - 2];
  return signal;
}

// Fills the wanted factor. All are contiguous.
void compute(const Problem& problem, FactorIndex wanted, const Factors& factors, const Tensor& bias) {
  const Tensor& result = factors[wanted];
  const bool is_empty =
      std::ranges::any_of(factors, [](const Tensor& factor) { return factor.numel() == 0; });
  FusedKernels* kernels = is_empty ? nullptr : fused_kernels(result);
  const bool is_fused =
      kernels != nullptr && kernels->convolution({.dtype = result.dtype(),
                                                  .wanted = static_cast<ConvolutionFactor>(wanted),
                                                  .sliding = problem.windows.sliding(),
                                                  .vertical = problem.windows.vertical(),
                                                  .groups = problem.groups,
                                                  .x = with_data(problem.windows.input(), factors[x_index]),
                                                  .weight = data_of(factors[weight_index]),
                                                  .y = with_data(problem.windows.output(), factors[y_index]),
                                                  .bias = wanted == y_index ? data_of(bias) : nullptr});
  if (is_fused && wanted == y_index) return;
  const NoGrad unrecorded;
  if (!is_fused) zero_(result);
  if (!is_fused && !is_empty) plain_convolution(problem, wanted, factors);
  if (bias.defined()) add_(result, unsqueeze(bias, 1));
}

// Whatever `given` holds in the wanted factor's place is ignored.
Tensor factor_from_others(const Problem& problem, FactorIndex wanted, Factors given,
                          const Tensor& bias = {}) {
  given[wanted] = {};
  Factors factors{compact(given[0]), compact(given[1]), compact(given[2])};
  factors[wanted] = allocate_like(given[(wanted + 1) % 3], problem.shapes[wanted]);
  compute(problem, wanted, factors, compact(bias));
  const std::array<Saved, 3> saved{Saved(given[0]), Saved(given[1]), Saved(given[2])};
  return record(std::move(factors[wanted]), {given[0], given[1], given[2], bias},
                [problem, wanted, saved](Backward& back) {
                  const Tensor grad = back.is_recorded() ? back.grad() : compact(back.grad());
                  for (const FactorIndex input : {x_index, weight_index, y_index}) {
                    if (!back.needs(input)) continue;
                    Factors others;
                    for (std::size_t i = 0; i < others.size(); ++i) {
                      if (i != input) others[i] = i == wanted ? grad : *saved[i];
                    }
                    back.give(input, factor_from_others(problem, input, std::move(others)));
                  }
                  if (back.needs(bias_index))
                    back.give(bias_index, sum(grad, grad.dim() == 3 ? Dims{0, 2} : Dims{1}));
                });
}

}  // namespace

Tensor convolved(const Tensor& x, const Tensor& weight, const Tensor& bias, const Windows& windows,
                 std::int64_t groups) {
  Shape shape = x.shape();
  shape[x.dim() - 2] = weight.shape()[0];
  shape.back() = windows.output().channel_stride();
  return factor_from_others({windows, groups, {x.shape(), weight.shape(), shape}}, y_index,
                            {x, weight, Tensor()}, bias);
}

Tensor convolved_transposed(const Tensor& y, const Tensor& weight, const Tensor& bias, const Windows& windows,
                            std::int64_t groups) {
  Shape shape = y.shape();
  shape[y.dim() - 2] = weight.shape()[1] * groups;
  shape.back() = windows.input().channel_stride();
  return factor_from_others({windows, groups, {shape, weight.shape(), y.shape()}}, x_index,
                            {Tensor(), weight, y}, bias);
}

}  // namespace weft::detail
