// The formulas, over contiguous lines.
#include "ops/cpu/vector/formulas.hpp"
#include "ops/cpu/vector/kernels.hpp"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

template <class Formula, class T>
WEFT_INLINE void apply_to_reals(T* out, std::int64_t count, const auto*... operands) {
  for (const Part<T> part : Parts<T>{count}) part.store(out, Formula::value(part.load(operands)...));
}

// T is int64, or int8 for booleans. The compiler vectorizes what it can.
template <class Formula, class T>
WEFT_INLINE void apply_to_integers(T* out, std::int64_t count, const auto*... operands) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const T value = Formula::value(Single<T>(operands[i])...).value;
    out[i] = sizeof(T) == 1 ? value != 0 : value;
  }
}

template <class Formula, class T, std::size_t... Input>
WEFT_INLINE void apply(const Lines& lines, std::index_sequence<Input...>) {
  for (std::int64_t row = 0; row < lines.size.rows; ++row) {
    if constexpr (std::is_integral_v<T> && Formula::takes_integers) {
      apply_to_integers<Formula>(lines.line<T>(0, row), lines.size.width, lines.line<T>(1 + Input, row)...);
    } else if constexpr (std::is_floating_point_v<T> && Formula::takes_reals) {
      apply_to_reals<Formula>(lines.line<T>(0, row), lines.size.width, lines.line<T>(1 + Input, row)...);
    }
  }
}

template <class Formula, class T>
void apply_to_lines(const Lines& lines) {
  apply<Formula, T>(lines, std::make_index_sequence<Formula::arity>());
}

template <class T, class... Formulas>
constexpr std::array<LineKernel, sizeof...(Formulas)> kernels_for(formula::List<Formulas...> /*list*/) {
  return {apply_to_lines<Formulas, T>...};
}

constexpr auto float_kernels = kernels_for<float>(formula::All{});
constexpr auto double_kernels = kernels_for<double>(formula::All{});
constexpr auto integer_kernels = kernels_for<std::int64_t>(formula::All{});
constexpr auto boolean_kernels = kernels_for<std::int8_t>(formula::All{});

}  // namespace
}  // namespace weft::detail::cpu::WEFT_TARGET
HWY_AFTER_NAMESPACE();

namespace weft::detail::cpu::WEFT_TARGET {

VectorKernels& kernels() {
  static auto* const instance = new Kernels;
  return *instance;
}

LineKernel Kernels::line_kernel(FormulaId formula, DType dtype) {
  if (is_floating_point(dtype))
    return dtype == DType::float32 ? float_kernels[formula] : double_kernels[formula];
  return dtype == DType::int64 ? integer_kernels[formula] : boolean_kernels[formula];
}

}  // namespace weft::detail::cpu::WEFT_TARGET
