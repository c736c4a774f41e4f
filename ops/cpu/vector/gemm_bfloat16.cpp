// Products of operands that are rounded to bfloat16. Two neighbours along the depth share one float's place,
// and one instruction multiplies such pairs and adds both terms. So the float32 tiles serve, at half the
// depth. Intel's matrix unit reads the same panels.
#include "engine/src/system/processor.hpp"
#include "ops/cpu/amx.hpp"
#include "ops/cpu/vector/microkernel.hpp"
#include "ops/cpu/vector/packing.hpp"

#include <bit>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

constexpr std::uint32_t upper_half = 0xFFFF0000;

struct PairTerms {
  static WEFT_INLINE Lanes<float> add(Lanes<float> a, Lanes<float> b, Lanes<float> sum) {
#if HWY_TARGET == HWY_AVX3
    // In assembly, so that the rest of this target needs no more than plain AVX-512.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw.raw) : "v"(a.raw.raw), "v"(b.raw.raw));
    return sum;
#else
    return mul_add(first(a), first(b), mul_add(second(a), second(b), sum));
#endif
  }

  static WEFT_INLINE Lanes<float> first(Lanes<float> pairs) {
    return hn::BitCast(Tag<float>(), hn::ShiftLeft<16>(hn::BitCast(Tag<std::uint32_t>(), pairs.raw)));
  }
  static WEFT_INLINE Lanes<float> second(Lanes<float> pairs) {
    return hn::And(pairs.raw, hn::BitCast(Tag<float>(), hn::Set(Tag<std::uint32_t>(), upper_half)));
  }
};

// To the nearest bfloat16, ties to even, in the upper half of the bits. A NaN stays one.
WEFT_INLINE std::uint32_t rounded(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return (is_nan ? 0x7FC00000 : bits + 0x7FFF + ((bits >> 16) & 1)) & upper_half;
}

WEFT_INLINE float paired(float first, float second) {
  return std::bit_cast<float>(rounded(first) >> 16 | rounded(second));
}

// Pairs the rows of a matrix, and an odd last one with zeros. `out` may be `in`.
void pair_rows(float* out, std::int64_t out_stride, Strided<float> in, std::int64_t rows,
               std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; row += 2, out += out_stride) {
    const float* first = in.from(row, 0).data;
    const float* second = first + in.row_stride;
    for (const float* line : {first, second}) prefetch_row(line + lines_ahead * in.row_stride, columns);
    if (row + 1 == rows) {
      for (std::int64_t j = 0; j < columns; ++j) out[j] = paired(first[j], 0);
    } else {
#pragma omp simd
      for (std::int64_t j = 0; j < columns; ++j) out[j] = paired(first[j], second[j]);
    }
  }
}

void pair_columns(float* out, std::int64_t out_stride, Strided<float> in, std::int64_t rows,
                  std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row, out += out_stride) {
    const float* line = in.from(row, 0).data;
#pragma omp simd
    for (std::int64_t j = 0; j < columns / 2; ++j) out[j] = paired(line[2 * j], line[2 * j + 1]);
    if (columns % 2 == 1) out[columns / 2] = paired(line[columns - 1], 0);
  }
}

constexpr std::int64_t most_pairs = 128;

// Takes the whole panels of a paired block to the matrix unit. Returns the columns done.
[[maybe_unused]] WEFT_INLINE std::int64_t multiply_on_matrix_unit(const Gemm<float>& block,
                                                                  const float* panels,
                                                                  std::int64_t whole_depth) {
  alignas(64) std::array<float, amx::most_rows * most_pairs> by_rows;
  for (std::int64_t top = 0; top < block.rows; top += amx::most_rows) {
    const Gemm<float> part = block.only_rows({top, std::min(block.rows, top + amx::most_rows)});
    if (block.a.column_stride != 1) {
      copy_transposing(by_rows.data(), most_pairs, part.a, part.rows, part.depth);
    }
    amx::multiply({.rows = part.rows,
                   .panels = part.columns / amx::panel_width,
                   .depth = part.depth,
                   .a = block.a.column_stride == 1 ? part.a.data : by_rows.data(),
                   .a_stride = most_pairs,
                   .b = panels,
                   .panel_stride = amx::panel_width * whole_depth,
                   .out = part.out,
                   .out_stride = part.out_stride,
                   .addend = part.accumulate ? part.out : part.bias,
                   .addend_stride = part.accumulate ? part.out_stride : 0});
  }
  return block.columns - block.columns % amx::panel_width;
}

// A block of rows, over a range of the depth that starts at `first_pair`.
void multiply_row_block(Gemm<float> block, const float* panels, std::int64_t whole_depth,
                        std::int64_t first_pair) {
  alignas(64) std::array<float, a_block_rows * most_pairs> pairs;
  if (block.a.column_stride == 1) {
    pair_columns(pairs.data(), most_pairs, block.a, block.rows, block.depth);
    block.a = {pairs.data(), most_pairs};
  } else {
    pair_rows(pairs.data(), a_block_rows, block.a.transposed(), block.depth, block.rows);
    block.a = {pairs.data(), 1, a_block_rows};
  }
  block.depth = divide_up(block.depth, 2);
  std::int64_t left = 0;
  if constexpr (panel_width<float> == amx::panel_width) {
    if (processor::has_amx()) {
      left = multiply_on_matrix_unit(block, panels + first_pair * amx::panel_width, whole_depth);
    }
  }
  for (; left < block.columns; left += panel_width<float>) {
    Gemm<float> panel = block.only_columns({left, std::min(block.columns, left + panel_width<float>)});
    const std::int64_t stride = round_up(panel.columns, lane_count<float>);
    panel.b = {panels + left * whole_depth + first_pair * stride, stride};
    multiply_panel<PairTerms>(panel);
  }
}

void pair_panels(float* panels, std::int64_t depth, std::int64_t columns) {
  for (std::int64_t left = 0; left < columns; left += panel_width<float>) {
    const std::int64_t stride = round_up(std::min(panel_width<float>, columns - left), lane_count<float>);
    pair_rows(panels + left * depth, stride, {panels + left * depth, stride}, depth, stride);
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

void round_panels(float* panels, std::int64_t depth, std::int64_t columns) {
  pair_panels(panels, depth, columns);
}

void multiply_rounded(const Gemm<float>& gemm, const float* panels) {
  for (std::int64_t top = 0; top < gemm.rows; top += a_block_rows) {
    const Gemm<float> block = gemm.only_rows({top, std::min(gemm.rows, top + a_block_rows)});
    for (std::int64_t done = 0; done == 0 || done < gemm.depth; done += 2 * most_pairs) {
      multiply_row_block(block.only_depth({done, std::min(gemm.depth, done + 2 * most_pairs)}), panels,
                         gemm.depth, done / 2);
    }
  }
}

}  // namespace weft::detail::cpu::WEFT_TARGET
