// The product of each time step: few rows, times weights that are packed once for all steps.
#pragma once

#include "ops/cpu/bfloat16.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

template <class T>
constexpr std::int64_t in_whole_vectors(std::int64_t count) {
  return round_up(count, lane_count<T>);
}

// One row times `Vectors` vectors of packed columns. A lone row has too few sums in one panel to keep the
// processor busy, so it takes several panels at once, and even and odd terms apart where that is still few.
template <int Vectors, class T>
WEFT_INLINE void multiply_row_tile(T* out, const T* row, std::int64_t depth, const T* panels,
                                   const T* addend) {
  constexpr std::int64_t lanes = lane_count<T>;
  using Sums = std::array<Lanes<T>, Vectors>;
  auto add_term = [&](Sums& sums, std::int64_t k) WEFT_INLINE_LAMBDA {
    const Lanes<T> factor = row[k];
#pragma GCC unroll 12
    for (std::int64_t v = 0; v < Vectors; ++v) {
      const std::int64_t left = v / tile_vectors * tile_vectors;
      const std::int64_t width = std::min<std::int64_t>(Vectors - left, tile_vectors);
      sums[v] = mul_add(factor, load(panels + (left * depth + k * width + v - left) * lanes), sums[v]);
    }
  };
  constexpr bool is_split = Vectors <= 6;
  Sums even;
  Sums odd;
#pragma GCC unroll 12
  for (int v = 0; v < Vectors; ++v) {
    even[v] = addend != nullptr ? load(addend + v * lanes) : 0;
    odd[v] = 0;
  }
  for (std::int64_t k = 0; k + 1 < depth; k += 2) {
    add_term(even, k);
    add_term(is_split ? odd : even, k + 1);
  }
  if (depth % 2 == 1) add_term(even, depth - 1);
#pragma GCC unroll 12
  for (int v = 0; v < Vectors; ++v) store(out + v * lanes, is_split ? even[v] + odd[v] : even[v]);
}

template <class T, int Vectors = 12>
WEFT_INLINE void multiply_row_end(std::int64_t vectors, T* out, const T* row, std::int64_t depth,
                                  const T* panels, const T* addend) {
  if (vectors == Vectors) return multiply_row_tile<Vectors>(out, row, depth, panels, addend);
  if constexpr (Vectors > 1) multiply_row_end<T, Vectors - 1>(vectors, out, row, depth, panels, addend);
}

// out = row @ panels + addend, over columns that fill whole vectors.
template <class T>
[[gnu::noinline]] void multiply_row(std::int64_t columns, T* out, const T* row, std::int64_t depth,
                                    const T* panels, const T* addend) {
  constexpr std::int64_t lanes = lane_count<T>;
  for (; columns > 12 * lanes; columns -= 8 * lanes) {
    multiply_row_tile<8>(out, row, depth, panels, addend);
    out += 8 * lanes;
    panels += 8 * lanes * depth;
    if (addend != nullptr) addend += 8 * lanes;
  }
  multiply_row_end(columns / lanes, out, row, depth, panels, addend);
}

// The most steps that a loop takes, and the most rows in one.
struct LoopSize {
  std::int64_t steps;
  std::int64_t rows;
};

// A matrix [depth, gates * width] and its bias. For more than one step it is packed, and each gate is widened
// to whole vectors, so that no step reads or writes part of a vector.
template <class T>
class StepWeights {
 public:
  // Several gates need a matrix whose columns are contiguous.
  StepWeights(Strided<T> matrix, const T* bias, std::int64_t depth, std::int64_t gates, std::int64_t width,
              LoopSize loop)
      : matrix_(matrix),
        bias_(bias),
        depth_(depth),
        gate_stride_(loop.steps > 1 ? in_whole_vectors<T>(width) : width),
        columns_(gates * gate_stride_),
        panels_(loop.steps > 1 ? (depth + 1) * columns_ : 0),
        rounded_(loop.steps > 1 && loop.rows > 1 && rounds_operands(dtype_of<T>)) {
    if (panels_.data() == nullptr) return;
    if (gate_stride_ == width || gates == 1) {
      pack(matrix, gates * width);
    } else {
      const Scratch<T> widened(depth * columns_);
      widen(widened.data(), matrix.data, gates, width * depth, gate_stride_ * depth);
      pack({widened.data(), 1, depth}, columns_);
    }
    if (bias == nullptr || gate_stride_ == width) return;
    widen(panels_.data() + depth * columns_, bias, gates, width, gate_stride_);
    bias_ = panels_.data() + depth * columns_;
  }

  // From one gate to the next, in a row of the product.
  std::int64_t gate_stride() const { return gate_stride_; }

  // out = in @ matrix + bias, or adds to `out`. Its rows have room for whole vectors. Null `in` is zeros.
  WEFT_INLINE void multiply(T* out, std::int64_t out_stride, Strided<T> in, std::int64_t rows,
                            bool accumulate = false) const {
    const std::int64_t depth = in.data != nullptr ? depth_ : 0;
    auto multiply_columns = [&](Range range) WEFT_INLINE_LAMBDA {
      const T* panels = panels_.data() != nullptr ? panels_.data() + range.begin * depth : nullptr;
      if (panels != nullptr && rows == 1 && !rounded_) {
        const T* addend = accumulate ? out : bias_;
        return multiply_row(range.size(), out + range.begin, in.data, depth, panels,
                            addend != nullptr ? addend + range.begin : nullptr);
      }
      Gemm<T> gemm{rows, columns_, depth, in, matrix_, out, out_stride, bias_, accumulate};
      gemm.rounded = rounded_ && depth > 0;
      if (panels == nullptr) return Panels<T>::multiply(gemm.only_columns(range));
      Panels<T>::multiply_packed(gemm.only_columns(range), panels);
    };
    for_columns(columns_, work_of(rows, depth), multiply_columns);
  }

 private:
  std::int64_t work_of(std::int64_t rows, std::int64_t depth) const {
    return (rows + 2) * depth * columns_ / 8;
  }

  static void widen(T* to, const T* from, std::int64_t gates, std::int64_t size, std::int64_t stride) {
    for (std::int64_t gate = 0; gate < gates; ++gate) {
      std::fill_n(std::copy_n(from + gate * size, size, to + gate * stride), stride - size, 0);
    }
  }

  void pack(Strided<T> matrix, std::int64_t columns) {
    for_columns(columns, depth_ * columns, [&](Range range) {
      Panels<T>::pack(panels_.data() + range.begin * depth_, matrix.from(0, range.begin), depth_,
                      range.size(), rounded_);
    });
  }

  // Uses more than one thread only where the layer runs as a single loop.
  template <class Body>
  WEFT_INLINE static void for_columns(std::int64_t columns, std::int64_t work, const Body& body) {
    const std::int64_t tasks = std::min(task_count(work), divide_up(columns, panel_width<T>));
    if (tasks <= 1) return body({0, columns});
    run_tasks(tasks, [&](std::int64_t task) {
      const FlushSubnormals flush;
      body(share(columns, task, tasks, panel_width<T>));
    });
  }

  Strided<T> matrix_;
  const T* bias_;
  std::int64_t depth_;
  std::int64_t gate_stride_;
  std::int64_t columns_;
  Scratch<T> panels_;
  bool rounded_;  // to bfloat16, which a lone row would not repay
};

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();
