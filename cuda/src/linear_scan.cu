// h[t] = a[t] * h[t - 1] + b[t], with a thread for each feature of each sequence.
#include "ops/kernels/sequences.hpp"

#include "cuda/src/kernel.cuh"

namespace weft::detail::cuda {
namespace {

// The elements of one feature of one sequence, in the order of the scan.
struct Chain {
  __device__ Chain(const LinearScan& problem, std::int64_t item) {
    const auto [sequence, feature] = divide(item, problem.width);
    const std::int64_t start = problem.start(sequence);
    length = problem.start(sequence + 1) - start;
    first = (problem.reverse ? start + length - 1 : start) * problem.width + feature;
    stride = problem.reverse ? -problem.width : problem.width;
  }

  __device__ std::int64_t operator[](std::int64_t step) const { return first + step * stride; }

  std::int64_t length;
  std::int64_t first;
  std::int64_t stride;
};

// The loads of this many steps are in flight together, as only the arithmetic depends on the step before.
constexpr int at_once = 8;

template <class T>
__global__ void linear_scan_kernel(LinearScan problem) {
  for (const std::int64_t item : grid_share(problem.sequences * problem.width)) {
    const Chain chain(problem, item);
    T h = element_or<T>(problem.initial, item, 0);
    for (const std::int64_t step : Steps{0, at_once, chain.length}) {
      std::array<T, at_once> a{};
      std::array<T, at_once> b{};
      for (int i = 0; i < at_once; ++i) {
        if (step + i >= chain.length) continue;
        a[i] = typed<T>(problem.a)[chain[step + i]];
        b[i] = typed<T>(problem.b)[chain[step + i]];
      }
      for (int i = 0; i < at_once; ++i) {
        if (step + i < chain.length) static_cast<T*>(problem.h)[chain[step + i]] = h = a[i] * h + b[i];
      }
    }
  }
}

template <class T>
__global__ void linear_scan_backward_kernel(LinearScan problem, LinearScanGradients gradients) {
  for (const std::int64_t item : grid_share(problem.sequences * problem.width)) {
    const Chain chain(problem, item);
    const T initial = element_or<T>(problem.initial, item, 0);
    T grad = 0;
    for (std::int64_t step = chain.length - 1; step >= 0; step -= at_once) {
      std::array<T, at_once> a{};
      std::array<T, at_once> previous{};
      std::array<T, at_once> grad_h{};
      for (int i = 0; i < at_once; ++i) {
        if (i > step) continue;
        a[i] = typed<T>(problem.a)[chain[step - i]];
        previous[i] = i < step ? typed<T>(problem.h)[chain[step - i - 1]] : initial;
        grad_h[i] = typed<T>(gradients.h)[chain[step - i]];
      }
      for (int i = 0; i < at_once; ++i) {
        if (i > step) continue;
        grad += grad_h[i];
        static_cast<T*>(gradients.a)[chain[step - i]] = grad * previous[i];
        static_cast<T*>(gradients.b)[chain[step - i]] = grad;
        grad *= a[i];
      }
    }
    static_cast<T*>(gradients.initial)[item] = grad;
  }
}

// Blocks of one warp spread a few chains over the most multiprocessors.
Grid grid_for(const LinearScan& problem) {
  return {.blocks = divide_up(problem.sequences * problem.width, warp_threads), .threads = warp_threads};
}

}  // namespace

bool CudaBackend::linear_scan(const LinearScan& problem) {
  with_float_type(problem.dtype,
                  [&]<class T>(T) { launch(stream_, grid_for(problem), linear_scan_kernel<T>, problem); });
  return true;
}

void CudaBackend::linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    launch(stream_, grid_for(problem), linear_scan_backward_kernel<T>, problem, gradients);
  });
}

}  // namespace weft::detail::cuda
