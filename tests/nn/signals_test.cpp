#include <weft/weft.hpp>

#include "ops/src/twin.hpp"
#include "tests/nn/same_gradients.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// The definition, a tap at a time, for x [N, in, L].
Tensor by_definition(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const Conv1dFuncOptions& options) {
  const std::int64_t reach = (weight.size(2) - 1) * options.dilation;
  const Tensor padded = pad(x, {options.causal ? reach : options.padding, options.padding});
  const Tensor grouped = unflatten(padded, 1, {options.groups, -1});
  Tensor total = unsqueeze(bias, 1);
  for (std::int64_t tap = 0; tap < weight.size(2); ++tap) {
    const std::int64_t first = tap * options.dilation;
    const Tensor seen = slice(grouped, 3, first, first + padded.size(2) - reach, options.stride);
    total = total + flatten(matmul(unflatten(select(weight, 2, tap), 0, {options.groups, -1}), seen), 1, 2);
  }
  return total;
}

}  // namespace

TEST_CASE("a convolution matches its definition, fused and plain, at any number of threads") {
  const int round = GENERATE(range(0, 48));
  manual_seed(round);
  set_num_threads(round % 3 + 1);
  const DType dtype = round % 4 == 3 ? DType::float64 : DType::float32;
  const bool depthwise = round % 2 == 0;
  const bool is_long = round % 5 == 0;
  Conv1dFuncOptions options{between(1, 5), between(0, 9), between(0, 1) * between(0, 3) + 1, between(1, 3)};
  if (round % 7 == 0) options = {options.stride, 0, options.dilation, options.groups, true};
  const std::int64_t taps = between(1, is_long ? 3 : 19);
  const std::int64_t ins = depthwise ? 1 : between(1, 7);
  const std::int64_t outs = options.groups * (depthwise ? 1 : between(1, 9));
  const std::int64_t length = (taps - 1) * options.dilation + (is_long ? 2100 : between(1, 40));
  const Tensor x = variable({is_long ? between(1, 2) : between(1, 30), ins * options.groups, length}, dtype);
  const Tensor weight = variable({outs, ins, taps}, dtype);
  const Tensor bias = variable({outs}, dtype);
  CAPTURE(round, x.shape(), weight.shape(), options.stride, options.padding, options.dilation);

  const Tensor expected = by_definition(x, weight, bias, options);
  std::optional<detail::PlainTwins> plain;
  if (round >= 40) plain.emplace();
  check_same_with_gradients(conv1d(x, weight, bias, options), expected, {x, weight, bias});
}

TEST_CASE("threads share a convolution's gradients out by sequence or by channel") {
  manual_seed(1);
  set_num_threads(3);
  const std::int64_t sequences = GENERATE(1, 13);
  const Tensor x = variable({sequences, 20, 650 / sequences}, DType::float32);
  const Tensor weight = variable({16, 10, 9}, DType::float32);
  const Tensor bias = variable({16}, DType::float32);
  const Conv1dFuncOptions options{.padding = 3, .groups = 2};
  check_same_with_gradients(conv1d(x, weight, bias, options), by_definition(x, weight, bias, options),
                            {x, weight, bias});
}

TEST_CASE("long windows far apart match the definition, beside the padding and away from it") {
  manual_seed(2);
  const std::int64_t channels_in_group = GENERATE(1, 2);
  const Tensor x = variable({2, 2 * channels_in_group, 9000}, DType::float32);
  const Tensor weight = variable({6, channels_in_group, 37}, DType::float32);
  const Tensor bias = variable({6}, DType::float32);
  const Conv1dFuncOptions options{.stride = 7, .padding = GENERATE(0, 5), .groups = 2};
  check_same_with_gradients(conv1d(x, weight, bias, options), by_definition(x, weight, bias, options),
                            {x, weight, bias});
}

TEST_CASE("blocks with a carried history give the whole signal's result and gradients") {
  manual_seed(2);
  const std::int64_t stride = GENERATE(1, 2);
  nn::Conv1d conv{
      2, 2, GENERATE(1, 3), {.stride = stride, .dilation = 4, .groups = GENERATE(1, 2), .causal = true}};
  conv.to(DType::float64);
  const Tensor x = variable({2, 2, 24}, DType::float64);
  std::vector<Tensor> outputs;
  Tensor history;
  for (const Tensor& block : split(x, {2, 0, 4, 18}, 2)) {
    auto next = conv(block, history);
    outputs.push_back(next.output);
    history = next.history;
  }
  check_same_with_gradients(cat(outputs, 2), conv(x), {x, conv.weight, conv.bias});
}

TEST_CASE("each packed sequence carries its own history, also while it has no tokens") {
  manual_seed(3);
  const nn::Conv1d conv{2, 3, 3, {.dilation = 2, .causal = true}};
  const Tensor a = randn({7, 2});
  const Tensor b = randn({5, 2});
  const auto first = conv(pack_sequence({slice(a, 0, 0, 1), slice(b, 0, 0, 3)}), Tensor());
  const auto second = conv(pack_sequence({slice(a, 0, 1, 6), slice(b, 0, 0, 0)}), first.history);
  const auto third = conv(pack_sequence({slice(a, 0, 6), slice(b, 0, 3)}), second.history);
  const std::vector<Tensor> whole = unpack_sequence(conv(pack_sequence({a, b})));
  for (const std::size_t i : {0, 1}) {
    auto own = [&](const auto& block) { return unpack_sequence(block.output)[i]; };
    CHECK(distance(cat({own(first), own(second), own(third)}), whole[i]) < 1e-6);
  }
  CHECK_THROWS_WITH(nn::Conv1d(2, 3, 3)(randn({2, 5}), Tensor()), mentions("causal"));
}

TEST_CASE("a convolution's options may be as large as they like") {
  const std::int64_t huge = std::numeric_limits<std::int64_t>::max();
  const Tensor x = tensor({{1.0, 2.0, 3.0}});
  CHECK(equal(conv1d(x, ones({1, 1, 1}), {}, {.stride = huge, .dilation = huge}), tensor({{1.0}})));
  CHECK(equal(conv1d(x, ones({1, 1, 2}), {}, {.dilation = 1LL << 40, .causal = true}), x));
  CHECK_THROWS_WITH(conv1d(x, ones({1, 1, 3}), {}, {.dilation = huge}), mentions("padded length"));
  CHECK_THROWS_WITH(conv1d(x, ones({1, 1, 3}), {}, {.padding = huge}), mentions("padding"));
}

TEST_CASE("max_pool1d gives the same values with and without gradients") {
  manual_seed(3);
  const Tensor x = randn({2, 3, 29}, {.requires_grad = true});
  const std::int64_t size = GENERATE(1, 2, 3, 9);
  const MaxPool1dFuncOptions options{.stride = GENERATE(1, 2, 5, 40),
                                     .padding = size / 2 * GENERATE(0, 1),
                                     .dilation = GENERATE(1, 3),
                                     .ceil_mode = GENERATE(false, true)};
  CHECK(equal(max_pool1d(x.detach(), size, options), max_pool1d(x, size, options)));
}

TEST_CASE("pooling stays within each packed sequence") {
  const PackedSequence x(unsqueeze(tensor({-1.0, -5.0, -3.0, 8.0, 6.0}), 1), Lengths{3, 0, 2});
  const PackedSequence largest = max_pool1d(x, 2, {.ceil_mode = true});
  CHECK(largest.lengths() == Lengths{2, 0, 1});
  CHECK(equal(flatten(largest.data()), tensor({-1.0, -3.0, 8.0})));
  const PackedSequence average = avg_pool1d(x, 3, {.stride = 1, .padding = 1, .count_include_pad = false});
  CHECK(equal(flatten(average.data()), tensor({-3.0, -3.0, -4.0, 7.0, 7.0})));
}

TEST_CASE("BatchNorm1d counts real tokens, and evaluates with what it has tracked") {
  nn::BatchNorm1d norm{1, {.eps = 0, .momentum = std::nullopt}};
  const PackedSequence x(tensor({{1.0}, {1.0}, {5.0}, {5.0}}), Lengths{1, 0, 3});
  CHECK(equal(norm(x).data(), tensor({{-1.0}, {-1.0}, {1.0}, {1.0}})));
  (void)norm(tensor({{{4.0, 5.0, 6.0}}}));
  CHECK(norm.num_batches_tracked.item<int>() == 2);
  CHECK(equal(norm.running_mean, tensor({4.0})));
  CHECK(distance(norm.running_var, tensor({(16.0 / 3 + 1) / 2})) < 1e-6);
  CHECK_THROWS_WITH(norm(ones({1, 1})), mentions("more than one value"));
  CHECK_THROWS_WITH(norm(ones({3, 2})), mentions("[N, 1]") && mentions("[3, 2]"));

  norm.eval();
  CHECK(equal(norm(tensor({{4.0}})), tensor({{0.0}})));
  CHECK(norm.num_batches_tracked.item<int>() == 2);
}

TEST_CASE("BatchNorm1d agrees with float64 on a large offset, and on a large scale") {
  manual_seed(1);
  const Shape shape = GENERATE(Shape{256, 3}, Shape{8, 3, 32});
  const auto [offset, scale] =
      GENERATE(std::pair(1234567.1, 0.0), std::pair(1e6, 1.0), std::pair(0.0, 1e25), std::pair(0.0, 5e36));
  CAPTURE(shape, offset, scale);
  const Tensor values = randn(shape) * scale + offset;
  const Tensor upstream = randn(shape);
  auto results = [&, unit = std::max(scale, 1.0)](DType dtype) {
    nn::BatchNorm1d norm{3, {.momentum = 1}};
    norm.to(dtype);
    const Tensor x = clone(to(values, dtype)).requires_grad_();
    const Tensor y = norm(x);
    const Tensor slopes = grad(y, {x}, {.grad_outputs = {to(upstream, dtype)}})[0] * unit;
    return std::vector{y, slopes, unit == 1 ? norm.running_var : norm.running_mean / unit};
  };
  const std::vector<Tensor> single = results(DType::float32);
  const std::vector<Tensor> exact = results(DType::float64);
  for (std::size_t i = 0; i < exact.size(); ++i)
    CHECK(allclose(single[i], exact[i], {.rtol = 1e-4, .atol = 1e-4}));
}

TEST_CASE("BatchNorm1d is right where the squares overflow") {
  const nn::BatchNorm1d norm{2, {.eps = 0}};
  CHECK(distance(norm(tensor({{2e19, 1.0}, {-2e19, 3.0}})), tensor({{1.0, -1.0}, {-1.0, 1.0}})) < 1e-6);
}

TEST_CASE("a block's history may be cleared before the backward pass") {
  const nn::Conv1d conv(2, 3, 3, {.causal = true});
  const Tensor x = randn({1, 2, 6});
  const auto [output, history] = conv(x, Tensor());
  {
    const NoGrad no_grad;
    zero_(history);
  }
  CHECK(allclose(grad(sum(output), {conv.weight})[0], grad(sum(conv(x)), {conv.weight})[0], {.atol = 1e-5}));
}
