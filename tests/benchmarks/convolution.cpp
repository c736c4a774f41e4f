// Answers each line of sizes with the seconds that a convolution takes. See convolution.py.
#include <weft/weft.hpp>

#include <chrono>
#include <iostream>

using namespace weft;

int main() try {
  std::int64_t batch = 0;
  std::int64_t in = 0;
  std::int64_t out = 0;
  std::int64_t length = 0;
  std::int64_t taps = 0;
  nn::Conv1dOptions options;
  bool backward = false;
  while (std::cin >> batch >> in >> out >> length >> taps >> options.stride >> options.padding >>
         options.dilation >> options.groups >> backward) {
    const nn::Conv1d conv{in, out, taps, options};
    const Tensor x = full({batch, in, length}, 0.5, {.requires_grad = true});
    const GradMode mode(backward);
    const Tensor gradient = ones(conv(x).shape());
    auto run = [&] {
      const Tensor y = conv(x);
      if (backward) (void)grad(y, {x, conv.weight, conv.bias}, {.grad_outputs = {gradient}});
    };
    run();
    const auto start = std::chrono::steady_clock::now();
    run();
    run();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << elapsed.count() / 2 << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
