#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/lanes.hpp"
#include "ops/kernels/sequences.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// Some columns of one sequence. The offsets count elements.
struct ScanStrip {
  std::int64_t steps;
  std::int64_t columns;
  std::int64_t first;   // of the first step's row
  std::int64_t stride;  // from a step's row to the next's
  std::int64_t state;   // of its row among the initial states
};

// A lone column keeps its state in a register.
template <class T>
void scan_column(const LinearScan& problem, const ScanStrip strip) {
  const T* a = static_cast<const T*>(problem.a);
  const T* b = static_cast<const T*>(problem.b);
  T* h = static_cast<T*>(problem.h);
  T state = problem.initial != nullptr ? static_cast<const T*>(problem.initial)[strip.state] : 0;
  for (std::int64_t step = 0, row = strip.first; step < strip.steps; ++step, row += strip.stride) {
    h[row] = state = a[row] * state + b[row];
  }
}

template <class T>
void scan_strip(const LinearScan& problem, const ScanStrip strip) {
  if (strip.columns == 1) return scan_column<T>(problem, strip);
  const T* previous =
      problem.initial != nullptr ? static_cast<const T*>(problem.initial) + strip.state : nullptr;
  for (std::int64_t step = 0, row = strip.first; step < strip.steps; ++step, row += strip.stride) {
    const T* a = static_cast<const T*>(problem.a) + row;
    const T* b = static_cast<const T*>(problem.b) + row;
    T* h = static_cast<T*>(problem.h) + row;
#pragma omp simd
    for (std::int64_t j = 0; j < strip.columns; ++j) {
      h[j] = a[j] * (previous != nullptr ? previous[j] : 0) + b[j];
    }
    previous = h;
  }
}

template <class T>
void scan_strip_backward(const LinearScan& problem, const LinearScanGradients& gradients,
                         const ScanStrip strip) {
  const T* initial =
      problem.initial != nullptr ? static_cast<const T*>(problem.initial) + strip.state : nullptr;
  T* carried = static_cast<T*>(gradients.initial) + strip.state;
  std::fill_n(carried, strip.columns, 0);
  for (std::int64_t step = strip.steps - 1; step >= 0; --step) {
    const std::int64_t row = strip.first + step * strip.stride;
    const T* previous = step > 0 ? static_cast<const T*>(problem.h) + row - strip.stride : initial;
    const T* a = static_cast<const T*>(problem.a) + row;
    const T* grad_h = static_cast<const T*>(gradients.h) + row;
    T* grad_a = static_cast<T*>(gradients.a) + row;
    T* grad_b = static_cast<T*>(gradients.b) + row;
#pragma omp simd
    for (std::int64_t j = 0; j < strip.columns; ++j) {
      const T total = grad_h[j] + carried[j];
      grad_b[j] = total;
      grad_a[j] = total * (previous != nullptr ? previous[j] : 0);
      carried[j] = total * a[j];
    }
  }
}

// Threads share out the sequences by their tokens, or the columns where sequences are few.
template <class Body>
void for_each_strip(const LinearScan& problem, const Body& body) {
  const std::int64_t width = problem.width;
  const std::int64_t tasks = task_count(problem.tokens * width);
  const bool by_columns = problem.sequences < 2 * tasks;
  run_tasks(tasks, [&](std::int64_t task) {
    const FlushSubnormals flush;
    const Range columns = by_columns ? share(width, task, tasks, 16) : Range{0, width};
    const Range own = share(problem.tokens + 1, by_columns ? 0 : task, by_columns ? 1 : tasks);
    for (std::int64_t sequence = 0; sequence < problem.sequences; ++sequence) {
      const Range rows{problem.start(sequence), problem.start(sequence + 1)};
      if (rows.begin < own.begin || rows.begin >= own.end) continue;
      body(ScanStrip{.steps = rows.size(),
                     .columns = columns.size(),
                     .first = (problem.reverse ? rows.end - 1 : rows.begin) * width + columns.begin,
                     .stride = problem.reverse ? -width : width,
                     .state = sequence * width + columns.begin});
    }
  });
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::linear_scan(const LinearScan& problem) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    for_each_strip(problem, [&](ScanStrip strip) { scan_strip<T>(problem, strip); });
  });
  return true;
}

void Kernels::linear_scan_backward(const LinearScan& problem, const LinearScanGradients& gradients) {
  with_float_type(problem.dtype, [&]<class T>(T) {
    for_each_strip(problem, [&](ScanStrip strip) { scan_strip_backward<T>(problem, gradients, strip); });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET
