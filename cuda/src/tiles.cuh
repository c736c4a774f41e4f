// Products of 32 rows by 32 rows of any width, through shared memory. Each warp of the block owns four rows
// of a result, and each of its lanes one column. All threads of the block call these together.
#pragma once

#include "cuda/src/kernel.cuh"

namespace weft::detail::cuda {

inline constexpr int tile_size = warp_threads;
inline constexpr int own_rows = tile_size * tile_size / block_threads;
inline constexpr int tile_pitch = tile_size + 1;  // so that a column falls into different banks

template <class T>
inline constexpr std::size_t tile_shared_bytes = sizeof(T) * 2 * tile_size * tile_pitch;

// A value for each of this thread's rows.
template <class T>
using PerRow = std::array<T, own_rows>;

__device__ inline int own_row(int i) { return warp() * own_rows + i; }

constexpr int rows_in_tile(std::int64_t left) {
  return left < tile_size ? static_cast<int>(left) : tile_size;
}

// At most a tile's number of rows, in device memory.
template <class T>
struct Panel {
  T* data;
  std::int64_t stride;
  std::int64_t width;
  int rows;
  const std::int64_t* row_indices = nullptr;  // of the rows, where they do not follow each other

  __device__ bool has(int row, std::int64_t column) const { return row < rows && column < width; }
  __device__ T& at(int row, std::int64_t column) const {
    return data[element_or<std::int64_t>(row_indices, row, row) * stride + column];
  }
  __device__ int columns_from(std::int64_t first) const {
    return static_cast<int>(std::min(width - first, std::int64_t{tile_size}));
  }

  // Copies a tile's number of columns to shared memory, with zeros beyond the edges.
  __device__ void stage(T* tile, std::int64_t first) const {
    for (int i = 0; i < own_rows; ++i) {
      const int row = own_row(i);
      tile[row * tile_pitch + lane()] = has(row, first + lane()) ? at(row, first + lane()) : 0;
    }
  }

  // Calls `function(i, row, column)` for the elements that this thread owns.
  template <class Function>
  __device__ void for_own(Function function) const {
    for (const std::int64_t column : Steps{lane(), tile_size, width}) {
      for (int i = 0; i < own_rows; ++i) {
        if (own_row(i) < rows) function(i, own_row(i), column);
      }
    }
  }

  __device__ bool is_finite() const {
    T zero = 0;
    for_own([&](int /*i*/, int row, std::int64_t column) { zero += 0 * at(row, column); });
    return block_reduce(zero, Sum{}) == 0;
  }

  __device__ void clear() const {
    for_own([&](int /*i*/, int row, std::int64_t column) { at(row, column) = 0; });
  }
  __device__ void scale(const PerRow<T>& factors) const {
    for_own([&](int i, int row, std::int64_t column) { at(row, column) *= factors[i]; });
  }
};

// This thread's part of a @ b^T.
template <class T>
__device__ PerRow<T> dot_rows(const Panel<T>& a, const Panel<T>& b) {
  T* left = shared<T>();
  T* right = left + tile_size * tile_pitch;
  PerRow<T> dots{};
  for (const std::int64_t first : Steps{0, tile_size, a.width}) {
    a.stage(left, first);
    b.stage(right, first);
    __syncthreads();
    const int depth = own_row(0) < a.rows ? a.columns_from(first) : 0;
    for (int k = 0; k < depth; ++k) {
      const T other = right[lane() * tile_pitch + k];
      for (int i = 0; i < own_rows; ++i) dots[i] += left[own_row(i) * tile_pitch + k] * other;
    }
    __syncthreads();
  }
  return dots;
}

// out += weights @ b, given this thread's part of the weights. A weight of 0 passes over its row, NaN or not.
template <class T>
__device__ void add_mixed_rows(const Panel<T>& out, const PerRow<T>& weights, const Panel<T>& b) {
  T* left = shared<T>();
  T* right = left + tile_size * tile_pitch;
  for (int i = 0; i < own_rows; ++i) left[own_row(i) * tile_pitch + lane()] = weights[i];
  for (const std::int64_t first : Steps{0, tile_size, out.width}) {
    b.stage(right, first);
    __syncthreads();
    PerRow<T> sums{};
    const int depth = own_row(0) < out.rows ? b.rows : 0;
    for (int k = 0; k < depth; ++k) {
      const T other = right[k * tile_pitch + lane()];
      for (int i = 0; i < own_rows; ++i) {
        const T weight = left[own_row(i) * tile_pitch + k];
        if (weight != 0) sums[i] += weight * other;
      }
    }
    for (int i = 0; i < own_rows; ++i) {
      if (out.has(own_row(i), first + lane())) out.at(own_row(i), first + lane()) += sums[i];
    }
    __syncthreads();
  }
}

}  // namespace weft::detail::cuda
