// The formulas, over contiguous lines.
#include "ops/cpu/vector/formulas.hpp"
#include "ops/cpu/vector/kernels.hpp"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace weft::detail::cpu::WEFT_TARGET {
namespace {

// Reads an input's lines, a vector at a time. A repeated number is one vector that is read again and again.
template <class T>
class Reader {
 public:
  WEFT_INLINE Reader(const Lines& lines, std::size_t operand, T* room)
      : line_(lines.line<T>(operand, 0)),
        row_stride_(lines.row_strides[operand]),
        room_(room),
        step_(lines.repeats[operand] ? 0 : lane_count<T>) {}

  WEFT_INLINE void start_line() {
    if (step_ == 0) store(room_, *line_);
    at_ = step_ == 0 ? room_ : line_;
    line_ += row_stride_;
  }
  WEFT_INLINE Lanes<T> next() { return load(std::exchange(at_, at_ + step_)); }
  WEFT_INLINE Lanes<T> last(Part<T> rest) const { return rest.load(at_); }

 private:
  const T* line_;
  std::int64_t row_stride_;
  T* room_;
  std::int64_t step_;
  const T* at_ = nullptr;
};

template <class Formula, class T>
WEFT_INLINE void apply_to_reals(const Lines& lines, auto... inputs) {
  const auto [rows, width] = lines.size;
  const Part<T> rest{0, width % lane_count<T>};
  const std::int64_t out_stride = lines.row_strides[0];
  T* line = lines.line<T>(0, 0);
  for (std::int64_t left = rows; left > 0; --left, line += out_stride) {
    (inputs.start_line(), ...);
    T* const end = line + (width - rest.count);
    for (T* out = line; out != end; out += lane_count<T>) store(out, Formula::value(inputs.next()...));
    if (rest.count > 0) rest.store(end, Formula::value(inputs.last(rest)...));
  }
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
  if constexpr (std::is_integral_v<T> && Formula::takes_integers) {
    for (std::int64_t row = 0; row < lines.size.rows; ++row) {
      apply_to_integers<Formula>(lines.line<T>(0, row), lines.size.width, lines.line<T>(1 + Input, row)...);
    }
  } else if constexpr (std::is_floating_point_v<T> && Formula::takes_reals) {
    alignas(64) std::array<std::array<T, lane_count<T>>, Formula::arity> room;
    apply_to_reals<Formula, T>(lines, Reader<T>(lines, 1 + Input, room[Input].data())...);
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
  if (is_floating_point(dtype)) {
    return dtype == DType::float32 ? float_kernels[formula] : double_kernels[formula];
  }
  return dtype == DType::int64 ? integer_kernels[formula] : boolean_kernels[formula];
}

}  // namespace weft::detail::cpu::WEFT_TARGET
