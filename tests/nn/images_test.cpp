#include <weft/weft.hpp>

#include "ops/src/twin.hpp"
#include "tests/nn/same_gradients.hpp"
#include "tests/support/sequences.hpp"

using namespace weft;
using namespace weft::test;

namespace {

// The definition, a tap at a time, for x [N, in, H, W] and options that are pairs.
Tensor by_definition(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const Conv2dFuncOptions& options) {
  const auto& [stride, padding, dilation, groups] = options;
  const Tensor padded = pad(x, {padding[1], padding[1], padding[0], padding[0]});
  auto seen_along = [&](const Tensor& images, int axis, std::int64_t tap) {
    const std::int64_t room = images.size(2 + axis) - (weight.size(2 + axis) - 1) * dilation[axis];
    return slice(images, 2 + axis, tap * dilation[axis], tap * dilation[axis] + room, stride[axis]);
  };
  Tensor total = reshape(bias, {-1, 1, 1});
  for (std::int64_t down = 0; down < weight.size(2); ++down) {
    for (std::int64_t across = 0; across < weight.size(3); ++across) {
      const Tensor seen = seen_along(seen_along(padded, 0, down), 1, across);
      const Tensor taps = unflatten(select(select(weight, 3, across), 2, down), 0, {options.groups, -1});
      const Tensor products = matmul(taps, unflatten(flatten(seen, 2), 1, {options.groups, -1}));
      total = total + reshape(products, {x.size(0), -1, seen.size(2), seen.size(3)});
    }
  }
  return total;
}

Dims pair_between(std::int64_t low, std::int64_t high) { return {between(low, high), between(low, high)}; }

nn::Sequential small_network() {
  return nn::Sequential{nn::Conv2d{1, 4, 3, {.padding = 1, .bias = false}},
                        nn::BatchNorm2d{4},
                        gelu,
                        [](const Tensor& x) { return max_pool2d(x, 2); },
                        nn::Conv2d{4, 4, {1, 2}, {.groups = 2}},
                        nn::GroupNorm{2, 4},
                        [](const Tensor& x) { return flatten(avg_pool2d(x, {2, 1}), 2); },
                        nn::ConvTranspose1d{4, 2, 4, {.stride = 2, .padding = 1}}};
}

}  // namespace

TEST_CASE("conv2d matches its definition, fused and plain, at any number of threads") {
  const int round = GENERATE(range(0, 96));
  manual_seed(round);
  set_num_threads(round % 3 + 1);
  const DType dtype = round % 4 == 3 ? DType::float64 : DType::float32;
  const bool depthwise = round % 2 == 0;
  const std::int64_t room = round % 5 == 0 ? 60 : 9;
  const Conv2dFuncOptions options{pair_between(1, round % 7 == 0 ? 6 : 2), pair_between(0, 3),
                                  pair_between(1, 2), between(1, 3)};
  const Dims kernel = pair_between(1, 4);
  const std::int64_t ins = depthwise ? 1 : between(1, 7);
  const std::int64_t outs = options.groups * (depthwise ? 1 : between(1, 9));
  Shape shape{between(1, 13), ins * options.groups};
  for (const int axis : {0, 1}) {
    const std::int64_t least = (kernel[axis] - 1) * options.dilation[axis] + 1 - 2 * options.padding[axis];
    shape.push_back(std::max<std::int64_t>(least + between(0, room), 1));
  }
  const Tensor x = variable(shape, dtype);
  const Tensor weight = variable({outs, ins, kernel[0], kernel[1]}, dtype);
  const Tensor bias = variable({outs}, dtype);
  CAPTURE(round, x.shape(), weight.shape(), options.stride, options.padding, options.dilation);

  const Tensor expected = by_definition(x, weight, bias, options);
  std::optional<detail::PlainTwins> plain;
  if (round >= 80) plain.emplace();
  check_same_with_gradients(conv2d(x, weight, bias, options), expected, {x, weight, bias});
}

TEST_CASE("conv_transpose1d is the gradient of conv1d") {
  const int round = GENERATE(range(0, 24));
  manual_seed(round);
  set_num_threads(round % 3 + 1);
  const std::int64_t stride = between(1, 5);
  const std::int64_t groups = between(1, 3);
  const ConvTranspose1dFuncOptions options{stride, between(0, 4), between(0, stride - 1), groups,
                                           between(1, 2)};
  const bool depthwise = round % 2 == 0;
  const Tensor x = variable({between(1, 5), groups * (depthwise ? 1 : 5), between(9, 700)});
  const Tensor weight = variable({x.size(1), depthwise ? 1 : 3, between(1, 8)});
  const Tensor actual = conv_transpose1d(x, weight, {}, options);

  const Tensor source = variable(actual.shape());
  const Tensor image = conv1d(source, weight, {}, {stride, options.padding, options.dilation, groups});
  check_same_with_gradients(actual, grad(image, {source}, {.grad_outputs = {x}, .create_graph = true})[0],
                            {x, weight});
}

TEST_CASE("pooling many large images matches a reduction over their windows") {
  manual_seed(1);
  const Tensor x = variable({3, 40, 70, 130});
  const Tensor windows = flatten(unfold(unfold(x, 2, 3, 2), 3, 4, 1), 4);
  const Tensor largest = amax(windows, 4);
  CHECK(equal(max_pool2d(x.detach(), {3, 4}, {.stride = {2, 1}}), largest));
  check_same_with_gradients(max_pool2d(x, {3, 4}, {.stride = {2, 1}}), largest, {x});
  const Tensor means = mean(unfold(unfold(x, 2, 3, 2), 3, 4, 1), {4, 5});
  check_same_with_gradients(avg_pool2d(x, {3, 4}, {.stride = {2, 1}}), means, {x});
}

TEST_CASE("max pooling gives the gradient to the first real maximum, and NaN wins") {
  auto check_winner = [](const Tensor& values, double value, const Tensor& gradient) {
    const Tensor x = clone(unsqueeze(values, 0)).requires_grad_();
    const Tensor y = max_pool2d(x, 3, {.padding = 1});
    CHECK(distance(y, full({1, 1, 1}, value)) == 0);
    CHECK(equal(grad(y, {x})[0][0], gradient));
  };
  check_winner(tensor({{1.0, 2.0}, {2.0, 2.0}}), 2, tensor({{0.0, 1.0}, {0.0, 0.0}}));
  check_winner(tensor({{1.0F, INFINITY}, {NAN, NAN}}), NAN, tensor({{0.0, 0.0}, {1.0, 0.0}}));
  check_winner(full({2, 2}, -INFINITY), -INFINITY, tensor({{1.0, 0.0}, {0.0, 0.0}}));

  const Tensor line = full({1, 4}, -INFINITY, {.requires_grad = true});
  CHECK(equal(grad(sum(max_pool1d(line, 3, {.padding = 1})), {line})[0], tensor({{1.0, 0.0, 1.0, 0.0}})));
  // Both of these taps lie on the padding.
  CHECK(max_pool2d(ones({1, 2, 2}), 2, {.padding = 1, .dilation = 3}).item<float>() == -INFINITY);
}

TEST_CASE("the options of the ops on images may be as large as they like") {
  const std::int64_t huge = std::numeric_limits<std::int64_t>::max();
  const Tensor x = reshape(arange(1.0, 7.0), {1, 2, 3});
  const Tensor one = ones({1, 1, 1, 1});
  CHECK(equal(conv2d(x, one, {}, {.stride = huge, .dilation = huge}), ones({1, 1, 1})));
  CHECK(equal(conv2d(x, one, {}, {.dilation = huge}), x));
  CHECK(equal(max_pool2d(x, 1, {.stride = huge, .dilation = huge}), ones({1, 1, 1})));
  CHECK(equal(avg_pool2d(x, 1, {.stride = huge}), ones({1, 1, 1})));
  CHECK(equal(conv2d(x, ones({1, 1, 3, 3}), {}, {.padding = 1LL << 40, .dilation = 1LL << 40}), x));
  CHECK_THROWS_AS(conv2d(x, one, {}, {.padding = 1LL << 40}), Error);
  CHECK_THROWS_WITH(conv_transpose1d(x[0], ones({2, 1, 1}), {}, {.stride = huge}), mentions("at most 2^57"));
}

TEST_CASE("the layers refuse a wrong shape with the cure") {
  const nn::Conv2d conv{1, 4, 3};
  CHECK_THROWS_WITH(conv(ones({64, 28, 28})),
                    mentions("Conv2d: ") && mentions("[N, 1, H, W]") && mentions("unsqueeze"));
  CHECK_THROWS_WITH(conv(ones({2, 28, 28, 1})), mentions("permute"));
  CHECK_THROWS_WITH(conv(ones({2, 1, 0, 5})), mentions("pixels"));
  CHECK_THROWS_WITH(nn::Conv2d(1, 4, {3, 3, 3}), mentions("kernel_size to be one number or {height, width}"));
  CHECK_THROWS_WITH(nn::Conv2d(3, 4, 3, {.groups = 2}), mentions("groups that divide"));
  CHECK_THROWS_WITH(max_pool2d(ones({1, 4, 4}), 2, {.stride = {1, 1, 1}}),
                    mentions("stride to be one number"));
  CHECK_THROWS_WITH(avg_pool2d(ones({1, 4, 4}), 2, {.divisor_override = 0}), mentions("divisor_override"));
  CHECK_THROWS_WITH(nn::ConvTranspose1d(2, 2, 3, {.output_padding = 1}), mentions("output_padding"));
  CHECK_THROWS_WITH(nn::ConvTranspose1d(2, 3, 3)(ones({1, 3, 5})), mentions("[N, 2, L]"));
  CHECK_THROWS_WITH(nn::BatchNorm2d(3)(ones({3, 3, 3})), mentions("[N, 3, H, W]") && mentions("unsqueeze"));
  CHECK_THROWS_WITH(nn::BatchNorm1d(3)(ones({2, 3, 4, 4})), mentions("BatchNorm2d"));
  CHECK_THROWS_WITH(nn::GroupNorm(8, 2), mentions("num_groups and then a num_channels"));
  CHECK_THROWS_WITH(nn::GroupNorm(2, 4, {.affine = false})(ones({2, 6, 3})), mentions("[N, 4, ...]"));
  CHECK_THROWS_WITH(small_network()(PackedSequence(ones({3, 1}), Lengths{3})), mentions("module 0"));
}

TEST_CASE("a network of the layers prints, takes an empty batch and passes gradgradcheck") {
  manual_seed(2);
  const nn::Sequential network = small_network();
  CHECK_THAT(to_string(network),
             mentions("1: BatchNorm2d (8 parameters)") && mentions("weight: [4, 2, 1, 2]"));
  CHECK(network(zeros({0, 1, 4, 6})).shape() == Shape{0, 2, 4});
  const Tensor x = variable({2, 1, 4, 6});
  const GradcheckReport report =
      gradgradcheck(network, [&](const std::vector<Tensor>& in) { return network(in[0]); }, {x});
  CHECK(report.failure == "");
}

TEST_CASE("convolutions start within PyTorch's bounds") {
  manual_seed(3);
  auto check_bound = [](const auto& conv, double fan_in) {
    for (const Tensor& values : conv.parameters()) {
      const double share = max(abs(values)).template item<double>() * std::sqrt(fan_in);
      CHECK((share > 0.9 && share <= 1));
    }
  };
  check_bound(nn::Conv2d{8, 200, {3, 5}, {.groups = 2}}, 4 * 3 * 5);
  check_bound(nn::ConvTranspose1d{8, 200, 3, {.groups = 2}}, 100 * 3);
}

TEST_CASE("group_norm of large groups with an offset agrees with float64") {
  manual_seed(4);
  const Tensor values = randn({2, 4, 300, 300}) + 100;
  const Tensor upstream = randn_like(values);
  auto results = [&](DType dtype) {
    nn::GroupNorm norm{2, 4};
    norm.to(dtype);
    const Tensor x = clone(to(values, dtype)).requires_grad_();
    const Tensor y = norm(x);
    return std::array{y, grad(y, {x}, {.grad_outputs = {to(upstream, dtype)}})[0]};
  };
  const auto single = results(DType::float32);
  const auto exact = results(DType::float64);
  for (const std::size_t i : {0, 1}) CHECK(distance(single[i], exact[i]) < 1e-4);
}
