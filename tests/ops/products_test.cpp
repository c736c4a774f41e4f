#include <weft/weft.hpp>

#include "ops/cpu/bfloat16.hpp"
#include "tests/support/close.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/sequences.hpp"

#include <bit>

using namespace weft;
using test::distance;

namespace {

Tensor in_bfloat16(const Tensor& x) {
  std::vector<float> values = x.to_vector<float>();
  for (float& value : values) {
    int exponent = 0;
    const float digits = std::nearbyint(std::frexp(value, &exponent) * 256);
    value = std::ldexp(digits, exponent - 8);
  }
  return from_vector(values, x.shape());
}

class MediumPrecision {
 public:
  MediumPrecision() {
    detail::cpu::emulate_bfloat16(true);
    set_float32_matmul_precision(Precision::medium);
  }
  ~MediumPrecision() { set_float32_matmul_precision(Precision::highest); }
};

}  // namespace

// First, while the process's peak memory is still low.
TEST_CASE("a broadcast operand is not repeated, nor is its gradient") {
  const auto [left, right] = GENERATE(std::pair<Shape, Shape>{{128, 128}, {2000, 128, 1}},
                                      std::pair<Shape, Shape>{{1000, 2, 1, 128}, {1, 2, 128, 128}},
                                      std::pair<Shape, Shape>{{2, 1, 128, 128}, {2, 1000, 128, 1}});
  const Tensor a = ones(left, {.requires_grad = true});
  const Tensor b = ones(right, {.requires_grad = true});
  const double before = test::peak_megabytes();
  const Tensor product = matmul(a, b);
  sum(product).backward();
  CHECK(test::peak_megabytes() - before < 50);  // the repeats would take 131
  CHECK(sum(to(a.grad(), DType::float64)).item<std::int64_t>() == product.numel() * 128);
  CHECK(sum(to(b.grad(), DType::float64)).item<std::int64_t>() == product.numel() * 128);
}

TEST_CASE("batch dims broadcast in any pattern, and operands lie in any order") {
  manual_seed(0);
  auto size_or_one = [](std::int64_t size) { return test::between(0, 2) > 0 ? size : 1; };
  auto operand = [&](std::int64_t rows, std::int64_t columns) {
    Shape shape{size_or_one(2), size_or_one(3), size_or_one(4), rows, columns};
    for (std::int64_t dropped = test::between(0, 3); dropped > 0; --dropped) shape.erase(0);
    const std::int64_t first = test::between(0, shape.size() - 1);
    const std::int64_t second = test::between(0, shape.size() - 1);
    std::swap(shape[first], shape[second]);
    return transpose(randn(shape, {.dtype = DType::float64, .requires_grad = true}), first, second);
  };
  for (int round = 0; round < 300; ++round) {
    const Tensor a = operand(size_or_one(2), 5);
    const Tensor b = operand(5, size_or_one(round % 2 == 0 ? 3 : 17));
    CAPTURE(a.shape(), a.strides(), b.shape(), b.strides());
    const Tensor product = matmul(a, b);
    const Tensor plain = sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2);
    CHECK(product.is_contiguous());
    CHECK(distance(product, plain) < 1e-12);
    const GradOptions start{.grad_outputs = {randn_like(plain)}};
    const std::vector<Tensor> actual = grad(product, {a, b}, start);
    const std::vector<Tensor> expected = grad(plain, {a, b}, start);
    CHECK((actual[0].is_contiguous() && actual[1].is_contiguous()));
    CHECK(std::max(distance(actual[0], expected[0]), distance(actual[1], expected[1])) < 1e-12);
  }
}

TEST_CASE("at medium precision a product is the exact one of its rounded operands") {
  // Each is large enough to be laid out.
  const auto [rows, depth, columns] = GENERATE(std::array{13, 96, 64}, std::array{101, 531, 77},
                                               std::array{50, 1, 131}, std::array{35, 75, 320});
  auto drawn = [](std::int64_t height, std::int64_t width, bool by_columns) {
    return by_columns ? transpose(randn({width, height}), 0, 1) : randn({height, width});
  };
  const Tensor a = drawn(rows, depth, GENERATE(false, true));
  const Tensor b = drawn(depth, columns, GENERATE(false, true));
  const Tensor expected = matmul(in_bfloat16(a), in_bfloat16(b));
  const Tensor exact = matmul(to(a, DType::float64), to(b, DType::float64));

  const MediumPrecision medium;
  if (!detail::cpu::rounds_operands(DType::float32)) {
    WARN("skipped: this processor has AVX-512 without a quick bfloat16 instruction");
    return;
  }
  CHECK(distance(matmul(a, b), expected) < 1e-4);
  CHECK(distance(matmul(a, b), exact) > 1e-3);
  const Tensor bias = randn({columns});
  CHECK(distance(linear(a, transpose(b, 0, 1), bias), expected + bias) < 1e-4);
  CHECK(equal(matmul(to(a, DType::float64), to(b, DType::float64)), exact));
  fill_(select(select(a, 0, 1), 0, 0),
        std::bit_cast<float>(0x7FFFFFFF));  // a NaN that rounding up would lose
  CHECK(sum(isnan(matmul(a, b))).item<int>() == columns);
}

TEST_CASE("medium precision reaches the products inside a time loop") {
  const std::int64_t width = GENERATE(32, 37, 70);
  const nn::RNN rnn{1, width, {.nonlinearity = nn::Nonlinearity::relu, .bias = false}};
  const Tensor weight = rnn.parameters()[1];
  const Tensor start = rand({1, 3, width}, {.requires_grad = true});
  auto step = [&](const Tensor& h) { return relu(linear(in_bfloat16(h), in_bfloat16(weight))); };
  const Tensor expected = step(start[0]);
  const Tensor silence = zeros({4, 3, 1});
  const Tensor exact = grad(sum(rnn(silence, {.h = start}).output[0]), {start})[0];

  const MediumPrecision medium;
  if (!detail::cpu::rounds_operands(DType::float32)) {
    WARN("skipped: this processor has AVX-512 without a quick bfloat16 instruction");
    return;
  }
  const ThreadLimit one_loop(1);
  const Tensor first = rnn(silence, {.h = start}).output[0];
  CHECK(distance(first, expected) < 1e-6);
  const Tensor gradient = grad(sum(first), {start})[0];
  CHECK(distance(gradient[0], matmul(to(expected > 0, DType::float32), in_bfloat16(weight))) < 1e-5);
  CHECK(distance(gradient, exact) > 1e-5);
}

TEST_CASE("fused_linear is its four ops, however the product is cut into blocks") {
  const auto [rows, inputs, outputs] =
      GENERATE(Catch::Generators::table<int, int, int>({{3, 7, 5}, {101, 300, 333}, {205, 9, 70}}));
  const int threads = GENERATE(1, 3);
  const Activation activation = GENERATE(Activation::relu, Activation::gelu);
  const bool has_residual = GENERATE(false, true);
  set_num_threads(threads);
  const TensorOptions options{.dtype = DType::float64, .requires_grad = true};
  const std::vector<Tensor> in{randn({rows, inputs}, options), randn({outputs, inputs}, options),
                               randn({outputs}, options), randn({rows, outputs}, options)};

  manual_seed(1);
  const Tensor fused = fused_linear(in[0], in[1], in[2], {activation, 0.25, has_residual ? in[3] : Tensor()});
  manual_seed(1);
  const Tensor sums = linear(in[0], in[1], in[2]);
  Tensor plain = dropout(activation == Activation::relu ? relu(sums) : gelu(sums), 0.25);
  if (has_residual) plain = plain + in[3];
  CHECK(distance(fused, plain) < 1e-12);

  const GradOptions start{.grad_outputs = {randn_like(plain)}, .allow_unused = true};
  const std::vector<Tensor> actual = grad(fused, in, start);
  const std::vector<Tensor> expected = grad(plain, in, start);
  for (int i = 0; i < (has_residual ? 4 : 3); ++i) CHECK(distance(actual[i], expected[i]) < 1e-10);
}
