// GEMM on one thread, in the manner of GotoBLAS and BLIS. A block of b that fits the cache is packed into
// *panels* of a few columns. A block of a's rows then passes over each panel, and the microkernel sums one
// *tile* of the result in registers.
#pragma once

#include "ops/cpu/parallel.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector/lanes.hpp"
#include "ops/cpu/vector_kernels.hpp"

namespace weft::detail::cpu::WEFT_TARGET {

// The register tile: its sums, a row of b and one element of a fill the 32 or 16 vector registers.
inline constexpr std::int64_t tile_rows = 6;
inline constexpr std::int64_t tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

template <class T>
inline constexpr std::int64_t panel_width = tile_vectors * lane_count<T>;

// One of the strides is 1.
template <class T>
struct Strided {
  const T* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;

  Strided from(std::int64_t row, std::int64_t column) const {
    if (data == nullptr) return *this;  // it is empty, or is read from panels
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Strided transposed() const { return {data, column_stride, row_stride}; }
};

// out = a @ b, plus a bias or plus what `out` held.
template <class T>
struct Gemm {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Strided<T> a;
  Strided<T> b;
  T* out;
  std::int64_t out_stride;
  const T* bias = nullptr;
  bool accumulate = false;
  T* row_sums = nullptr;  // of a
  const Epilogue* epilogue = nullptr;
  bool rounded = false;      // operands go to bfloat16 wherever b is packed
  bool b_is_cached = false;  // packing it then pays only for many rows of a
  // a was packed by `copy_into_tiles`, so `only_rows` and `only_depth` no longer work on it.
  bool a_in_tiles = false;

  void finish() const {
    if (epilogue != nullptr) epilogue->finish(out, rows, columns);
  }

  Gemm only_rows(Range range) const {
    Gemm part = *this;
    part.rows = range.size();
    part.a = a.from(range.begin, 0);
    part.out += range.begin * out_stride;
    if (row_sums != nullptr) part.row_sums += range.begin;
    return part;
  }

  Gemm only_columns(Range range) const {
    Gemm part = *this;
    part.columns = range.size();
    part.b = b.from(0, range.begin);
    part.out += range.begin;
    if (bias != nullptr) part.bias += range.begin;
    if (range.begin > 0) part.row_sums = nullptr;
    return part;
  }

  // A range that does not start at 0 adds to the result.
  Gemm only_depth(Range range) const {
    Gemm part = *this;
    part.depth = range.size();
    part.a = a.from(0, range.begin);
    part.b = b.from(range.begin, 0);
    if (range.begin > 0) {
      part.bias = nullptr;
      part.accumulate = true;
    }
    if (range.end < depth) part.epilogue = nullptr;
    return part;
  }
};

// The elements that `pack` writes.
template <class T>
constexpr std::int64_t packed_size(std::int64_t depth, std::int64_t columns) {
  return depth * round_up(columns, lane_count<T>);
}

template <class T>
struct Panels {
  // Lays b [depth, columns] out as the tile reads it: panel after panel, each row by row.
  static void pack(T* panels, Strided<T> b, std::int64_t depth, std::int64_t columns, bool rounded = false);

  // Takes b from `panels`, so that a b that is used many times is packed once. Leaves `row_sums` alone.
  static void multiply_packed(const Gemm<T>& gemm, const T* panels);

  static void multiply(const Gemm<T>& gemm);

  // Adds one product's results to another's.
  static void add(const Gemm<T>& total, const Gemm<T>& part);
};

// gemm_bfloat16.cpp: what `pack` and `multiply_packed` do where `rounded` is set. Each panel keeps its
// address.
void round_panels(float* panels, std::int64_t depth, std::int64_t columns);
void multiply_rounded(const Gemm<float>& gemm, const float* panels);

}  // namespace weft::detail::cpu::WEFT_TARGET
