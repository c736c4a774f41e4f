// Sums, products and extremes of floats, along rows and down columns.
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/cpu/vector/square.hpp"
#include "ops/cpu/vector/sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

template <Fold F, class T>
WEFT_INLINE Lanes<T> combined(Lanes<T> a, Lanes<T> b) {
  if constexpr (F == Fold::prod) return a * b;
  // NOLINTNEXTLINE(misc-redundant-expression): false for a NaN
  return where(b == b, F == Fold::max ? at_least(a, b) : at_most(a, b), b);
}

template <Fold F, class T>
WEFT_INLINE T fold_line(const T* x, std::int64_t width) {
  constexpr std::int64_t lanes = lane_count<T>;
  constexpr T neutral = identity_of<T>(F);
  Lanes<T> total = neutral;
  std::int64_t done = 0;
  for (; done + 4 * lanes <= width; done += 4 * lanes) {
    const T* at = x + done;
    total = combined<F>(total, combined<F>(combined<F>(load(at), load(at + lanes)),
                                           combined<F>(load(at + 2 * lanes), load(at + 3 * lanes))));
  }
  for (const Part<T> part : Parts<T>{width, done}) {
    total = combined<F>(total, part.padded(part.load(x), neutral));
  }

  if constexpr (F == Fold::prod) {
    std::array<T, lanes> factors;
    store(factors.data(), total);
    T product = 1;
    for (const T factor : factors) product *= factor;
    return product;
  }
  // NOLINTNEXTLINE(misc-redundant-expression)
  if (!everywhere(total == total)) return std::numeric_limits<T>::quiet_NaN();
  return F == Fold::max ? largest_of(total) : -largest_of(-total);
}

// Adding up a vector's lanes takes longer than reading a short row, so several rows share that work.
template <class T>
void sum_short_rows(T* out, const T* in, Rows rows, std::int64_t stride) {
  for (const Part<T> down : Parts<T>{rows.count}) {
    auto lanes_of_row = [&](int i) WEFT_INLINE_LAMBDA {
      const T* row = in + (down.offset + std::min<std::int64_t>(i, down.count - 1)) * stride;
      Lanes<T> sum = 0;
      for (const Part<T> part : Parts<T>{rows.width}) sum = sum + part.load(row);
      return sum;
    };
    down.store(out, merge_sums<T, lane_count<T>>(lanes_of_row));
  }
}

template <Fold F, class T>
void fold_each_row(T* out, const T* in, Rows rows, std::int64_t stride) {
  if (F == Fold::sum && rows.width < 8 * lane_count<T>) return sum_short_rows(out, in, rows, stride);
  for (std::int64_t row = 0; row < rows.count; ++row) {
    if constexpr (F == Fold::sum) {
      out[row] = static_cast<T>(line_sum(in + row * stride, rows.width));
    } else {
      out[row] = fold_line<F>(in + row * stride, rows.width);
    }
  }
}

template <Fold F, class T>
void fold_each_column(T* out, const T* in, Rows rows, std::int64_t stride) {
  if constexpr (F == Fold::sum) {
    column_sums(out, in, rows.count, rows.width, stride);
  } else {
    constexpr std::int64_t rows_at_once = 8;
    std::fill_n(out, rows.width, identity_of<T>(F));
    for (std::int64_t top = 0; top < rows.count; top += rows_at_once) {
      const std::int64_t bottom = std::min(rows.count, top + rows_at_once);
      for (const Part<T> part : Parts<T>{rows.width}) {
        Lanes<T> total = part.load(out);
        for (std::int64_t row = top; row < bottom; ++row) {
          total = combined<F>(total, part.load(in + row * stride));
        }
        part.store(out, total);
      }
    }
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

void Kernels::fold_rows(Fold fold, Rows rows, std::int64_t stride, void* out, const void* in) {
  with_float_type(rows.dtype, [&]<class T>(T) {
    with_fold(fold, [&]<Fold F>() {
      fold_each_row<F>(static_cast<T*>(out), static_cast<const T*>(in), rows, stride);
    });
  });
}

void Kernels::fold_columns(Fold fold, Rows rows, std::int64_t stride, void* out, const void* in) {
  with_float_type(rows.dtype, [&]<class T>(T) {
    with_fold(fold, [&]<Fold F>() {
      fold_each_column<F>(static_cast<T*>(out), static_cast<const T*>(in), rows, stride);
    });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET
