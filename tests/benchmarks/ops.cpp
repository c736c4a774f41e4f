// Weft's side of ops.py. It lists the cases, then answers each line of input with a time.
#include "tests/benchmarks/op_cases.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <iostream>

using namespace weft;
using namespace weft::bench;

namespace {

// The same recipe as `make_inputs` in ops.py.
Inputs make_inputs(std::int64_t rows, std::int64_t columns, const std::string& layout, DType dtype) {
  const Shape shape{rows, columns};
  auto first = [&](const Tensor& x) {
    return layout == "transposed" ? transpose(contiguous(transpose(x, 0, 1)), 0, 1) : x;
  };
  auto second = [&](const Tensor& x) { return layout == "broadcast" ? clone(select(x, 0, 0)) : x; };
  auto numbers = [&](const Tensor& x) {
    if (dtype == DType::boolean) return x > 0;
    return is_floating_point(dtype) ? to(x, dtype).requires_grad_() : to(x * 100, dtype);
  };
  Inputs in{.rows = rows, .columns = columns};
  in.a = numbers(first(randn(shape)));
  in.b = numbers(second(randn(shape)));
  in.p = numbers(first(rand(shape) + 0.5));
  in.v = numbers(randn({columns}));
  in.w = numbers(randn({16, columns}));
  in.d = clone(in.p.detach());
  in.q = to(rand(shape), is_floating_point(dtype) ? dtype : DType::float32);
  in.m = second(in.q < 0.5);
  in.i = randint(columns, shape);
  in.r = randint(rows, {rows});
  in.k = randint(columns, {columns});
  in.t = randint(columns, {rows});
  in.sequences = SequenceLayout({rows / 4, rows - rows / 4});
  in.options = {.dtype = dtype};
  return in;
}

// The best of a few rounds.
template <class Work>
double seconds_for(const Work& work) {
  double best = INFINITY;
  double spent = 0;
  for (int round = 0, calls = 1; round < 8 && spent < (round < 3 ? 0.015 : 0.003); ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) work();
    const double elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    spent += elapsed;
    best = std::min(best, elapsed / calls);
    calls = static_cast<int>(std::clamp(1e-4 / best, 1.0, 200.0));
  }
  return best;
}

// `variables` names the inputs to differentiate, or is "-" for the forward pass.
double time_case(const Case& chosen, const Inputs& in, const std::string& variables) {
  if (variables == "-") {
    const NoGrad no_grad;
    return seconds_for([&] { chosen.run(in); });
  }
  std::vector<Tensor> inputs;
  for (const char name : variables) {
    inputs.push_back(std::array{in.a, in.b, in.p, in.v, in.w}.at(std::string_view("abpvw").find(name)));
  }
  const Tensor result = chosen.run(in);
  const GradOptions options{.grad_outputs = {ones(result.shape(), in.options)}, .retain_graph = true};
  return seconds_for([&] { (void)grad(result, inputs, options); });
}

}  // namespace

int main() {
  const std::vector<Case> cases = op_cases();
  for (const Case& each : cases) fmt::print("{}\t{}\t{}\n", each.op, each.dtypes, each.in_pytorch);
  std::cout << '\n';

  Inputs inputs;
  // Reading flushes the answers.
  for (std::string command; std::cin >> command;) {
    std::int64_t first = 0;
    std::int64_t second = 0;
    std::string word;
    std::cin >> first >> second >> word;
    if (command == "time") {
      set_num_threads(static_cast<int>(second));
      std::cout << time_case(cases.at(first), inputs, word) << '\n';
      continue;
    }
    for (const DType dtype : {DType::boolean, DType::int64, DType::float32, DType::float64}) {
      if (to_string(dtype).starts_with(command)) inputs = make_inputs(first, second, word, dtype);
    }
  }
}
