// The Weft side of mathematics.py. It answers each line of input, the name of a task, with the seconds that
// it takes.
#include <weft/weft.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <map>

using namespace weft;

namespace {

using Work = std::function<void()>;

// 150 tensors of 11 million elements in all.
Work averaging() {
  std::vector<std::pair<Tensor, Tensor>> pairs(150);
  for (auto& pair : pairs) pair = {randn({192, 384}), randn({192, 384})};
  return [pairs] {
    for (const auto& [average, weight] : pairs) lerp_(average, weight, 0.01);
  };
}

Work spectrogram(std::int64_t size, std::int64_t hop) {
  return [=, sound = randn({480'000}), window = hann_window(size)] {
    (void)sum(square(stft(sound, size, {.hop_length = hop, .window = window})), -1);
  };
}

Work gaussian_process(DType dtype) {
  const TensorOptions options{.dtype = dtype};
  const Tensor x = 10 * rand({500, 1}, options);
  const Tensor y = sin(x);
  const Tensor logs =
      tensor({0.0, 0.0, -2.0}, options).requires_grad_();  // of the scale, the length and the noise
  return [=] {
    const Tensor scales = exp(logs);
    const Tensor distances = (x - transpose(x, 0, 1)) / scales[1];
    const Tensor lower =
        linalg::cholesky(scales[0] * exp(-0.5 * square(distances)) + scales[2] * eye(500, options));
    const Tensor whitened = linalg::solve_triangular(lower, y, {.upper = false});
    (void)grad(0.5 * sum(square(whitened)) + sum(log(diagonal(lower))), {logs});
  };
}

// 64 tracks of 100 steps, with 4 states of which 2 are seen.
Work kalman_filter() {
  const Tensor motion = (0.9 * eye(4)).requires_grad_();
  const Tensor sensor = randn({2, 4}).requires_grad_();
  const Tensor motion_noise = 0.1 * eye(4);
  const Tensor sensor_noise = eye(2);
  const PackedSequence readings(randn({6400, 2, 1}), std::vector<std::int64_t>(64, 100));
  auto step = [=](const Tensor& seen, const std::vector<Tensor>& state) {
    const Tensor mean = matmul(motion, state[0]);
    const Tensor covariance = linear(matmul(motion, state[1]), motion) + motion_noise;
    const Tensor cross = matmul(sensor, covariance);
    const Tensor lower = linalg::cholesky(linear(cross, sensor) + sensor_noise);
    const Tensor error = linalg::solve_triangular(lower, seen - matmul(sensor, mean), {.upper = false});
    const Tensor gain = transpose(linalg::solve_triangular(lower, cross, {.upper = false}), 1, 2);
    return ScanStep{
        .output = 0.5 * sum(square(error), {1, 2}) + sum(log(diagonal(lower, {.dim1 = 1, .dim2 = 2})), 1),
        .state = {mean + matmul(gain, error), covariance - matmul(gain, transpose(gain, 1, 2))}};
  };
  return [=] {
    const std::vector start{zeros({64, 4, 1}), repeat(eye(4), {64, 1, 1})};
    (void)grad(sum(scan(step, readings, start, {.parallel = true}).output.data()), {motion, sensor});
  };
}

}  // namespace

int main() {
  const std::map<std::string, Work> tasks{
      {"lerp_", averaging()},
      {"spectrogram 400", spectrogram(400, 160)},
      {"spectrogram 2048", spectrogram(2048, 512)},
      {"Gaussian process float32", gaussian_process(DType::float32)},
      {"Gaussian process float64", gaussian_process(DType::float64)},
      {"Kalman filter", kalman_filter()},
  };
  for (std::string name; std::getline(std::cin, name);) {
    double best = INFINITY;
    for (int round = 0; round < 5; ++round) {
      const auto start = std::chrono::steady_clock::now();
      tasks.at(name)();
      best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::cout << best << '\n';  // reading flushes it
  }
}
