#include "ops/cpu/vector/gemm.hpp"

#include "engine/src/system/thread_memory.hpp"
#include "ops/cpu/vector/few_rows.hpp"
#include "ops/cpu/vector/microkernel.hpp"
#include "ops/cpu/vector/packing.hpp"
#include "ops/cpu/vector/sums.hpp"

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
  alignas(64) std::array<T, block_depth * a_block_rows> a_block;
};

template <class T>
Workspace<T>& workspace() {
  static_assert(sizeof(Workspace<T>) <= workspace_bytes);
  return *static_cast<Workspace<T>*>(thread_workspace());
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
  if (gemm.row_sums == nullptr) return;
  if (gemm.a.row_stride == 1) {
    return column_sums(gemm.row_sums, gemm.a.data, gemm.depth, gemm.rows, gemm.a.column_stride);
  }
  for (std::int64_t row = 0; row < gemm.rows; ++row) {
    gemm.row_sums[row] = static_cast<T>(line_sum(gemm.a.from(row, 0).data, gemm.depth));
  }
}

template <class T>
bool copies_a(const Gemm<T>& gemm) {
  return gemm.a.column_stride != 1 && !gemm.rounded;  // rounding makes a copy of its own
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
  for (std::int64_t top = 0; top < block.rows; top += a_block_rows) {
    Gemm<T> part = block.only_rows({top, std::min(block.rows, top + a_block_rows)});
    if (copies_a(part)) {
      T* tiles = space.a_block.data();
      if (part.rows == a_block_rows) {
        copy_into_tiles(tiles, part, a_block_rows);  // a constant, so that its loops unroll
      } else {
        copy_into_tiles(tiles, part, part.rows);
      }
      part.a = {tiles, part.depth};
      part.a_in_tiles = true;
    }
    multiply_panels(part, space.panels.data());
    part.finish();
  }
}

template <class T>
void multiply_blocked(const Gemm<T>& gemm) {
  if (!copies_a(gemm)) {
    sum_rows_of_a(gemm);
  } else if (gemm.row_sums != nullptr) {
    std::fill_n(gemm.row_sums, gemm.rows, 0);
  }
  // One deep pass is quicker than two that add up, but the copy of a has room for only so much.
  const std::int64_t deepest = gemm.a.column_stride == 1 ? 2 * block_depth : block_depth;
  if (gemm.depth <= deepest && packed_size<T>(gemm.depth, gemm.columns) <= block_size<T>) {
    return multiply_block(gemm);
  }

  const std::int64_t depth_blocks = divide_up(gemm.depth, block_depth);
  const std::int64_t most_columns = block_size<T> / divide_up(gemm.depth, depth_blocks);
  const std::int64_t strips = divide_up(gemm.columns, most_columns / panel_width<T> * panel_width<T>);
  for (std::int64_t across = 0; across < strips; ++across) {
    const Gemm<T> strip = gemm.only_columns(share(gemm.columns, across, strips, panel_width<T>));
    for (std::int64_t along = 0; along < depth_blocks; ++along) {
      multiply_block(strip.only_depth(share(gemm.depth, along, depth_blocks)));
    }
  }
}

constexpr std::int64_t small_b = 2048;

template <class T>
bool repays_packing(const Gemm<T>& gemm) {
  constexpr std::int64_t beyond_the_caches = 1 << 22;  // packing reads such a b faster than tiles do
  const std::int64_t size = gemm.depth * gemm.columns;
  const bool has_many_rows = gemm.rows > (gemm.b_is_cached ? 2 * a_block_rows : 2 * tile_rows);
  return size > beyond_the_caches ||
         (has_many_rows && size > (gemm.rows > 4 * tile_rows ? small_b : 2 * small_b));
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
  if (gemm.columns == 0) return sum_rows_of_a(gemm);
  const bool packs = repays_packing(gemm);
  const std::int64_t vector_columns =
      gemm.b.column_stride == 1 ? gemm.columns - gemm.columns % lane_count<T> : 0;
  if (FewRowsByColumns<T>::takes(gemm)) {
    FewRowsByColumns<T>::multiply(gemm);
  } else if (FewRowsByRows<T>::takes(gemm)) {
    FewRowsByRows<T>::multiply(gemm);
  } else if (!packs && vector_columns < gemm.columns && gemm.depth * vector_columns > small_b) {
    multiply(gemm.only_columns({0, vector_columns}));
    return multiply(gemm.only_columns({vector_columns, gemm.columns}));  // the last few, which fill no vector
  } else if (gemm.depth == 0 || (vector_columns == gemm.columns && !packs)) {
    multiply_in_place(gemm);
  } else if (gemm.rows > 4 && gemm.columns == 1 && gemm.out_stride == 1 && gemm.b.row_stride == 1) {
    multiply_column(gemm);
  } else {
    return multiply_blocked(gemm);  // which sums rows and finishes block by block
  }
  sum_rows_of_a(gemm);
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
