// Steps with large buffers run a few sequences at a time, merge their products, and are computed again for
// the backward pass.
#include "tests/nn/scan_ways.hpp"
#include "tests/support/threads.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// Some end inside a segment of the backward pass, and some with one.
const Lengths lengths{35, 0, 3, 32, 1};

// The state is [rows, 2, keys, values]. A token is [rows, 2, 1, values], and `k` is [rows, 2, keys, 1].
struct Operands {
  Tensor state;
  Tensor k;
  Tensor v;
  Tensor matrix;  // captured: [keys, values]
  Tensor square;  // captured: [values, values]

  Tensor read(const Tensor& from) const { return matmul(transpose(k, 2, 3), from); }
};

using Update = Tensor (*)(const Operands& x);

// clang-format off
const std::vector<std::pair<const char*, Update>> updates{
    {"delta", [](auto& x) { return x.state + x.k * (x.v - x.read(x.state)) / 8; }},
    {"gla", [](auto& x) { return sigmoid(x.k) * x.state + x.k * x.v; }},
    {"mamba", [](auto& x) { return exp(-softplus(x.v) * abs(x.matrix)) * x.state + x.k * x.v; }},
    {"outer product", [](auto& x) { return 0.9 * x.state + matmul(x.k, x.v); }},
    {"subtracted", [](auto& x) { return x.state - x.k * sum(x.k * x.state, 2, {.keepdim = true}) / 64; }},
    {"a gate for each head", [](auto& x) { return x.state * sigmoid(mean(x.v, 3, {.keepdim = true})) + x.k; }},
    {"a sum over two dims", [](auto& x) { return x.state * sigmoid(sum(x.state * x.matrix, {2, 3}, {.keepdim = true})) + x.v; }},
    {"a product used twice", [](auto& x) { const Tensor y = x.k * x.v; return tanh(x.state + y) + y; }},
    {"a product added to itself", [](auto& x) { const Tensor y = x.state * sigmoid(x.v); return (y + y) / 2; }},
    {"a weight", [](auto& x) { return tanh(linear(x.state, x.square, select(x.matrix, 0, 0)) / 4 + x.k * x.v); }},
    {"a captured term", [](auto& x) { return tanh(x.state * x.k + x.matrix); }},
    {"dropout", [](auto& x) { return tanh(dropout(x.state, 0.2) + x.k * x.v); }},
    {"layer_norm", [](auto& x) { return layer_norm(x.state + x.k * x.v, {x.v.size(3)}, {.weight = select(x.matrix, 0, 0)}); }},
    {"a shift", [](auto& x) { return cat({x.v, slice(x.state, 2, 0, -1)}, 2) * tanh(x.k); }},
    {"transposed", [](auto& x) { return transpose(tanh(transpose(x.state, 2, 3) * transpose(x.k, 2, 3)), 2, 3) + x.v; }},
    {"a lookup", [](auto& x) { return x.k * tanh(x.state) + embedding(argmax(x.state, 3), x.square); }},
    {"written in place", [](auto& x) { const Tensor y = (x.k * x.v).detach(); mul_(y, y); return tanh(x.state + y * x.v); }},
    {"no state", [](auto& x) { return x.k * x.v; }},
};
// clang-format on

ScanCase case_of(Update first, Update second, std::int64_t keys, std::int64_t values, DType dtype) {
  auto variable = [&](const Shape& shape) { return randn(shape, {.dtype = dtype, .requires_grad = true}); };
  const Tensors captured{variable({keys, values}), variable({values, values})};
  auto step = [=](const Tensor& tokens, const Tensors& state) {
    const Tensors parts = split(tokens, {keys, values}, 3);
    Operands x{state[0], transpose(parts[0], 2, 3), parts[1], captured[0], captured[1]};
    x.state = first(x);
    if (second == nullptr) return ScanStep{x.read(x.state), {x.state, state[1]}};
    const Tensor output = x.read(x.state * state[1]);
    return ScanStep{output, {second(x), state[0]}};
  };
  const SequenceLayout layout(lengths);
  const Shape state{layout.size(), 2, keys, values};
  return {step,
          {variable({layout.tokens(), 2, 1, keys + values}), layout},
          {variable(state), variable(state)},
          captured};
}

}  // namespace

TEST_CASE("steps with a large state give what the plain loop does") {
  const auto [threads, keys, values] = GENERATE(table<int, int, int>({{1, 48, 72}, {3, 13, 21}}));
  const Threads thread_count(threads);
  for (const auto& [name, update] : updates) {
    INFO(name << ", " << keys << " keys");
    CHECK(compare_ways(case_of(update, nullptr, keys, values, DType::float64)) == traced);
  }
  CHECK(compare_ways(case_of(updates[1].second, nullptr, keys, 2 * values, DType::float32)) == traced);
}

TEST_CASE("so do random pairs of them, with two large states") {
  const Threads threads(2);
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    manual_seed(seed);
    const auto& [first_name, first] = updates[between(0, std::ssize(updates) - 1)];
    const auto& [second_name, second] = updates[between(0, std::ssize(updates) - 1)];
    INFO(first_name << ", then " << second_name);
    ScanCase given = case_of(first, second, 16, 19, DType::float64);
    given.reverse = seed % 2 == 0;
    given.uses_final_state = seed % 3 == 0;
    CHECK(compare_ways(given) == traced);
  }
}

TEST_CASE("a captured tensor that no derivative saves may change before the backward pass") {
  const PackedSequence x = random_batch({70, 64, 33}, {1, 32}, true);
  const Tensor values = doubles({32, 32});
  auto gradient = [&](bool parallel) {
    const Tensor offset = clone(values);
    auto step = [&](const Tensor& tokens, const Tensors& state) {
      const Tensor memory = state[0] * sigmoid(tokens) + offset;
      return ScanStep{matmul(tokens, memory), {memory}};
    };
    const Tensor start = zeros({x.size(), 32, 32}, {.dtype = DType::float64});
    const Tensor loss = sum(scan(step, x, {start}, {.parallel = parallel}).output.data());
    fill_(offset, NAN);
    return grad(loss, {x.data()});
  };
  check_same_outcome(gradient(true), gradient(false));
}
