// A batch of products so small that choosing a kernel for each would cost more than its arithmetic.
#pragma once

#include "ops/cpu/vector/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

// From one product of a batch to the next, in elements.
struct BatchStrides {
  std::int64_t a;
  std::int64_t b;
  std::int64_t out;
};

template <class T>
class TinyProducts {
  static constexpr int most_depth = 8;
  static constexpr int most_gathered = 4;  // the side of a transposed b, whose elements are loaded one by one

 public:
  static bool takes(const Gemm<T>& gemm) {
    const bool is_bare = gemm.bias == nullptr && !gemm.accumulate && gemm.row_sums == nullptr;
    if (gemm.b.column_stride != 1 && gemm.columns > 1 && std::max(gemm.columns, gemm.depth) > most_gathered) {
      return false;
    }
    return is_bare && gemm.depth > 0 && gemm.depth <= most_depth &&
           gemm.rows * divide_up(gemm.columns, lane_count<T>) <= 8;
  }

  // `count` products, from `first` on. With the depth known, all of b stays in registers.
  template <int Depth = most_depth>
  static void multiply(const Gemm<T> first, const BatchStrides strides, std::int64_t count) {
    if constexpr (Depth > 1) {
      if (first.depth < Depth) return multiply<Depth - 1>(first, strides, count);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const T* a = first.a.data + i * strides.a;
      const T* b = first.b.data + i * strides.b;
      T* out = first.out + i * strides.out;
      for (const Part<T> part : Parts<T>{first.columns}) {
        std::array<Lanes<T>, Depth> b_rows;
#pragma GCC unroll 8
        for (int k = 0; k < Depth; ++k) {
          b_rows[k] = load_strided(part, b + k * first.b.row_stride, first.b.column_stride);
        }
        for (std::int64_t row = 0; row < first.rows; ++row) {
          const T* factors = a + row * first.a.row_stride;
          Lanes<T> sum = 0;
#pragma GCC unroll 8
          for (int k = 0; k < Depth; ++k) sum = mul_add(b_rows[k], factors[k * first.a.column_stride], sum);
          part.store(out + row * first.out_stride, sum);
        }
      }
    }
  }

 private:
  static WEFT_INLINE Lanes<T> load_strided(Part<T> part, const T* row, std::int64_t stride) {
    if (stride == 1) return part.load(row);
    const Lanes<T> lane = hn::Iota(Tag<T>(), 0);
    Lanes<T> values = row[part.offset * stride];
    constexpr int most = std::min<int>(most_gathered, lane_count<T>);
#pragma GCC unroll 4
    for (int i = 1; i < most; ++i) {
      if (i < part.count) values = where(lane == static_cast<T>(i), row[(part.offset + i) * stride], values);
    }
    return values;
  }
};

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();
