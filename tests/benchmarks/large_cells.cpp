// Cells whose state is a matrix, written token by token as their papers define them: forward and backward
// through `scan`. Prints the best seconds and the peak megabytes.
//
//   large_cells delta|gla|mamba THREADS
#include <weft/weft.hpp>

#include "tests/support/memory.hpp"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <functional>

using namespace weft;

namespace {

using Tensors = std::vector<Tensor>;

constexpr std::int64_t heads = 4;
constexpr std::int64_t head_width = 64;
constexpr std::int64_t channels = 512;
constexpr std::int64_t modes = 16;

// The state is [B, heads, key, value], and a token holds a query, a key, a value and a gate for each head.
ScanStep delta(const Tensor& token, const Tensors& state) {
  const Tensors parts = unbind(unsqueeze(token, 3), 1);
  const Tensor error = sigmoid(parts[3]) * (parts[2] - matmul(parts[1], state[0]));
  const Tensor memory = state[0] + transpose(parts[1], 2, 3) * error;
  return {matmul(parts[0], memory), {memory}};
}

ScanStep gla(const Tensor& token, const Tensors& state) {
  const Tensors parts = unbind(unsqueeze(token, 3), 1);
  const Tensor memory =
      transpose(sigmoid(parts[3] + 3), 2, 3) * state[0] + transpose(parts[1], 2, 3) * parts[2];
  return {matmul(parts[0], memory), {memory}};
}

// The state is [B, modes, channels], and a token holds a time step, an input, B and C.
ScanStep mamba(const Tensor& rates, const Tensor& token, const Tensors& state) {
  const Tensors parts = split(unsqueeze(token, 1), {channels, channels, modes, modes}, 2);
  const Tensor dt = softplus(parts[0]);
  const Tensor h = exp(dt * rates) * state[0] + transpose(parts[2], 1, 2) * (dt * parts[1]);
  return {matmul(parts[3], h), {h}};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string name = argv[1];
  set_num_threads(std::stoi(argv[2]));
  const SequenceLayout layout({500, 120, 340, 100, 410, 260, 180, 394});
  const Tensor rates = (-rand({modes, channels})).requires_grad_();
  const bool is_mamba = name == "mamba";
  const Tensor x = is_mamba ? randn({layout.tokens(), 2 * (channels + modes)})
                            : randn({layout.tokens(), 4, heads, head_width}) / 8;
  x.requires_grad_();
  const Tensor start = zeros(is_mamba ? Shape{layout.size(), modes, channels}
                                      : Shape{layout.size(), heads, head_width, head_width});
  ScanFunction step = name == "delta" ? delta : gla;
  if (is_mamba) step = std::bind_front(mamba, rates);

  std::chrono::duration<double> best(INFINITY);
  for (int round = 0; round < 7; ++round) {
    const auto begin = std::chrono::steady_clock::now();
    const Tensor y = scan(step, {x, layout}, {start}, {.parallel = true}).output.data();
    const Tensors gradients = grad(sum(y * y), {x, rates}, {.allow_unused = true});
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - begin);
  }
  fmt::print("{} {}\n", best.count(), test::peak_megabytes());
}
