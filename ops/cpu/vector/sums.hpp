// Sums that stay accurate on long inputs: short runs are added in vectors, and their totals in double.
#pragma once

#include "ops/cpu/vector/lanes.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {

inline constexpr std::int64_t terms_in_a_run = 64;

// The sum of `term(part)` over the parts of an array.
template <class T, class Term>
WEFT_INLINE double sum_over(std::int64_t size, const Term& term) {
  constexpr std::int64_t run = terms_in_a_run * lane_count<T>;
  double total = 0;
  for (std::int64_t start = 0; start < size; start += run) {
    Lanes<T> sum = 0;
    for (const Part<T> part : Parts<T>{std::min(size, start + run), start}) {
      sum = sum + part.padded(term(part), 0);
    }
    total += sum_of(sum);
  }
  return total;
}

// Four vectors are added to each other first, as every addition to the sum waits for the one before.
template <class T>
double line_sum(const T* values, std::int64_t size) {
  constexpr std::int64_t lanes = lane_count<T>;
  constexpr std::int64_t run = 2 * terms_in_a_run * lanes;
  double total = 0;
  for (std::int64_t done = 0; done < size;) {
    const std::int64_t end = std::min(size, done + run);
    Lanes<T> sum = 0;
    for (; done + 4 * lanes <= end; done += 4 * lanes) {
      const T* at = values + done;
      sum = sum + ((load(at) + load(at + lanes)) + (load(at + 2 * lanes) + load(at + 3 * lanes)));
    }
    for (const Part<T> part : Parts<T>{end, done}) sum = sum + part.load(values);
    total += sum_of(sum);
    done = end;
  }
  return total;
}

template <class T>
void add_line(T* total, const T* terms, std::int64_t count) {
  for (const Part<T> part : Parts<T>{count}) part.store(total, part.load(total) + part.load(terms));
}

// out[j] is the sum over i of in[i * stride + j].
template <class T>
void column_sums(T* out, const T* in, std::int64_t rows, std::int64_t columns, std::int64_t stride) {
  if (rows <= terms_in_a_run && rows * columns <= 1024) {  // a small block is summed in registers
    for (const Part<T> part : Parts<T>{columns}) {
      Lanes<T> sum = 0;
      for (std::int64_t row = 0; row < rows; ++row) sum = sum + part.load(in + row * stride);
      part.store(out, sum);
    }
    return;
  }
  constexpr std::int64_t strip = 1024;
  for (std::int64_t left = 0; left < columns; left += strip) {
    const std::int64_t width = std::min(strip, columns - left);
    std::array<double, strip> totals;
    std::array<T, strip> sums;
    std::fill_n(totals.data(), width, 0);
    for (std::int64_t row = 0; row < rows;) {
      const std::int64_t end = std::min(rows, row + 2 * terms_in_a_run);
      for (const Part<T> part : Parts<T>{width}) store(&sums[part.offset], 0);
      for (; row + 4 <= end; row += 4) {
        const T* at = in + row * stride + left;
        for (const Part<T> part : Parts<T>{width}) {
          const Lanes<T> four = (part.load(at) + part.load(at + stride)) +
                                (part.load(at + 2 * stride) + part.load(at + 3 * stride));
          store(&sums[part.offset], load(&sums[part.offset]) + four);
        }
      }
      for (; row < end; ++row) {
        for (const Part<T> part : Parts<T>{width}) {
          store(&sums[part.offset], load(&sums[part.offset]) + part.load(in + row * stride + left));
        }
      }
#pragma omp simd
      for (std::int64_t j = 0; j < width; ++j) totals[j] += sums[j];
    }
#pragma omp simd
    for (std::int64_t j = 0; j < width; ++j) out[left + j] = static_cast<T>(totals[j]);
  }
}

}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();
