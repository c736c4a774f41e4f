#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/joining.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/ops/table/checks.hpp"

#include <random>

namespace weft::table {
namespace {

// Calls ops of the table one after another, each on values made from the leaves and from earlier results.
class Graph {
 public:
  Graph(std::vector<Tensor> leaves, std::uint32_t seed) : values_(std::move(leaves)), generator_(seed) {}

  // The op's name.
  const char* grow() {
    const Row& row = pick(all_rows());
    const Sample& sample = pick(row.samples);
    const Device device = values_.front().device();
    Call call{{}, sample.dims, sample.numbers, {.dtype = DType::float64, .device = device}};
    for (const Input& input : sample.inputs) {
      const bool is_free = input.kind == Input::Kind::variable && input.values.empty();
      const std::size_t position = call.tensors.size();
      if (!is_free) {
        call.tensors.push_back(make(input, DType::float64, device, position));
      } else if (position > 0 && input == sample.inputs[position - 1] && one_in(3)) {
        call.tensors.push_back(call.tensors.back());
      } else {
        call.tensors.push_back(argument(input, position));
      }
    }
    const Tensor result = row.run(call);
    if (result.requires_grad()) values_.push_back(where(isfinite(result), result, 0));
    return row.name;
  }

  // A number from each value.
  Tensor summary() const {
    std::vector<Tensor> sums;
    sums.reserve(values_.size());
    for (const Tensor& value : values_) {
      sums.push_back(sum(value * make(real(value.shape()), DType::float64, value.device(), sums.size())));
    }
    return stack(sums);
  }

 private:
  template <class T>
  const T& pick(const std::vector<T>& choices) {
    return choices[generator_() % choices.size()];
  }

  bool one_in(std::uint32_t chances) { return generator_() % chances == 0; }

  // An earlier value, brought into the input's range and seen in its shape through some view.
  Tensor argument(const Input& input, std::size_t position) {
    const Tensor source = pick(values_);
    Shape shape = input.shape;
    if (!shape.empty() && shape[0] > 1 && one_in(4)) shape[0] = 1;
    const std::int64_t step = one_in(2) ? 2 : 1;
    const std::int64_t count = shape.numel() * step;

    const Tensor flat = source.numel() == 0 ? flatten(sum(source)) : flatten(source);
    const Tensor tiled = narrow(repeat(flat, {count / flat.numel() + 1}), 0, 0, count);
    // Phases keep equal values apart, as ties have no derivative.
    const Tensor phases = make(real({count}), DType::float64, source.device(), values_.size() * 8 + position);
    const Tensor ranged = input.low + (input.high - input.low) * (0.5 + 0.5 * sin(tiled + phases));
    const Tensor strided = slice(ranged, 0, 0, count, step);
    if (shape.size() < 2 || one_in(2)) return expand(reshape(strided, shape), input.shape);
    std::swap(shape[0], shape.back());
    return expand(transpose(reshape(strided, shape), 0, -1), input.shape);
  }

  std::vector<Tensor> values_;
  std::mt19937 generator_;
};

}  // namespace

std::string random_graph_failure(std::uint32_t seed, Device device) {
  std::vector<Tensor> leaves;
  for (const Shape& shape : {Shape{2, 3}, Shape{}, Shape{3}, Shape{0, 2}}) {
    leaves.push_back(make(real(shape), DType::float64, device, seed + leaves.size()).requires_grad_());
  }
  std::string names;
  auto function = [&](const std::vector<Tensor>& inputs) {
    Graph graph(inputs, seed);
    names.clear();
    for (int op = 0; op < 8; ++op) names += std::string(graph.grow()) + " ";
    return graph.summary();
  };
  const std::string failure = gradgradcheck(function, leaves).failure;
  return failure.empty() ? "" : "seed " + std::to_string(seed) + ", " + names + "- " + failure;
}

}  // namespace weft::table
