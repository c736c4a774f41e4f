#include "ops/cpu/parallel.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

constexpr std::int64_t work_per_element = 2;

// A row's statistics are a long chain of dependent steps. Taking each step over several rows overlaps them.
constexpr std::int64_t rows_at_once = 8;

template <class T>
WEFT_INLINE Lanes<T> scaled(Lanes<T> value, const T* weight, Part<T> part) {
  return weight != nullptr ? value * part.load(weight) : value;
}

// (x - mean) * scale. Halves of finite numbers have a finite difference.
template <class T>
WEFT_INLINE Lanes<T> standardized(Lanes<T> x, T mean, T scale) {
  return mul_add(x, 0.5, -mean / 2) * (2 * scale);
}

// The statistics of a row whose sums overflowed, from its values times a small power of two.
template <class T>
void measure_huge_row(const Norm& norm, const T* x, T* statistics) {
  constexpr double shrink = sizeof(T) == sizeof(float) ? 0x1p-80 : 0x1p-600;
  const std::span row(x, norm.rows.width);
  const auto width = static_cast<double>(row.size());
  double excess = 0;  // over the first value, so that a constant row's mean is exact
  for (const T value : row) excess += value * shrink - x[0] * shrink;
  const double mean = norm.centered ? x[0] * shrink + excess / width : 0;
  double squares = 0;
  for (const T value : row) squares += (value * shrink - mean) * (value * shrink - mean);
  if (!std::isfinite(squares)) return;  // the row holds an infinity or a NaN
  statistics[0] = static_cast<T>(mean / shrink);
  statistics[1] = static_cast<T>(1 / std::hypot(std::sqrt(squares / width) / shrink, std::sqrt(norm.eps)));
}

template <class T>
void normalize(const Norm& norm, T* output, Range rows) {
  const std::int64_t width = norm.rows.width;
  const double per_element = 1 / static_cast<double>(width);
  const T* input = static_cast<const T*>(norm.input);
  const T* weight = static_cast<const T*>(norm.weight);
  const T* bias = static_cast<const T*>(norm.bias);
  T* statistics = static_cast<T*>(norm.statistics);

  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    statistics[2 * row] =
        norm.centered ? static_cast<T>(line_sum(input + row * width, width) * per_element) : 0;
  }
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const Lanes<T> mean = statistics[2 * row];
    const double squares = sum_over<T>(width, [&](Part<T> part) {
      const Lanes<T> deviation = part.load(input + row * width) - mean;
      return deviation * deviation;
    });
    statistics[2 * row + 1] = 1 / std::sqrt(static_cast<T>(squares * per_element + norm.eps));
  }
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    if (!(statistics[2 * row + 1] > 0)) measure_huge_row(norm, input + row * width, statistics + 2 * row);
    const T mean = statistics[2 * row];
    const T scale = statistics[2 * row + 1];
    for (const Part<T> part : Parts<T>{width}) {
      const Lanes<T> value = scaled(standardized(part.load(input + row * width), mean, scale), weight, part);
      part.store(output + row * width, bias != nullptr ? value + part.load(bias) : value);
    }
  }
}

// Also adds these rows' share to the gradients of the weight and the bias.
template <class T>
void normalize_backward(const Norm& norm, const NormGradients& gradients, Range range, T* grad_weight,
                        T* grad_bias) {
  const std::int64_t rows = range.size();
  const std::int64_t width = norm.rows.width;
  const T per_element = 1 / static_cast<T>(width);
  const T* weight = static_cast<const T*>(norm.weight);
  const T* input = static_cast<const T*>(norm.input) + range.begin * width;
  const T* statistics = static_cast<const T*>(norm.statistics) + 2 * range.begin;
  const T* grad_output = static_cast<const T*>(gradients.output) + range.begin * width;

  auto normal_at = [&](std::int64_t row, Part<T> part) WEFT_INLINE_LAMBDA {
    return standardized(part.load(input + row * width), statistics[2 * row], statistics[2 * row + 1]);
  };
  // As a multiply-add of its own it rounds alike in both passes, so that what should cancel does.
  auto grad_at = [&](std::int64_t row, Part<T> part) WEFT_INLINE_LAMBDA {
    return mul_add(part.load(grad_output + row * width), weight != nullptr ? part.load(weight) : 1, 0);
  };

  for (const Part<T> part : Parts<T>{gradients.weight != nullptr || gradients.bias != nullptr ? width : 0}) {
    Lanes<T> weight_sum = part.load(grad_weight);
    Lanes<T> bias_sum = part.load(grad_bias);
    for (std::int64_t row = 0; row < rows; ++row) {
      const Lanes<T> incoming = part.load(grad_output + row * width);
      weight_sum = mul_add(incoming, normal_at(row, part), weight_sum);
      bias_sum = bias_sum + incoming;
    }
    part.store(grad_weight, weight_sum);
    part.store(grad_bias, bias_sum);
  }
  if (gradients.input == nullptr) return;

  std::array<T, rows_at_once> shifts;
  std::array<T, rows_at_once> slopes;
  for (std::int64_t row = 0; row < rows; ++row) {
    Lanes<T> sum = 0;
    Lanes<T> product = 0;
    for (const Part<T> part : Parts<T>{width}) {
      sum = sum + grad_at(row, part);
      product = mul_add(grad_at(row, part), normal_at(row, part), product);
    }
    shifts[row] = norm.centered ? sum_of(sum) * per_element : 0;
    slopes[row] = sum_of(product) * per_element;
  }
  const bool adds = gradients.adds_to_input;
  for (std::int64_t row = 0; row < rows; ++row) {
    T* out = static_cast<T*>(gradients.input) + (range.begin + row) * width;
    for (const Part<T> part : Parts<T>{width}) {
      const Lanes<T> grad =
          (grad_at(row, part) - shifts[row] - normal_at(row, part) * slopes[row]) * statistics[2 * row + 1];
      part.store(out, adds ? part.load(out) + grad : grad);
    }
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::norm(const Norm& norm, void* output) {
  with_float_type(norm.rows.dtype, [&]<class T>(T) {
    parallel_for(norm.rows.count, work_per_element * norm.rows.width, [&](Range rows) {
      for (std::int64_t top = rows.begin; top < rows.end; top += rows_at_once) {
        normalize(norm, static_cast<T*>(output), {top, std::min(rows.end, top + rows_at_once)});
      }
    });
  });
  return true;
}

void Kernels::norm_backward(const Norm& norm, const NormGradients& gradients) {
  with_float_type(norm.rows.dtype, [&]<class T>(T) {
    const std::int64_t width = norm.rows.width;
    const std::int64_t tasks = task_count(work_per_element * norm.rows.count * width);
    // Pages apart, or prefetching makes threads collide.
    const std::int64_t stride = round_up(2 * width, 1024);
    const Scratch<T> shares(tasks * stride);
    // The columns of many wide rows would fall into the same few cache sets.
    const std::int64_t height =
        std::clamp<std::int64_t>(2048 / std::max<std::int64_t>(width, 1), 1, rows_at_once);
    run_tasks(tasks, [&](std::int64_t task) {
      T* own = shares.data() + task * stride;
      std::fill_n(own, 2 * width, 0);
      const Range rows = share(norm.rows.count, task, tasks);
      for (std::int64_t top = rows.begin; top < rows.end; top += height) {
        normalize_backward(norm, gradients, {top, std::min(rows.end, top + height)}, own, own + width);
      }
    });
    const Rows all{norm.rows.dtype, tasks, width};
    if (gradients.weight != nullptr) fold_columns(Fold::sum, all, stride, gradients.weight, shares.data());
    if (gradients.bias != nullptr)
      fold_columns(Fold::sum, all, stride, gradients.bias, shares.data() + width);
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET
