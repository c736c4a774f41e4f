// Answers each line with the seconds that a step takes, or with how far memory grows in it. See cnn.py.
#include <weft/weft.hpp>

#include "tests/support/memory.hpp"

#include <chrono>
#include <iostream>

using namespace weft;
using std::placeholders::_1;

namespace {

std::function<void()> mnist_step() {
  const auto model = std::make_shared<nn::Sequential>(
      nn::Sequential{nn::Conv2d{1, 32, 3}, relu, nn::Conv2d{32, 64, 3}, relu,
                     [](const Tensor& x) { return flatten(max_pool2d(x, 2), 1); }, nn::Dropout{0.25},
                     nn::Linear{9216, 128}, relu, nn::Dropout{0.5}, nn::Linear{128, 10}});
  const auto optimizer = std::make_shared<optim::Adam>(model->parameters());
  return [=, images = randn({64, 1, 28, 28}), labels = randint(0, 10, {64})] {
    optimizer->zero_grad();
    cross_entropy((*model)(images), labels).backward();
    optimizer->step();
  };
}

std::function<void()> layer_step(const std::string& kind, std::istream& words) {
  std::array<std::int64_t, 8> numbers{};
  for (std::int64_t& number : numbers) words >> number;
  const auto [batch, in, out, side, taps, stride, padding, groups] = numbers;
  const auto layer = std::make_shared<nn::Sequential>();
  if (kind == "conv") layer->append(nn::Conv2d{in, out, taps, {stride, padding, 1, groups}});
  if (kind == "transposed") layer->append(nn::ConvTranspose1d{in, out, taps, {stride, padding, 0, groups}});
  if (kind == "max") layer->append(std::bind(max_pool2d, _1, taps, MaxPool2dFuncOptions{stride, padding}));
  if (kind == "avg") layer->append(std::bind(avg_pool2d, _1, taps, AvgPool2dFuncOptions{stride, padding}));
  if (kind == "batch") layer->append(nn::BatchNorm2d{in});
  for (int i = 0; kind == "blocks" && i < 6; ++i) {
    layer->append(
        nn::Sequential{nn::Conv2d{in, out, taps, {stride, padding, 1, groups}}, nn::BatchNorm2d{in}, relu});
  }
  if (kind == "group") layer->append(nn::GroupNorm{groups, in});
  const Tensor x =
      randn(kind == "transposed" ? Shape{batch, in, side} : Shape{batch, in, side, side}).requires_grad_();
  std::vector<Tensor> inputs = layer->parameters();
  inputs.push_back(x);
  return [=, gradient = ones((*layer)(x).shape())] {
    (void)grad((*layer)(x), inputs, {.grad_outputs = {gradient}});
  };
}

}  // namespace

int main() try {
  std::function<void()> step;
  for (std::string request; std::cin >> request;) {
    if (request == "time") {
      const auto start = std::chrono::steady_clock::now();
      step();
      step();
      std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / 2;
    } else {
      step = request == "mnist" ? mnist_step() : layer_step(request, std::cin);
      const test::PeakGrowth peak;
      for (int i = 0; i < 3; ++i) step();
      std::cout << peak.megabytes();
    }
    std::cout << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
