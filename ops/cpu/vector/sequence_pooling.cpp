// The sum or maximum of each sequence's tokens.
#include "ops/cpu/parallel.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/sums.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

template <class T>
WEFT_INLINE Lanes<T> if_nan(Lanes<T> x, Lanes<T> then, Lanes<T> otherwise) {
  return where(x == x, otherwise, then);  // NOLINT(misc-redundant-expression)
}

// One sequence: x is [length, width], and y [width].
template <class T>
void pool_tokens(Pooling kind, T* y, const T* x, std::int64_t length, std::int64_t width) {
  if (kind == Pooling::max) {
    std::copy_n(x, width, y);
    for (const T* token = x + width; token < x + length * width; token += width) {
      for (const Part<T> part : Parts<T>{width}) {
        const Lanes<T> value = part.load(token);
        const Lanes<T> most = part.load(y);
        part.store(y, where(value > most, value, if_nan(value, value, most)));
      }
    }
    return;
  }
  if (width == 1) {
    *y = static_cast<T>(line_sum(x, length));
  } else {
    column_sums(y, x, length, width, width);
  }
}

template <class T>
void share_among_ties(T* dx, const T* dy, const T* x, const T* y, std::int64_t length, std::int64_t width) {
  for (const Part<T> part : Parts<T>{width}) {
    const Lanes<T> most = part.load(y);
    auto if_tied = [&](std::int64_t t, Lanes<T> value) WEFT_INLINE_LAMBDA {
      const Lanes<T> token = part.load(x + t * width);
      return if_nan(token, value, where(token == most, value, 0));
    };
    Lanes<T> ties = 0;
    for (std::int64_t t = 0; t < length; ++t) ties = ties + if_tied(t, 1);
    const Lanes<T> share = part.load(dy) / ties;
    for (std::int64_t t = 0; t < length; ++t) part.store(dx + t * width, if_tied(t, share));
  }
}

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

bool Kernels::pool_sequences(const SequencePooling& problem) {
  const std::int64_t width = problem.width;
  with_float_type(problem.dtype, [&]<class T>(T) {
    for_each_sequence(problem.sequences, width, [&](std::int64_t b, Range tokens) {
      pool_tokens(problem.kind, static_cast<T*>(problem.output) + b * width,
                  static_cast<const T*>(problem.input) + tokens.begin * width, tokens.size(), width);
    });
  });
  return true;
}

void Kernels::pool_sequences_backward(const SequencePooling& problem, void* grad_input,
                                      const void* grad_output) {
  const std::int64_t width = problem.width;
  with_float_type(problem.dtype, [&]<class T>(T) {
    for_each_sequence(problem.sequences, width, [&](std::int64_t b, Range tokens) {
      T* dx = static_cast<T*>(grad_input) + tokens.begin * width;
      const T* dy = static_cast<const T*>(grad_output) + b * width;
      share_among_ties(dx, dy, static_cast<const T*>(problem.input) + tokens.begin * width,
                       static_cast<const T*>(problem.output) + b * width, tokens.size(), width);
    });
  });
}

}  // namespace weft::detail::cpu::WEFT_TARGET
