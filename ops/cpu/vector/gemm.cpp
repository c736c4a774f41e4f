#include "ops/cpu/vector/gemm.hpp"

#include "ops/cpu/vector/square.hpp"
#include "ops/cpu/vector/sums.hpp"
#include "ops/cpu/vector/tile.hpp"
#include "ops/cpu/workspace.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// A block of b fills at most half of a typical second-level cache.
constexpr std::int64_t block_depth = 256;
template <class T>
constexpr std::int64_t block_size = (256 << 10) / sizeof(T);

template <class T>
struct Workspace {
  alignas(64) std::array<T, block_size<T>> panels;
  alignas(64) std::array<T, block_depth * band_rows> band;
};

template <class T>
Workspace<T>& workspace() {
  static_assert(sizeof(Workspace<T>) <= workspace_bytes);
  return *static_cast<Workspace<T>*>(thread_workspace());
}

// Copies rows, padding each with zeros to `out_stride`.
template <class T>
WEFT_INLINE void copy_rows(T* out, std::int64_t out_stride, Strided<T> in, std::int64_t rows,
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
      const bool is_whole = down.is_whole() && across.is_whole();
      is_whole ? copy_square({down.offset, lanes}, {across.offset, lanes}) : copy_square(down, across);
    }
  }
}

// A part, with its size made plain to the compiler where all parts are whole.
template <bool Whole, class T>
WEFT_INLINE Part<T> known(Part<T> part) {
  return Whole ? Part<T>{part.offset, lane_count<T>} : part;
}

// One row's products with a vector's worth of columns. Taking them four at a time lets the merging of one
// group's sums overlap the loads of the next.
template <bool Whole, class T>
WEFT_INLINE Lanes<T> dots_of(const Gemm<T>& gemm, std::int64_t row, Part<T> across) {
  constexpr int group = std::min<int>(4, lane_count<T>);
  return merge_sums<T, lane_count<T>, group>([&](int first) WEFT_INLINE_LAMBDA {
    std::array<Lanes<T>, group> sums;
#pragma GCC unroll 4
    for (Lanes<T>& sum : sums) sum = 0;
    const T* columns = gemm.b.data + (across.offset + first) * gemm.b.column_stride;
    for (const Part<T> part : Parts<T>{gemm.depth}) {
      const Part<T> down = known<Whole>(part);
      const Lanes<T> factor = down.load(gemm.a.data + row * gemm.a.row_stride);
#pragma GCC unroll 4
      for (int i = 0; i < group; ++i) {
        if (first + i >= across.count) continue;
        sums[i] = mul_add(factor, down.load(columns + i * gemm.b.column_stride), sums[i]);
      }
    }
    return merge_sums<T, group>([&](int i) WEFT_INLINE_LAMBDA { return sums[i]; });
  });
}

// For a few rows times a transposed b, where packing would cost more than the product.
template <bool Whole, class T>
[[gnu::noinline]] void multiply_by_dots(const Gemm<T> gemm) {
  const T* addend = gemm.accumulate ? gemm.out : gemm.bias;
  const std::int64_t addend_stride = gemm.accumulate ? gemm.out_stride : 0;
  for (const Part<T> part : Parts<T>{gemm.columns}) {
    const Part<T> across = known<Whole>(part);
    for (std::int64_t row = 0; row < gemm.rows; ++row) {
      Lanes<T> dots = dots_of<Whole>(gemm, row, across);
      if (addend != nullptr) dots = dots + across.load(addend + row * addend_stride);
      across.store(gemm.out + row * gemm.out_stride, dots);
    }
  }
}

// A lone column would fill one lane of a tile. Its transpose is one row, which fills them all.
template <class T>
void multiply_column(const Gemm<T>& gemm) {
  const bool adds = gemm.accumulate || gemm.bias != nullptr;
  if (!gemm.accumulate && adds) std::fill_n(gemm.out, gemm.rows, *gemm.bias);
  Panels<T>::multiply({1, gemm.rows, gemm.depth, gemm.b.transposed(), gemm.a.transposed(), gemm.out,
                       gemm.rows, nullptr, adds});
}

// Adds a column times a row, as the gradient of a weight does for one token. A tile would only slow it.
template <class T>
void add_outer_product(const Gemm<T> gemm) {
  for (std::int64_t left = 0; left < gemm.columns; left += lane_count<T>) {
    const Lanes<T> factor = load(gemm.b.data + left);
    T* out = gemm.out + left;
#pragma GCC unroll 4
    for (std::int64_t row = 0; row < gemm.rows; ++row, out += gemm.out_stride) {
      store(out, mul_add(factor, gemm.a.data[row * gemm.a.row_stride], load(out)));
    }
  }
}

template <class T>
void multiply_in_place(const Gemm<T>& gemm) {
  if (gemm.depth == 1 && gemm.accumulate) return add_outer_product(gemm);
  if (gemm.columns <= panel_width<T>) return multiply_panel(gemm);
  for (std::int64_t left = 0; left < gemm.columns; left += panel_width<T>) {
    multiply_panel(gemm.only_columns({left, std::min(gemm.columns, left + panel_width<T>)}));
  }
}

template <class T>
void sum_rows_of_a(const Gemm<T>& gemm) {
  if (gemm.a.row_stride == 1) {
    return column_sums(gemm.row_sums, gemm.a.data, gemm.depth, gemm.rows, gemm.a.column_stride);
  }
  for (std::int64_t row = 0; row < gemm.rows; ++row) {
    gemm.row_sums[row] = static_cast<T>(line_sum(gemm.a.from(row, 0).data, gemm.depth));
  }
}

// Copies a band of a transposed a, so that each tile reads its elements one after another.
template <class T>
void copy_into_tiles(T* tiles, Strided<T> a, std::int64_t rows, std::int64_t depth) {
  std::int64_t full = 0;
  while (starts_with_tile(tile_rows, rows - full)) full += tile_rows;
  for (std::int64_t k = 0; k < depth; ++k) {
    const T* column = a.from(0, k).data;
    prefetch_row(column + lines_ahead * a.column_stride, band_rows + 1);
    auto copy_tile = [&](std::int64_t top) WEFT_INLINE_LAMBDA {
      std::memcpy(tiles + top * depth + k * tile_rows, column + top, tile_rows * sizeof(T));
    };
    if (full == band_rows) {
#pragma GCC unroll 8
      for (std::int64_t top = 0; top < band_rows; top += tile_rows) copy_tile(top);
    } else {
      for (std::int64_t top = 0; top < full; top += tile_rows) copy_tile(top);
    }
  }
  for (std::int64_t top = full, height = tile_rows; top < rows; top += height) {
    while (!starts_with_tile(height, rows - top)) --height;
    for (std::int64_t r = 0; r < height; ++r) {
      for (std::int64_t k = 0; k < depth; ++k) tiles[top * depth + k * height + r] = *a.from(top + r, k).data;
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
        copy_rows(out, panel_width<T>, b.from(top, left), rows, panel_width<T>);
      } else {
        copy_rows(out, stride, b.from(top, left), rows, width);
      }
    }
  }
}

template <class T>
void multiply_panels(const Gemm<T>& gemm, const T* panels) {
  if constexpr (std::is_same_v<T, float>) {
    if (gemm.rounded) return multiply_rounded(gemm, panels);
  }
  for (std::int64_t left = 0; left < gemm.columns; left += panel_width<T>) {
    Gemm<T> panel = gemm.only_columns({left, std::min(gemm.columns, left + panel_width<T>)});
    panel.b = {panels + left * gemm.depth, round_up(panel.columns, lane_count<T>)};
    multiply_panel(panel);
  }
}

// All rows of a, times as much of b as the workspace holds.
template <class T>
void multiply_block(const Gemm<T>& block) {
  Workspace<T>& space = workspace<T>();
  Panels<T>::pack(space.panels.data(), block.b, block.depth, block.columns, block.rounded);
  for (std::int64_t top = 0; top < block.rows; top += band_rows) {
    Gemm<T> band = block.only_rows({top, std::min(block.rows, top + band_rows)});
    if (band.a.column_stride != 1 && !band.rounded) {
      // A long stride would map all of a transposed band onto a few cache sets.
      copy_into_tiles(space.band.data(), band.a, band.rows, band.depth);
      band.a = {space.band.data(), band.depth};
      band.a_in_tiles = true;
    }
    multiply_panels(band, space.panels.data());
    band.finish();
  }
}

template <class T>
void multiply_blocked(const Gemm<T>& gemm) {
  const std::int64_t deepest =
      gemm.a.column_stride == 1 ? 2 * block_depth : block_depth;  // with no copy of a
  if (gemm.depth <= deepest && packed_size<T>(gemm.depth, gemm.columns) <= block_size<T>)
    return multiply_block(gemm);

  const std::int64_t stretches = divide_up(gemm.depth, block_depth);
  const std::int64_t most_columns = block_size<T> / divide_up(gemm.depth, stretches);
  const std::int64_t strips = divide_up(gemm.columns, most_columns / panel_width<T> * panel_width<T>);
  for (std::int64_t across = 0; across < strips; ++across) {
    const Gemm<T> strip = gemm.only_columns(share(gemm.columns, across, strips, panel_width<T>));
    for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
      multiply_block(strip.only_depth(share(gemm.depth, stretch, stretches)));
    }
  }
}

constexpr std::int64_t small_b = 2048;

template <class T>
bool repays_packing(const Gemm<T>& gemm) {
  constexpr std::int64_t beyond_the_caches = 1 << 22;  // where it counts that packing reads b in order
  const std::int64_t size = gemm.depth * gemm.columns;
  const bool has_many_rows = gemm.rows > (gemm.b_is_cached ? 2 * band_rows : 2 * tile_rows);
  return size > beyond_the_caches ||
         (has_many_rows && size > (gemm.rows > 4 * tile_rows ? small_b : 2 * small_b));
}

template <class T>
void add_line(T* total, const T* terms, std::int64_t count) {
  for (const Part<T> part : Parts<T>{count}) part.store(total, part.load(total) + part.load(terms));
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

template <class T>
void Panels<T>::pack(T* panels, Strided<T> b, std::int64_t depth, std::int64_t columns, bool rounded) {
  pack_panels(panels, b, depth, columns);
  if constexpr (std::is_same_v<T, float>) {
    if (rounded) round_panels(panels, depth, columns);
  }
}

template <class T>
void Panels<T>::multiply_packed(const Gemm<T>& gemm, const T* panels) {
  multiply_panels(gemm, panels);
}

template <class T>
void Panels<T>::multiply(const Gemm<T>& gemm) {
  const bool packs = repays_packing(gemm);
  const std::int64_t readable = gemm.b.column_stride == 1 ? gemm.columns - gemm.columns % lane_count<T> : 0;
  if (!packs && readable < gemm.columns && gemm.depth * readable > small_b) {
    multiply(gemm.only_columns({0, readable}));
    return multiply(gemm.only_columns({readable, gemm.columns}));  // which fill no vector, and are packed
  }

  if (gemm.row_sums != nullptr) sum_rows_of_a(gemm);
  if (gemm.columns == 0) return;
  const bool has_few_rows = gemm.rows <= 4;
  if (gemm.depth == 0 || (readable == gemm.columns && !packs)) {
    multiply_in_place(gemm);
  } else if (!has_few_rows && gemm.columns == 1 && gemm.out_stride == 1 && gemm.b.row_stride == 1) {
    multiply_column(gemm);
  } else if (has_few_rows && gemm.a.column_stride == 1 && gemm.b.row_stride == 1) {
    const bool whole = gemm.columns % lane_count<T> == 0 && gemm.depth % lane_count<T> == 0;
    whole ? multiply_by_dots<true>(gemm) : multiply_by_dots<false>(gemm);
  } else {
    return multiply_blocked(gemm);  // which finishes band by band
  }
  gemm.finish();
}

template <class T>
void Panels<T>::add(const Gemm<T>& total, const Gemm<T>& part) {
  for (std::int64_t row = 0; row < total.rows; ++row) {
    add_line(total.out + row * total.out_stride, part.out + row * part.out_stride, total.columns);
  }
  if (total.row_sums != nullptr) add_line(total.row_sums, part.row_sums, total.rows);
}

template struct Panels<float>;
template struct Panels<double>;

}  // namespace weft::detail::cpu::WEFT_TARGET
