// The CPU's kernels at sizes around their tiles and blocks. Runs once for each vector target.
#include <weft/weft.hpp>

#include "ops/kernels/formulas/philox.hpp"
#include "ops/src/twin.hpp"
#include "tests/support/cpu_target.hpp"
#include "tests/support/platform.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// Small integers, whose products and sums are exact in any order.
Tensor whole_numbers(std::int64_t rows, std::int64_t columns, bool column_major, DType dtype) {
  const Tensor values = to(randint(-3, 4, column_major ? Shape{columns, rows} : Shape{rows, columns}), dtype);
  return column_major ? transpose(values, 0, 1) : values;
}

// Integer tensors multiply without the kernels under test.
Tensor exact_product(const Tensor& a, const Tensor& b) {
  return to(matmul(to(a, DType::int64), to(b, DType::int64)), a.dtype());
}

std::int64_t awkward_size() {
  static const Lengths sizes{0,  1,  2,  3,  4,  5,  6,  7,  8,   9,   13, 16,
                             17, 31, 32, 47, 49, 64, 65, 97, 130, 259, 600};
  return sizes[between(0, std::ssize(sizes) - 1)];
}

void check_linear(std::int64_t rows, std::int64_t in, std::int64_t out, DType dtype) {
  CAPTURE(rows, in, out, dtype, num_threads());
  const Tensor x = whole_numbers(rows, in, between(0, 1), dtype).requires_grad_();
  const Tensor weight = whole_numbers(out, in, between(0, 1), dtype).requires_grad_();
  const Tensor bias = to(randint(-3, 4, {out}), dtype).requires_grad_();
  const Tensor upstream = whole_numbers(rows, out, between(0, 1), dtype);

  // Twice, so that the second gradient is added into the first.
  const Tensor y = linear(x, weight, bias) + linear(x, weight, bias);
  const std::vector<Tensor> grads = grad(y, {x, weight, bias}, {.grad_outputs = {upstream}});
  const NoGrad no_grad;
  CHECK(equal(y, 2 * (exact_product(x, transpose(weight, 0, 1)) + bias)));
  CHECK(equal(grads[0], 2 * exact_product(upstream, weight)));
  CHECK(equal(grads[1], 2 * exact_product(transpose(upstream, 0, 1), x)));
  CHECK(equal(grads[2], 2 * sum(upstream, 0)));
}

void check_against_twin(const std::function<Tensor()>& function, const std::vector<Tensor>& inputs) {
  const RandomState state = get_rng_state();
  auto run = [&] {
    set_rng_state(state);
    const Tensor output = function();
    std::vector<Tensor> results = grad(output, inputs, {.grad_outputs = {randn_like(output)}});
    results.push_back(output);
    return results;
  };
  const std::vector<Tensor> fused = run();
  const detail::PlainTwins plain;
  const std::vector<Tensor> twin = run();
  for (std::size_t i = 0; i < fused.size(); ++i)
    CHECK(distance(fused[i], twin[i]) < rounding(twin[i].dtype()));
}

}  // namespace

TEST_CASE("products are exact at every size, layout and thread count") {
  require_cpu_target();
  manual_seed(1);
  for (int round = 0; round < 150; ++round) {
    set_num_threads(round % 5 + 1);
    const DType dtype = round % 3 == 0 ? DType::float64 : DType::float32;
    const std::int64_t rows = awkward_size();
    const std::int64_t in = awkward_size();
    check_linear(rows, in, std::min(awkward_size(), 3'000'000 / (rows * in + 1)), dtype);
  }
}

TEST_CASE("products of a few rows, or of one column, are exact in every layout") {
  require_cpu_target();
  manual_seed(5);
  set_num_threads(1);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  for (int round = 0; round < 8; ++round) {
    check_linear(between(1, 12), between(250, 520), between(17, 70), dtype);
    check_linear(between(5, 300), between(17, 300), 1, dtype);
  }
}

TEST_CASE("a small weight's gradient over many tokens is exact, summed in parts by any number of threads") {
  require_cpu_target();
  manual_seed(3);
  for (int round = 0; round < 20; ++round) {
    set_num_threads(round % 5 + 1);
    check_linear(between(900, 1100), between(24, 40), between(24, 40), DType::float32);
  }
}

TEST_CASE("products past the crossover to OpenBLAS are exact", "[large]") {
  require_cpu_target();
  manual_seed(2);
  set_num_threads(2);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const std::int64_t side = dtype == DType::float32 ? 2048 : 1024;
  const Tensor x = whole_numbers(side + 1, side + 2, false, dtype);
  const Tensor weight = whole_numbers(side + 3, side + 2, false, dtype).requires_grad_();
  const Tensor bias = to(randint(-3, 4, {side + 3}), dtype).requires_grad_();
  const Tensor y = linear(x, weight, bias);
  const std::vector<Tensor> grads = grad(y, {weight, bias}, {.grad_outputs = {sign(y)}});

  // A few rows of each are small enough for Weft's own kernel.
  auto few = [&](const Tensor& matrix) { return slice(matrix, 0, 0, side + 1, 128); };
  CHECK(equal(few(y), linear(few(x), weight, bias)));
  CHECK(equal(few(grads[0]), matmul(few(transpose(sign(y), 0, 1)), x)));
  CHECK(equal(grads[1], sum(sign(y), 0)));
}

TEST_CASE("row kernels match their twins at widths that are no multiple of a vector") {
  require_cpu_target();
  manual_seed(3);
  set_num_threads(3);
  const std::int64_t width = GENERATE(2, 7, 16, 37, 300);
  const TensorOptions options{.dtype = GENERATE(DType::float32, DType::float64), .requires_grad = true};
  CAPTURE(width, *options.dtype);
  const Tensor x = randn({211, width}, options);
  const Tensor weight = randn({width}, options);
  const Tensor bias = randn({width}, options);
  const Tensor targets = randint(width, {211});

  check_against_twin([&] { return softmax(x, -1); }, {x});
  check_against_twin([&] { return log_softmax(x, -1); }, {x});
  check_against_twin([&] { return cross_entropy(x, targets, {.label_smoothing = 0.1}); }, {x});
  check_against_twin([&] { return layer_norm(x, {width}, {.weight = weight, .bias = bias, .eps = 0.1}); },
                     {x, weight, bias});
}

TEST_CASE("recurrence and attention match their twins") {
  require_cpu_target();
  manual_seed(4);
  set_num_threads(2);
  const PackedSequence x(randn({120, 38}, {.requires_grad = true}), Lengths{9, 0, 70, 1, 40});
  const nn::LSTM lstm(38, 21, {.bidirectional = true});
  const nn::GRU gru(38, 35);
  const nn::TransformerEncoderLayer layer(38, 2, {.dim_feedforward = 45});
  check_against_twin([&] { return lstm(x).output.data(); }, lstm.parameters());
  check_against_twin([&] { return gru(x).output.data(); }, gru.parameters());
  check_against_twin([&] { return layer(x, {.is_causal = true}).data(); }, layer.parameters());
}

TEST_CASE("Philox gives its authors' known answers") {
  const auto zeros = detail::philox::block({0, 0}, 0);
  CHECK(zeros.first == 0xe169c58d'6627e8d5);
  CHECK(zeros.second == 0x9b00dbd8'bc57ac4c);
  const auto digits_of_pi =
      detail::philox::block({0x299f31d0'a4093822, 0x03707344'13198a2e}, 0x85a308d3'243f6a88);
  CHECK(digits_of_pi.first == 0x94fdcceb'd16cfe09);
  CHECK(digits_of_pi.second == 0x24126ea1'5001e420);
}

TEST_CASE("dropout's mask is the scalar formula's, whatever the thread count") {
  require_cpu_target();
  set_num_threads(GENERATE(1, 3));
  const std::int64_t count = GENERATE(1, 63, 70'001);
  const RandomState state{.seed = 0x1234'5678'9abc, .stream = 7};
  set_rng_state(state);
  const std::vector<bool> kept = (dropout(ones({count}), 0.3) > 0).to_vector<bool>();
  std::vector<bool> expected(count);
  for (std::int64_t i = 0; i < count; ++i) {
    expected[i] = detail::philox::keep(state, i, detail::philox::keep_threshold(0.3));
  }
  CHECK(kept == expected);
}

TEST_CASE("a recurrence decays to zero without subnormals, and leaves the floating-point mode as found") {
  if (skips_without(ability::flushing)) return;
  require_cpu_target();
  set_num_threads(2);
  const nn::RNN rnn(1, 40, {.bias = false});
  {
    const NoGrad no_grad;
    copy_(rnn.weights[0].weight_hh, eye(40) / 2);
  }
  const Tensor output = rnn(zeros({160, 8, 1}), {.h = ones({1, 8, 40})}).output;
  CHECK_FALSE(any(logical_and(output > 0, output < std::numeric_limits<float>::min())).item<bool>());
  CHECK(all(select(output, 0, -1) == 0).item<bool>());

  // Large enough for every thread to take a share.
  CHECK(all(full({1 << 18}, 1e-38) / 4 > 0).item<bool>());
}
