// Products at medium precision. A program of its own, as some processors must skip it.
#include <weft/weft.hpp>

#include "ops/cpu/bfloat16.hpp"
#include "tests/support/close.hpp"
#include "tests/support/skip.hpp"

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
    if (!detail::cpu::rounds_operands(DType::float32)) {
      test::skip_program("this processor has AVX-512 without a quick bfloat16 instruction");
    }
  }
  ~MediumPrecision() { set_float32_matmul_precision(Precision::highest); }
};

}  // namespace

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
  const ThreadLimit one_loop(1);
  const Tensor first = rnn(silence, {.h = start}).output[0];
  CHECK(distance(first, expected) < 1e-6);
  const Tensor gradient = grad(sum(first), {start})[0];
  CHECK(distance(gradient[0], matmul(to(expected > 0, DType::float32), in_bfloat16(weight))) < 1e-5);
  CHECK(distance(gradient, exact) > 1e-5);
}
