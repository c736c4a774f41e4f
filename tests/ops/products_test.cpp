#include <weft/weft.hpp>

#include "tests/support/close.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using test::distance;

TEST_CASE("a broadcast operand is not repeated, nor is its gradient") {
  const auto [left, right] = GENERATE(std::pair<Shape, Shape>{{128, 128}, {2000, 128, 1}},
                                      std::pair<Shape, Shape>{{1000, 2, 1, 128}, {1, 2, 128, 128}},
                                      std::pair<Shape, Shape>{{2, 1, 128, 128}, {2, 1000, 128, 1}});
  const Tensor a = ones(left, {.requires_grad = true});
  const Tensor b = ones(right, {.requires_grad = true});
  const test::PeakGrowth peak;
  const Tensor product = matmul(a, b);
  sum(product).backward();
  CHECK(peak.megabytes() < 50);  // the repeats would take 131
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

TEST_CASE("a few rows times a large matrix, in either layout and with any remainders") {
  manual_seed(2);
  const auto [depth, columns] = GENERATE(std::pair{263, 1013}, std::pair{64, 4200}, std::pair{1400, 192});
  const bool by_columns = GENERATE(false, true);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const ThreadLimit one_share(1);
  // Small integers make every order of the sums exact. More rows than 16 go through the packed kernel.
  const auto drawn = [&](const Shape& shape) { return to(randint(-3, 4, shape), dtype); };
  const Tensor a = slice(drawn({17, depth + 1}), 1, 1);
  const Tensor weight = by_columns ? drawn({columns, depth}) : transpose(drawn({depth, columns}), 0, 1);
  const Tensor bias = drawn({columns});
  const Tensor expected = linear(a, weight, bias);
  for (const std::int64_t rows : {1, 2, 4, 7, 16}) {
    CAPTURE(depth, columns, by_columns, rows);
    CHECK(equal(linear(narrow(a, 0, 0, rows), weight, bias), narrow(expected, 0, 0, rows)));
  }
  CHECK(equal(fused_linear(narrow(a, 0, 0, 3), weight, {}, {.activation = Activation::relu}),
              relu(narrow(expected, 0, 0, 3) - bias)));

  // The second product adds to the first one's result.
  const Tensor x = drawn({2, columns}).requires_grad_();
  const Tensor twice = matmul(x, weight) + matmul(x, clone(weight));
  CHECK(equal(grad(twice, {x}, {.grad_outputs = {narrow(a, 0, 0, 2)}})[0],
              2 * (narrow(expected, 0, 0, 2) - bias)));
}

TEST_CASE("a batch of tiny products, with operands in either layout") {
  manual_seed(3);
  for (int round = 0; round < 200; ++round) {
    const DType dtype = round % 2 == 0 ? DType::float32 : DType::float64;
    const std::int64_t count = round % 50 == 0 ? 3000 : 3;
    const auto drawn = [&](std::int64_t rows, std::int64_t columns) {
      if (test::between(0, 1) == 0) return to(randint(-3, 4, {count, rows, columns}), dtype);
      return transpose(to(randint(-3, 4, {count, columns, rows}), dtype), 1, 2);
    };
    const Tensor a = drawn(test::between(1, 5), test::between(1, 9));
    const Tensor b = drawn(a.size(2), test::between(1, round % 3 == 0 ? 19 : 5));
    CAPTURE(a.shape(), a.strides(), b.shape(), b.strides());
    CHECK(equal(matmul(a, b), sum(unsqueeze(a, 3) * unsqueeze(b, 1), 2)));
  }
}
