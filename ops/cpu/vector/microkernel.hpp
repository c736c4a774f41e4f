// The GEMM microkernel, and its loop over one panel of b.
#pragma once

#include "ops/cpu/vector/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

// The rows of a that pass over each panel together.
inline constexpr std::int64_t a_block_rows = 48;

template <class T>
WEFT_INLINE void prefetch_row(const T* row, std::int64_t size) {
  constexpr std::int64_t cache_line = 64 / sizeof(T);
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < size; i += cache_line) __builtin_prefetch(row + i);
}

// How a tile multiplies two elements and adds them to a sum.
struct PlainTerms {
  template <class T>
  static WEFT_INLINE Lanes<T> add(Lanes<T> a, Lanes<T> b, Lanes<T> sum) {
    return mul_add(a, b, sum);
  }
};

// The microkernel: `Rows` rows of the output, from `top`, summed in registers.
template <class Terms, int Rows, int Vectors, class T>
WEFT_INLINE void multiply_tile(const Gemm<T>& gemm, std::int64_t top) {
  constexpr std::int64_t lanes = lane_count<T>;
  std::array<std::array<Lanes<T>, Vectors>, Rows> sums;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = 0;

  const T* a = gemm.a.from(top, 0).data;
  const T* b = gemm.b.data;
  const std::int64_t a_down = gemm.a_in_tiles ? 1 : gemm.a.row_stride;
  const std::int64_t a_along = gemm.a_in_tiles ? Rows : gemm.a.column_stride;
#pragma GCC unroll 4
  for (std::int64_t left = gemm.depth; left > 0; --left) {
    std::array<Lanes<T>, Vectors> b_row;
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) b_row[v] = load(b + v * lanes);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Lanes<T> factor = a[r * a_down];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Terms::add(factor, b_row[v], sums[r][v]);
    }
    a += a_along;
    b += gemm.b.row_stride;
  }

  const std::int64_t out_stride = gemm.out_stride;
  const std::int64_t last_count = gemm.columns - (Vectors - 1) * lanes;
  T* out = gemm.out + top * out_stride;
  const T* addend = gemm.accumulate ? out : gemm.bias;
  const std::int64_t addend_stride = gemm.accumulate ? out_stride : 0;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const Part<T> part{v * lanes, v + 1 < Vectors ? lanes : last_count};
      const Lanes<T> sum = sums[r][v];
      part.store(out + r * out_stride, addend != nullptr ? sum + part.load(addend + r * addend_stride) : sum);
    }
  }
}

// Whether the next tile is this high, with so many rows left. Two middling tiles are quicker than a full one
// and a thin one, whose few sums wait on each other. `copy_into_tiles` cuts rows by the same rule.
constexpr bool starts_with_tile(std::int64_t height, std::int64_t rows) {
  return rows == height || rows > (height > 4 ? 8 : height);
}

// The full tiles of a full, packed panel, which is where the time goes. With its strides known, the loop is
// little but multiply-adds. `AlongA` is the step from one of a row's terms to the next. Returns the rows
// done.
template <class Terms, std::int64_t AlongA, class T>
[[gnu::noinline]] std::int64_t multiply_full_tiles(Gemm<T> gemm) {
  gemm.columns = panel_width<T>;
  gemm.b.row_stride = panel_width<T>;
  gemm.a.column_stride = AlongA;
  gemm.a_in_tiles = AlongA == tile_rows;
  if (AlongA == a_block_rows) gemm.a.row_stride = 1;
  std::int64_t top = 0;
  for (; starts_with_tile(tile_rows, gemm.rows - top); top += tile_rows) {
#pragma GCC unroll 8
    for (int r = 0; r < tile_rows; ++r) prefetch_row(gemm.out + (top + r) * gemm.out_stride, panel_width<T>);
    multiply_tile<Terms, tile_rows, tile_vectors>(gemm, top);
  }
  return top;
}

template <class Terms, int Rows, int Vectors, class T>
void multiply_tiles(const Gemm<T>& gemm, std::int64_t top) {
  for (; starts_with_tile(Rows, gemm.rows - top); top += Rows) multiply_tile<Terms, Rows, Vectors>(gemm, top);
  if constexpr (Rows > 1) {
    if (top < gemm.rows) multiply_tiles<Terms, Rows - 1, Vectors>(gemm, top);
  }
}

// At most `panel_width` columns, of a b whose rows can be read in whole vectors.
template <class Terms = PlainTerms, class T, int Vectors = tile_vectors>
WEFT_INLINE void multiply_panel(const Gemm<T>& gemm) {
  if constexpr (Vectors > 1) {
    if (gemm.columns <= (Vectors - 1) * lane_count<T>) return multiply_panel<Terms, T, Vectors - 1>(gemm);
  }
  std::int64_t done = 0;
  if (gemm.columns == panel_width<T> && gemm.b.row_stride == panel_width<T>) {
    if (gemm.a_in_tiles) {
      done = multiply_full_tiles<Terms, tile_rows>(gemm);
    } else if (gemm.a.column_stride == 1) {
      done = multiply_full_tiles<Terms, 1>(gemm);
    } else if (gemm.a.column_stride == a_block_rows) {
      done = multiply_full_tiles<Terms, a_block_rows>(gemm);
    }
  }
  if (done < gemm.rows) multiply_tiles<Terms, tile_rows, Vectors>(gemm, done);
}

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();
