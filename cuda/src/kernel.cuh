// How kernels are launched, and how their threads share work. Every grid and block has one dimension.
#pragma once

// Older compilers refuse some of the kernels. Worse, 12.0 drops a designated field that follows a skipped
// one.
#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1204
#error "weft-cuda needs nvcc 12.4 or later: put a newer CUDA Toolkit first in PATH, or pass -Dcuda=disabled"
#endif

#include "cuda/src/backend.hpp"

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace weft::detail::cuda {

inline constexpr int warp_threads = 32;
inline constexpr int block_threads = 256;

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// The power of two nearest above `wanted`, within limits that are powers of two as well.
inline int power_of_two(std::int64_t wanted, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<std::int64_t>(wanted, least, most))));
}

struct Grid {
  std::int64_t blocks;  // wanted; a kernel may get fewer
  int threads = block_threads;
  std::size_t shared_bytes = 0;
};

// A thread for each item.
inline Grid grid_over(std::int64_t items) {
  return {.blocks = divide_up(items, block_threads),
          .threads = power_of_two(items, warp_threads, block_threads)};
}

inline cudaLaunchConfig_t config_for(const Stream& stream, Grid grid) {
  cudaLaunchConfig_t config{};
  config.gridDim.x = static_cast<unsigned>(std::min(grid.blocks, stream.max_blocks()));
  config.gridDim.y = config.gridDim.z = 1;
  config.blockDim.x = grid.threads;
  config.blockDim.y = config.blockDim.z = 1;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream.enter();
  return config;
}

// Queues a kernel, unless the grid is empty.
template <class... Parameters, class... Arguments>
void launch(const Stream& stream, Grid grid, void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  const cudaLaunchConfig_t config = config_for(stream, grid);
  // The casts give untyped pointers the types that the kernel declares.
  check_call(cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...), "a kernel launch");
}

// first, first + step ... below `limit`, for a range-based loop.
struct Steps {
  std::int64_t at;
  std::int64_t step;
  std::int64_t limit;

  __device__ Steps begin() const { return *this; }
  __device__ std::int64_t end() const { return limit; }
  __device__ bool operator!=(std::int64_t end) const { return at < end; }
  __device__ std::int64_t operator*() const { return at; }
  __device__ void operator++() { at += step; }
};

// This thread's share of items that the whole grid works on.
__device__ inline Steps grid_share(std::int64_t count) {
  const std::int64_t threads = blockDim.x;
  return {blockIdx.x * threads + threadIdx.x, gridDim.x * threads, count};
}

// This block's share of tasks that each take a block.
__device__ inline Steps block_share(std::int64_t count) { return {blockIdx.x, gridDim.x, count}; }

// This thread's share of items that its block works on.
__device__ inline Steps thread_share(std::int64_t count) { return {threadIdx.x, blockDim.x, count}; }

__device__ inline int lane() { return static_cast<int>(threadIdx.x % warp_threads); }
__device__ inline int warp() { return static_cast<int>(threadIdx.x / warp_threads); }

// This thread's share of items that its warp works on.
__device__ inline Steps lane_share(std::int64_t count) { return {lane(), warp_threads, count}; }

// This warp's share of tasks that each take a warp.
__device__ inline Steps warp_share(std::int64_t count) {
  const std::int64_t warps = blockDim.x / warp_threads;
  return {blockIdx.x * warps + warp(), gridDim.x * warps, count};
}

struct Division {
  std::int64_t quotient;
  std::int64_t remainder;
};

// Of numbers that are not negative. A GPU divides 64-bit numbers far more slowly than 32-bit ones.
__device__ inline Division divide(std::int64_t a, std::int64_t b) {
  const bool is_small = ((a | b) >> 32) == 0;
  const std::int64_t quotient =
      is_small ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
  return {quotient, a - quotient * b};
}

// Whether an index is in [0, size). Flags it for the host otherwise.
__device__ inline bool in_range(std::int64_t index, std::int64_t size, IndexFault* fault,
                                bool is_target = false) {
  if (index >= 0 && index < size) return true;
  if (atomicCAS(&fault->raised, 0, 1) == 0) {
    fault->is_target = is_target;
    fault->index = index;
    fault->size = size;
  }
  return false;
}

template <class T>
__device__ const T* typed(const void* data) {
  return static_cast<const T*>(data);
}

template <class T>
__device__ T element_or(const void* data, std::int64_t at, T fallback) {
  return data != nullptr ? typed<T>(data)[at] : fallback;
}

template <class T>
__device__ bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression): also for integers
}

// The block's `Grid::shared_bytes`.
extern __shared__ __align__(16) std::int64_t shared_words[];

template <class T>
__device__ T* shared() {
  return reinterpret_cast<T*>(shared_words);
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Passes over NaN.
struct Largest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return std::fmax(a, b);
  }
};

// Every thread of the warp calls this and gets the result.
template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  return value;
}

// Every thread of the block calls this and gets the result. It needs a `reducing_grid`.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  value = warp_reduce(value, combine);
  if (blockDim.x == warp_threads) return value;

  T* of_warp = shared<T>();
  if (lane() == 0) of_warp[warp()] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned i = 1; i < blockDim.x / warp_threads; ++i) value = combine(value, of_warp[i]);
  __syncthreads();  // before the next reduction writes
  return value;
}

// A block for each task, sized for reducing `width` items.
inline Grid reducing_grid(std::int64_t tasks, std::int64_t width) {
  const int threads = power_of_two(width / 4, warp_threads, block_threads);
  return {.blocks = tasks, .threads = threads, .shared_bytes = threads / warp_threads * sizeof(double)};
}

}  // namespace weft::detail::cuda
