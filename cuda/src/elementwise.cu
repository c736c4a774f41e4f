#include "ops/kernels/formulas/elementwise.hpp"

#include "cuda/src/offsets.cuh"
#include "ops/kernels/formulas/philox.hpp"

namespace weft::detail::cuda {
namespace {

// An array of any dtype, as a kernel that computes in T sees it.
template <class T>
struct Access {
  void* data;  // null for a constant
  T constant;
  DType dtype;

  __device__ T load(std::int64_t at) const {
    if (data == nullptr) return constant;
    switch (dtype) {
      case DType::boolean: return static_cast<T>(static_cast<const bool*>(data)[at]);
      case DType::int64: return static_cast<T>(static_cast<const std::int64_t*>(data)[at]);
      case DType::float32: return static_cast<T>(static_cast<const float*>(data)[at]);
      default: return static_cast<T>(static_cast<const double*>(data)[at]);
    }
  }

  __device__ void store(std::int64_t at, T value) const {
    switch (dtype) {
      case DType::boolean: static_cast<bool*>(data)[at] = static_cast<bool>(value); break;
      case DType::int64: static_cast<std::int64_t*>(data)[at] = static_cast<std::int64_t>(value); break;
      case DType::float32: static_cast<float*>(data)[at] = static_cast<float>(value); break;
      default: static_cast<double*>(data)[at] = static_cast<double>(value);
    }
  }
};

// The output, then the inputs.
template <class T, std::size_t Arrays>
struct StridedOperands {
  OffsetCalculator<Arrays> offsets;
  std::array<Access<T>, Arrays> arrays;
};

template <class T>
Access<T> access_to(const View& view) {
  if (!view.immediate) return {view.data, T{}, view.dtype};
  const T constant =
      with_type(view.dtype, [&]<class Stored>(Stored) { return static_cast<T>(*view.as<Stored>()); });
  return {nullptr, constant, view.dtype};
}

template <class T, std::size_t Arrays>
StridedOperands<T, Arrays> strided_operands(const View& out, std::span<const View* const> inputs) {
  std::array<const View*, Arrays> views{&out};
  std::copy(inputs.begin(), inputs.end(), views.begin() + 1);
  StridedOperands<T, Arrays> operands{offsets_in(out.shape, views), {}};
  for (std::size_t i = 0; i <= inputs.size(); ++i) operands.arrays[i] = access_to<T>(*views[i]);
  return operands;
}

template <class T>
__global__ void copy_kernel(const __grid_constant__ StridedOperands<T, 2> operands) {
  for (const std::int64_t element : grid_share(operands.offsets.count)) {
    const auto at = operands.offsets.of(element);
    operands.arrays[0].store(at[0], operands.arrays[1].load(at[1]));
  }
}

template <class T>
using Operands = std::array<Single<T>, max_operands>;

template <class Formula, class T>
__device__ T evaluate(const Operands<T>& x) {
  if constexpr (std::is_integral_v<T> ? !Formula::takes_integers : !Formula::takes_reals) {
    return 0;
  } else if constexpr (Formula::arity == 1) {
    return Formula::value(x[0]).value;
  } else if constexpr (Formula::arity == 2) {
    return Formula::value(x[0], x[1]).value;
  } else if constexpr (Formula::arity == 3) {
    return Formula::value(x[0], x[1], x[2]).value;
  } else {
    return Formula::value(x[0], x[1], x[2], x[3]).value;
  }
}

template <class T, class... Formulas>
__device__ T evaluate_one_of(formula::List<Formulas...> /*list*/, FormulaId wanted, const Operands<T>& x) {
  T result = 0;
  static_cast<void>(((wanted == formula::id<Formulas> && (result = evaluate<Formulas>(x), true)) || ...));
  return result;
}

// One kernel serves all formulas: its threads all take the same branch, and the library stays small.
template <class T>
__global__ void map_kernel(FormulaId wanted,
                           const __grid_constant__ StridedOperands<T, max_operands + 1> operands) {
  for (const std::int64_t element : grid_share(operands.offsets.count)) {
    const auto at = operands.offsets.of(element);
    Operands<T> x;
    for (std::size_t i = 0; i < max_operands; ++i) x[i] = operands.arrays[i + 1].load(at[i + 1]);
    operands.arrays[0].store(at[0], evaluate_one_of(formula::All{}, wanted, x));
  }
}

template <class T, class Number>
__global__ void iota_kernel(T* out, std::int64_t count, Number first, Number step) {
  for (const std::int64_t i : grid_share(count)) {
    out[i] = static_cast<T>(first + static_cast<Number>(i) * step);
  }
}

template <class T>
__global__ void random_kernel(Draw draw, std::uint32_t keep_threshold, T* out, std::int64_t count) {
  for (const std::int64_t i : grid_share(count)) {
    if constexpr (std::same_as<T, bool>) {
      out[i] = philox::keep(draw.stream, draw.first + i, keep_threshold);
    } else if constexpr (std::same_as<T, std::int64_t>) {
      out[i] = philox::integer(draw.stream, draw.first + i, draw.bound);
    } else if (draw.distribution == Distribution::uniform) {
      out[i] = philox::uniform<T>(draw.stream, draw.first + i);
    } else {
      out[i] = static_cast<T>(philox::normal(draw.stream, draw.first + i));
    }
  }
}

}  // namespace

void CudaBackend::copy(const View& out, const View& in) {
  with_type(out.dtype, [&]<class T>(T) {
    launch(stream_, grid_over(out.numel), copy_kernel<T>, strided_operands<T, 2>(out, std::array{&in}));
  });
}

void CudaBackend::accumulate(const View& out, const View& in) {
  map(formula::id<formula::Add>, out.dtype, out, std::array{&out, &in});
}

void CudaBackend::map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) {
  with_type(dtype, [&]<class T>(T) {
    if constexpr (!std::same_as<T, bool>) {
      launch(stream_, grid_over(out.numel), map_kernel<T>, formula,
             strided_operands<T, max_operands + 1>(out, inputs));
    }
  });
}

void CudaBackend::iota(const View& out, Scalar first, Scalar step) {
  auto count_in = [&]<class T, class Number>(T, Number) {
    launch(stream_, grid_over(out.numel), iota_kernel<T, Number>, out.data, out.numel, first.to<Number>(),
           step.to<Number>());
  };
  if (out.dtype == DType::int64) return count_in(std::int64_t{}, std::int64_t{});
  with_float_type(out.dtype, [&](auto real) { count_in(real, double{}); });
}

void CudaBackend::random(const Draw& draw, const View& out) {
  with_type(out.dtype, [&]<class T>(T) {
    launch(stream_, grid_over(out.numel), random_kernel<T>, draw, philox::keep_threshold(draw.drop), out.data,
           out.numel);
  });
}

}  // namespace weft::detail::cuda
