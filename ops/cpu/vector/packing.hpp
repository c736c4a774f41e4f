// Copies a product's operands into the order in which its tiles read them.
#pragma once

#include "ops/cpu/vector/microkernel.hpp"
#include "ops/cpu/vector/square.hpp"
#include "ops/cpu/vector/sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

// How far ahead of a copy its source is prefetched. Processors do not foresee these strides by themselves.
inline constexpr std::int64_t lines_ahead = 16;

// Copies rows, padding each with zeros to `out_stride`.
template <class T>
WEFT_INLINE void copy_padding(T* out, std::int64_t out_stride, Strided<T> in, std::int64_t rows,
                              std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row, out += out_stride, in.data += in.row_stride) {
#pragma GCC unroll 6
    for (const Part<T> part : Parts<T>{columns}) {
      store(out + part.offset, part.load(in.data));
      __builtin_prefetch(in.data + part.offset + lines_ahead * in.row_stride);
    }
  }
}

// The same from a matrix whose columns are contiguous.
template <class T>
void copy_transposing(T* out, std::int64_t out_stride, Strided<T> in, std::int64_t rows,
                      std::int64_t columns) {
  constexpr std::int64_t lanes = lane_count<T>;
  auto copy_square = [=](Part<T> down, Part<T> across) WEFT_INLINE_LAMBDA {
    Square<T> square;
    const T* column = in.from(0, across.offset).data;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i, column += in.column_stride) {
      square[i] = i < across.count ? down.load(column) : 0;
      __builtin_prefetch(column + down.offset + lines_ahead * in.column_stride);
    }
    transpose<T>(square);
    T* row = out + down.offset * out_stride + across.offset;
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i, row += out_stride) {
      if (i < down.count) store(row, square[i]);
    }
  };
  for (const Part<T> across : Parts<T>{columns}) {
    for (const Part<T> down : Parts<T>{rows}) {
      if (down.is_whole() && across.is_whole()) {
        copy_square({down.offset, lanes}, {across.offset, lanes});  // constants, so that its tests fold away
      } else {
        copy_square(down, across);
      }
    }
  }
}

template <class T>
void pack_panels(T* panels, Strided<T> b, std::int64_t depth, std::int64_t columns) {
  // A few rows of every panel at a time, so that b is read in the order of its memory.
  const std::int64_t rows_at_once = b.column_stride == 1 ? 8 : depth;
  for (std::int64_t top = 0; top < depth; top += rows_at_once) {
    const std::int64_t rows = std::min(rows_at_once, depth - top);
    for (std::int64_t left = 0; left < columns; left += panel_width<T>) {
      const std::int64_t width = std::min(panel_width<T>, columns - left);
      const std::int64_t stride = round_up(width, lane_count<T>);
      T* out = panels + left * depth + top * stride;
      if (b.column_stride != 1) {
        copy_transposing(out, stride, b.from(top, left), rows, width);
      } else if (width == panel_width<T>) {
        copy_padding(out, panel_width<T>, b.from(top, left), rows, panel_width<T>);
      } else {
        copy_padding(out, stride, b.from(top, left), rows, width);
      }
    }
  }
}

// Copies some rows of a transposed a, so that each tile reads its elements one after another: a long stride
// would map them all onto a few cache sets. Adds to the row sums on the way.
template <class T>
WEFT_INLINE void copy_into_tiles(T* tiles, const Gemm<T> block, std::int64_t rows) {
  std::int64_t in_full_tiles = 0;
  while (starts_with_tile(tile_rows, rows - in_full_tiles)) in_full_tiles += tile_rows;
  std::array<T, a_block_rows> sums{};
  for (std::int64_t k = 0; k < block.depth; ++k) {
    const T* column = block.a.from(0, k).data;
    prefetch_row(column + lines_ahead * block.a.column_stride, a_block_rows + 1);
#pragma GCC unroll 8
    for (std::int64_t top = 0; top < in_full_tiles; top += tile_rows) {
      std::memcpy(tiles + top * block.depth + k * tile_rows, column + top, tile_rows * sizeof(T));
    }
    if (block.row_sums == nullptr) continue;
#pragma GCC unroll 6
    for (const Part<T> part : Parts<T>{rows}) {
      store(&sums[part.offset], load(&sums[part.offset]) + part.load(column));
    }
  }
  if (block.row_sums != nullptr) add_line(block.row_sums, sums.data(), rows);

  for (std::int64_t top = in_full_tiles, height = tile_rows; top < rows; top += height) {
    while (!starts_with_tile(height, rows - top)) --height;
    for (std::int64_t k = 0; k < block.depth; ++k) {
      for (std::int64_t r = 0; r < height; ++r) {
        tiles[top * block.depth + k * height + r] = *block.a.from(top + r, k).data;
      }
    }
  }
}

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();
