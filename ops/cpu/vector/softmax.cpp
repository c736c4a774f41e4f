// Softmax and cross-entropy, a row at a time.
#include "engine/src/tensor/op.hpp"
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/math.hpp"
#include "ops/cpu/vector/sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

std::int64_t work_of_row(Rows rows) { return 4 * rows.width + 64; }

template <class Body>
void for_each_row(Rows rows, const Body& body) {
  parallel_for(rows.count, work_of_row(rows), [&](Range range) {
    for (std::int64_t row = range.begin; row < range.end; ++row) body(row, row * rows.width);
  });
}

template <class T>
WEFT_INLINE T largest_in(const T* x, std::int64_t width) {
  Lanes<T> most = -infinity<T>;
  for (const Part<T> part : Parts<T>{width}) most = larger(most, part.padded(part.load(x), -infinity<T>));
  return largest_of(most);
}

// log(sum(exp(x))), in two terms whose sum would lose the second to rounding.
template <class T>
struct LogSum {
  T most;
  T rest;
};

template <class T>
LogSum<T> log_sum_exp(const T* x, std::int64_t width) {
  const T most = largest_in(x, width);
  const double sum = sum_over<T>(width, [&](Part<T> part) { return exp_of_negative(part.load(x) - most); });
  return {most, std::log(static_cast<T>(sum))};
}

// Short rows take each pass together, so that their chains of dependent steps overlap.
template <class T>
void softmax_rows(T* y, const T* x, std::int64_t rows, std::int64_t width, bool log) {
  constexpr std::int64_t most_rows = 32;
  const std::int64_t together = std::clamp<std::int64_t>(1024 / width, 1, most_rows);
  std::array<T, most_rows> peaks;
  std::array<T, most_rows> sums;
  for (std::int64_t count = 0; rows > 0; rows -= count, x += count * width, y += count * width) {
    count = std::min(rows, together);
    for (std::int64_t i = 0; i < count; ++i) peaks[i] = largest_in(x + i * width, width);
    for (std::int64_t i = 0; i < count; ++i) {
      sums[i] = static_cast<T>(sum_over<T>(width, [&](Part<T> part) {
        const Lanes<T> power = exp_of_negative(part.load(x + i * width) - peaks[i]);
        if (!log) part.store(y + i * width, power);
        return power;
      }));
    }
    for (std::int64_t i = 0; i < count; ++i) {
      T* out = y + i * width;
      if (log) {
        const T rest = std::log(sums[i]);
        for (const Part<T> part : Parts<T>{width}) {
          part.store(out, part.load(x + i * width) - peaks[i] - rest);
        }
      } else {
        for (const Part<T> part : Parts<T>{width}) part.store(out, part.load(out) * (1 / sums[i]));
      }
    }
  }
}

template <class T>
void softmax_backward_row(T* dx, const T* dy, const T* y, std::int64_t width, bool log) {
  if (log) {
    const Lanes<T> sum = line_sum(dy, width);
    for (const Part<T> part : Parts<T>{width}) {
      part.store(dx, part.load(dy) - exp_of_negative(part.load(y)) * sum);
    }
    return;
  }
  const Lanes<T> sum = sum_over<T>(width, [&](Part<T> part) { return part.load(dy) * part.load(y); });
  for (const Part<T> part : Parts<T>{width}) part.store(dx, part.load(y) * (part.load(dy) - sum));
}

template <class T>
class Loss {
 public:
  explicit Loss(const CrossEntropy& problem)
      : problem_(problem),
        classes_(problem.rows.width),
        logits_(static_cast<const T*>(problem.logits)),
        weights_(static_cast<const T*>(problem.class_weights)),
        peaks_(static_cast<T*>(problem.statistics)),
        total_weight_(peaks_[problem.rows.count]),
        on_target_(static_cast<T>(1 - problem.label_smoothing)),
        on_each_(static_cast<T>(problem.label_smoothing / static_cast<double>(classes_))) {}

  void forward(T* loss) const {
    const std::int64_t rows = problem_.rows.count;
    total_weight_ = static_cast<T>(checked_total_weight());
    const bool reduced = problem_.reduction != LossReduction::none;
    const Scratch<T> scratch(reduced ? rows : 0);
    T* terms = reduced ? scratch.data() : loss;
    for_each_row(problem_.rows, [&](std::int64_t row, std::int64_t first) {
      terms[row] = is_ignored(row) ? 0 : term(row, logits_ + first);
    });
    if (reduced) *loss = static_cast<T>(line_sum(terms, rows) * reduction_scale());
  }

  void backward(T* grad_logits, const T* grad_loss) const {
    const auto all_weights = static_cast<T>(weights_ != nullptr ? line_sum(weights_, classes_) : classes_);
    for_each_row(problem_.rows, [&](std::int64_t row, std::int64_t first) {
      T* dx = grad_logits + first;
      if (is_ignored(row)) {
        std::fill_n(dx, classes_, 0);
        return;
      }
      const std::int64_t target = checked_target(row);  // a borrowed buffer may have changed since forward
      const T incoming = grad_loss[problem_.reduction == LossReduction::none ? row : 0];
      const auto scale = static_cast<T>(incoming * reduction_scale());
      const T on_target = on_target_ * weight_of(target);
      const double sum = sum_over<T>(classes_, [&](Part<T> part) {
        const Lanes<T> power = exp_of_negative(part.load(logits_ + first) - peaks_[row]);
        part.store(dx, power);
        return power;
      });
      const Lanes<T> mass = (on_target + on_each_ * all_weights) / sum;
      for (const Part<T> part : Parts<T>{classes_}) {
        part.store(dx, (part.load(dx) * mass - weights_of(part) * on_each_) * scale);
      }
      dx[target] -= on_target * scale;
    });
  }

 private:
  bool is_ignored(std::int64_t row) const { return problem_.targets[row] == problem_.ignore_index; }
  T weight_of(std::int64_t target) const { return weights_ != nullptr ? weights_[target] : 1; }
  WEFT_INLINE Lanes<T> weights_of(Part<T> part) const {
    return weights_ != nullptr ? part.load(weights_) : 1;
  }

  double reduction_scale() const {
    if (problem_.reduction != LossReduction::mean) return 1;
    return total_weight_ == 0 ? 0 : 1.0 / total_weight_;
  }

  std::int64_t checked_target(std::int64_t row) const {
    const std::int64_t target = problem_.targets[row];
    if (target < 0 || target >= classes_) {
      refuse("target out of range (expected to be in range of [0, {}], but got {})", classes_ - 1, target);
    }
    return target;
  }

  double checked_total_weight() const {
    double total = 0;
    for (std::int64_t row = 0; row < problem_.rows.count; ++row) {
      if (!is_ignored(row)) total += weight_of(checked_target(row));
    }
    return total;
  }

  T term(std::int64_t row, const T* x) const {
    const std::int64_t target = problem_.targets[row];
    const LogSum<T> sum = log_sum_exp(x, classes_);
    peaks_[row] = sum.most;
    const T surprise = on_target_ * weight_of(target) * (sum.rest - (x[target] - sum.most));
    if (on_each_ == 0) return surprise;
    const double spread = sum_over<T>(
        classes_, [&](Part<T> part) { return weights_of(part) * (sum.rest - (part.load(x) - sum.most)); });
    return surprise + on_each_ * static_cast<T>(spread);
  }

  const CrossEntropy& problem_;
  std::int64_t classes_;
  const T* logits_;
  const T* weights_;
  T* peaks_;
  T& total_weight_;
  T on_target_;  // the smoothed label's mass on the target, and on every class
  T on_each_;
};

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::softmax(Rows rows, bool log, void* output, const void* input) {
  with_float_type(rows.dtype, [&]<class T>(T) {
    parallel_for(rows.count, work_of_row(rows), [&](Range own) {
      const std::int64_t first = own.begin * rows.width;
      softmax_rows(static_cast<T*>(output) + first, static_cast<const T*>(input) + first, own.size(),
                   rows.width, log);
    });
  });
  return true;
}

void Kernels::softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                               const void* output) {
  with_float_type(rows.dtype, [&]<class T>(T) {
    for_each_row(rows, [&](std::int64_t /*row*/, std::int64_t first) {
      softmax_backward_row(static_cast<T*>(grad_input) + first, static_cast<const T*>(grad_output) + first,
                           static_cast<const T*>(output) + first, rows.width, log);
    });
  });
}

bool Kernels::cross_entropy(const CrossEntropy& problem, void* loss) {
  with_float_type(problem.rows.dtype, [&]<class T>(T) { Loss<T>(problem).forward(static_cast<T*>(loss)); });
  return true;
}

void Kernels::cross_entropy_backward(const CrossEntropy& problem, void* grad_logits, const void* grad_loss) {
  with_float_type(problem.rows.dtype, [&]<class T>(T) {
    Loss<T>(problem).backward(static_cast<T*>(grad_logits), static_cast<const T*>(grad_loss));
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET
