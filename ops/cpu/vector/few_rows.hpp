// GEMV and skinny GEMM: a few rows times a matrix b, as in a step of decoding. Packing b would cost more than
// such a product, so b is read once, where it lies, and each load serves several rows.
//
// A large b comes from memory. It is then read at several distant places at once: the processor's prefetcher
// follows each as a stream of its own, and keeps more loads in flight than it does for one.
#pragma once

#include "ops/cpu/vector/microkernel.hpp"
#include "ops/cpu/vector/square.hpp"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

inline constexpr std::int64_t most_few_rows = 16;

// For a b whose columns are contiguous, as a linear layer's weight has them: each result is a dot product.
template <class T>
class FewRowsByColumns {
  using V = Lanes<T>;
  static constexpr int lanes = lane_count<T>;
  static constexpr int tile_width = std::min(4, lanes);
  static constexpr int tile_height = tile_rows * tile_vectors / 4;
  static constexpr int cache_line = 64 / sizeof(T);

 public:
  static bool takes(const Gemm<T>& gemm) {
    if (gemm.a.column_stride != 1 || gemm.b.row_stride != 1 || gemm.depth == 0) return false;
    if (gemm.b.column_stride == 1 && gemm.columns >= lanes) return false;  // b is a single row
    // A dot product ends by adding up a vector's lanes. Beyond four rows, only long ones beat packing.
    return gemm.rows <= 4 ||
           (gemm.rows <= most_few_rows && gemm.rows * lanes <= gemm.depth && gemm.columns >= tile_width);
  }

  static void multiply(const Gemm<T>& gemm) {
    const bool is_large = gemm.depth >= 256 && gemm.depth * gemm.columns > 65536;
    if (!is_large) return multiply_neighbours(gemm);
    const std::int64_t spacing = gemm.columns / tile_width;
    multiply_streams(gemm, spacing);
    multiply_neighbours(gemm.only_columns({spacing * tile_width, gemm.columns}));
  }

 private:
  using Columns = std::array<const T*, tile_width>;

  // What a tile prefetches, counted from the start of each column: `step` elements for each cache line read.
  struct Prefetch {
    std::int64_t offset = 0;
    std::int64_t step = 0;
  };

  // Two middling tiles are quicker than a full one and a single row.
  static std::int64_t next_height(std::int64_t rows_left) {
    return rows_left == tile_height + 1 ? rows_left / 2 : std::min<std::int64_t>(rows_left, tile_height);
  }

  // What a row of the result starts from, or null for 0.
  static WEFT_INLINE const T* addend(const Gemm<T>& gemm, std::int64_t row) {
    return gemm.accumulate ? gemm.out + row * gemm.out_stride : gemm.bias;
  }

  // The tile: `Rows` rows from `top`, times these columns. Each row's sums are merged into one vector, which
  // `merge_sums` has yet to finish.
  template <int Rows>
  static WEFT_INLINE std::array<V, Rows> dots(const Gemm<T>& gemm, std::int64_t top, const Columns& columns,
                                              Prefetch next = {}) {
    const T* a = gemm.a.data + top * gemm.a.row_stride;
    std::array<std::array<V, tile_width>, Rows> sums;
#pragma GCC unroll 32
    for (int i = 0; i < Rows * tile_width; ++i) sums[i / tile_width][i % tile_width] = 0;
    const auto add = [&](Part<T> part) WEFT_INLINE_LAMBDA {
      std::array<V, Rows> factors;
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) factors[r] = part.load(a + r * gemm.a.row_stride);
#pragma GCC unroll 4
      for (int c = 0; c < tile_width; ++c) {
        const V weights = part.load(columns[c]);
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r) sums[r][c] = mul_add(factors[r], weights, sums[r][c]);
      }
    };

    std::int64_t done = 0;
    for (; next.step > 0 && done + cache_line <= gemm.depth; done += cache_line, next.offset += next.step) {
#pragma GCC unroll 4
      for (int c = 0; c < tile_width; ++c) __builtin_prefetch(columns[c] + next.offset);
#pragma GCC unroll 2
      for (int i = 0; i < cache_line; i += lanes) add({done + i, lanes});
    }
    const std::int64_t rest = gemm.depth & (lanes - 1);
    for (; done < gemm.depth - rest; done += lanes) add({done, lanes});
    if (rest > 0) add({done, rest});

    std::array<V, Rows> merged;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      merged[r] = merge_sums<T, tile_width>([&](int c) WEFT_INLINE_LAMBDA { return sums[r][c]; });
    }
    return merged;
  }

  // A tile takes columns of b that lie `spacing` apart, so that each is a stream to the prefetcher. Rows
  // beyond a tile's height pass over the same columns again, now in cache. Memory would idle meanwhile, so
  // they prefetch the next ones.
  [[gnu::noinline]] static void multiply_streams(const Gemm<T> gemm, std::int64_t spacing) {
    const std::int64_t later_passes = divide_up(gemm.rows, tile_height) - 1;
    const std::int64_t step = later_passes > 0 ? cache_line / later_passes : 0;
    const std::int64_t per_pass = gemm.depth / cache_line * step;
    for (std::int64_t first = 0; first < spacing; ++first) {
      Prefetch next;
      for (std::int64_t top = 0, pass = 0; top < gemm.rows; top += next_height(gemm.rows - top), ++pass) {
        write_distant(gemm, top, first, spacing, next);
        if (first + 1 < spacing) next = {gemm.b.column_stride + pass * per_pass, step};
      }
    }
  }

  template <int Rows = tile_height>
  static WEFT_INLINE void write_distant(const Gemm<T>& gemm, std::int64_t top, std::int64_t first,
                                        std::int64_t spacing, Prefetch next) {
    if constexpr (Rows > 1) {
      if (next_height(gemm.rows - top) < Rows) {
        return write_distant<Rows - 1>(gemm, top, first, spacing, next);
      }
    }
    Columns columns;
#pragma GCC unroll 4
    for (int c = 0; c < tile_width; ++c) {
      columns[c] = gemm.b.data + (first + c * spacing) * gemm.b.column_stride;
    }
    const std::array<V, Rows> merged = dots<Rows>(gemm, top, columns, next);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      std::array<T, lanes> results;
      store(results.data(),
            merge_sums<T, lanes, tile_width>([&](int) WEFT_INLINE_LAMBDA { return merged[r]; }));
      const T* start = addend(gemm, top + r);
      T* out = gemm.out + (top + r) * gemm.out_stride;
#pragma GCC unroll 4
      for (int c = 0; c < tile_width; ++c) {
        const std::int64_t column = first + c * spacing;
        out[column] = start != nullptr ? results[c] + start[column] : results[c];
      }
    }
  }

  // A small b is in cache, and its results cost more than its loads. So they are written a vector at a time.
  template <int Rows = tile_height>
  static WEFT_INLINE void multiply_neighbours(const Gemm<T>& gemm, std::int64_t top = 0) {
    const bool is_whole = gemm.columns % lanes == 0 && gemm.depth % lanes == 0;
    const auto write = is_whole ? write_neighbours<Rows, true> : write_neighbours<Rows, false>;
    for (; next_height(gemm.rows - top) >= Rows; top += Rows) write(gemm, top);
    if constexpr (Rows > 1) {
      if (top < gemm.rows) multiply_neighbours<Rows - 1>(gemm, top);
    }
  }

  // `Whole` makes it plain to the compiler that every vector is full.
  template <int Rows, bool Whole>
  [[gnu::noinline]] static void write_neighbours(Gemm<T> gemm, std::int64_t top) {
    if (Whole) gemm.depth &= -lanes;
    for (const Part<T> part : Parts<T>{gemm.columns}) {
      const Part<T> across{part.offset, Whole ? lanes : part.count};
      std::array<std::array<V, Rows>, lanes / tile_width> tiles{};
#pragma GCC unroll 2
      for (int first = 0; first < lanes; first += tile_width) {
        if (first >= across.count) break;
        Columns columns;
#pragma GCC unroll 4
        for (int c = 0; c < tile_width; ++c) {
          const std::int64_t column = across.offset + std::min<std::int64_t>(first + c, across.count - 1);
          columns[c] = gemm.b.data + column * gemm.b.column_stride;
        }
        tiles[first / tile_width] = dots<Rows>(gemm, top, columns);
      }
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const V results = merge_sums<T, lanes, tile_width>(
            [&](int first) WEFT_INLINE_LAMBDA { return tiles[first / tile_width][r]; });
        const T* start = addend(gemm, top + r);
        across.store(gemm.out + (top + r) * gemm.out_stride,
                     start != nullptr ? results + across.load(start) : results);
      }
    }
  }
};

// For a large b whose rows are contiguous. A tile that went down a whole panel would take a few bytes from
// each page. So it goes along a few rows of b, and adds to the results each time.
template <class T>
class FewRowsByRows {
 public:
  static bool takes(const Gemm<T>& gemm) {
    return gemm.rows <= most_few_rows && gemm.b.column_stride == 1 && gemm.columns >= 2 * lookahead &&
           gemm.depth >= 32 && gemm.depth * gemm.columns >= 4 * 65536;
  }

  static void multiply(Gemm<T> gemm) {
    gemm.epilogue = nullptr;  // these two are the caller's
    gemm.row_sums = nullptr;
    const std::int64_t columns = gemm.columns - gemm.columns % panel_width<T>;
    const std::int64_t strips = divide_up(columns, 2048);  // whose results stay in cache
    for (std::int64_t index = 0; index < strips; ++index) {
      const Gemm<T> strip = gemm.only_columns(share(columns, index, strips, panel_width<T>));
      // More rows have more results to load and store, and deeper tiles repay that. But so many distant
      // rows of b would compete for the same places in the cache.
      if (gemm.rows <= 3) {
        multiply_strip<8>(strip, true);
      } else {
        multiply_strip<16>(strip, false);
      }
    }
    Panels<T>::multiply(gemm.only_columns({columns, gemm.columns}));
  }

 private:
  static constexpr std::int64_t lookahead = 384 / sizeof(T);

  // Takes `Depth` rows of b at a time: neighbours, or rows that are spread evenly over b.
  template <int Depth>
  static void multiply_strip(const Gemm<T>& gemm, bool are_distant) {
    const std::int64_t rest = gemm.depth % Depth;
    Panels<T>::multiply(gemm.only_depth({0, rest}));  // which also starts the results
    const std::int64_t sweeps = gemm.depth / Depth;
    const std::int64_t spacing = are_distant ? sweeps : 1;
    const std::int64_t advance = are_distant ? 1 : Depth;
    for (std::int64_t index = 0; index < sweeps; ++index) {
      Gemm<T> rows = gemm.only_depth({rest + index * advance, gemm.depth});
      rows.a.column_stride *= spacing;
      rows.b.row_stride *= spacing;
      sweep<Depth>(rows, index + 1 < sweeps ? advance * gemm.b.row_stride : 0);
    }
  }

  // The next sweep's rows start `next` elements after these.
  template <int Depth>
  [[gnu::noinline, gnu::flatten]] static void sweep(Gemm<T> panel, std::int64_t next) {
    const std::int64_t columns = std::exchange(panel.columns, panel_width<T>);
    panel.depth = Depth;
    panel.accumulate = true;
    panel.a_in_tiles = false;
    for (std::int64_t left = 0; left < columns; left += panel_width<T>) {
      const std::int64_t ahead = left + lookahead < columns ? lookahead : lookahead - columns + next;
#pragma GCC unroll 16
      for (int k = 0; k < Depth; ++k) {
        prefetch_row(panel.b.data + k * panel.b.row_stride + ahead, panel_width<T>);
      }
      multiply_tiles<PlainTerms, tile_rows, tile_vectors>(panel, 0);
      panel.b.data += panel_width<T>;
      panel.out += panel_width<T>;
    }
  }
};

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();
