// Ops that make a tensor from numbers, from a shape or at random.
#pragma once

#include <weft/tensor.hpp>

#include <optional>
#include <vector>

namespace weft {

/// The `_like` ops take the default dtype and device from their argument.
struct TensorOptions {
  std::optional<DType> dtype{};    ///< by default it follows from the values, or is float32
  std::optional<Device> device{};  ///< by default the CPU
  bool requires_grad = false;      ///< for a tensor that is to be trained
};

namespace detail {

// A number, or a braced list of these.
struct NestedList {
  template <class T>
    requires std::is_arithmetic_v<T>
  NestedList(T value) : number(value) {}
  NestedList(std::initializer_list<NestedList> list) : items(list) {}

  std::optional<Scalar> number;
  std::vector<NestedList> items;
};

Tensor from_host(const void* values, std::size_t count, DType dtype, const Shape& shape,
                 const TensorOptions& options);

struct Buffer {
  template <class T>
  explicit Buffer(T* first)
      : data(first), dtype(dtype_of<std::remove_const_t<T>>), is_const(std::is_const_v<T>) {}

  const void* data;
  DType dtype;
  bool is_const;
};

// Row-major where there are no strides.
Tensor borrow_buffer(Buffer buffer, const Shape& shape, const std::optional<Shape>& strides,
                     std::optional<Device> device);

}  // namespace detail

/// `tensor(3)`, `tensor({true, false})`, `tensor({{1.0, 2.0}, {3.0, 4.0}})`. Reals give float32.
[[nodiscard]] Tensor tensor(const detail::NestedList& values, const TensorOptions& options = {});

/// A copy of row-major values. `double` gives float64, and every integer type int64.
template <class T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] Tensor from_vector(const std::vector<T>& values, const Shape& shape,
                                 TensorOptions options = {}) {
  if (!options.dtype) options.dtype = dtype_of<T>;
  if constexpr (Element<T> && !std::same_as<T, bool>) {
    return detail::from_host(values.data(), values.size(), dtype_of<T>, shape, options);
  } else {
    using Stored = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
    if constexpr (std::is_unsigned_v<T> && sizeof(T) == sizeof(Stored)) {
      for (const T value : values) {
        if (value > INT64_MAX) detail::refuse_beyond_int64(value);
      }
    }
    return from_vector(std::vector<Stored>(values.begin(), values.end()), shape, options);
  }
}

/// A copy of the values, as a tensor of one dim.
template <class T>
[[nodiscard]] Tensor from_vector(const std::vector<T>& values) {
  return from_vector(values, {static_cast<std::int64_t>(values.size())});
}

/// A view of the caller's row-major buffer, without a copy. The buffer must outlive the tensor and its
/// views. A derivative keeps a copy of what it needs. Every write to a view of a const buffer is refused.
template <class T>
  requires Element<std::remove_const_t<T>>
[[nodiscard]] Tensor borrow(T* data, const Shape& shape, std::optional<Device> device = {}) {
  return detail::borrow_buffer(detail::Buffer(data), shape, std::nullopt, device);
}

/// As `borrow`, for a buffer in any layout. `strides` count elements, and are not negative.
template <class T>
  requires Element<std::remove_const_t<T>>
[[nodiscard]] Tensor borrow_strided(T* data, const Shape& shape, const Shape& strides,
                                    std::optional<Device> device = {}) {
  return detail::borrow_buffer(detail::Buffer(data), shape, strides, device);
}

/// A tensor of that shape, filled with 0, with 1 or with `value`.
[[nodiscard]] Tensor zeros(const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor ones(const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// A tensor of x's shape, filled with 0, with 1 or with `value`.
[[nodiscard]] Tensor zeros_like(const Tensor& x, const TensorOptions& options = {});
[[nodiscard]] Tensor ones_like(const Tensor& x, const TensorOptions& options = {});
[[nodiscard]] Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options = {});

/// A vector from `start`, or 0, up to but without `end`, in steps of `step`, or 1. Integers give int64.
[[nodiscard]] Tensor arange(Scalar end, const TensorOptions& options = {});
[[nodiscard]] Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
[[nodiscard]] Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});

/// `steps` evenly spaced values, both ends included.
[[nodiscard]] Tensor linspace(double start, double end, StrictInt steps, const TensorOptions& options = {});

/// A matrix with ones on its diagonal and zeros elsewhere.
[[nodiscard]] Tensor eye(StrictInt size, const TensorOptions& options = {});
[[nodiscard]] Tensor eye(StrictInt rows, StrictInt columns, const TensorOptions& options = {});

/// int64 [...] gives int64 [..., num_classes], with a 1 at each index and 0 elsewhere. A `num_classes` of -1
/// means one more than the largest index.
[[nodiscard]] Tensor one_hot(const Tensor& indices, StrictInt num_classes = -1);

/// Random values in that shape, or in x's: uniform in [0, 1) for `rand`, and standard normal for `randn`.
[[nodiscard]] Tensor rand(const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor randn(const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor rand_like(const Tensor& x, const TensorOptions& options = {});
[[nodiscard]] Tensor randn_like(const Tensor& x, const TensorOptions& options = {});

/// Random int64 values, uniform in [low, high). Without `low` they start at 0.
[[nodiscard]] Tensor randint(StrictInt high, const Shape& shape, const TensorOptions& options = {});
[[nodiscard]] Tensor randint(StrictInt low, StrictInt high, const Shape& shape,
                             const TensorOptions& options = {});

/// The int64 values from 0 to count - 1, shuffled.
[[nodiscard]] Tensor randperm(StrictInt count, const TensorOptions& options = {});

/// 1 with each given probability and otherwise 0, in the same shape and dtype.
[[nodiscard]] Tensor bernoulli(const Tensor& probabilities);

struct MultinomialOptions {
  bool replacement = false;  ///< lets a row draw one position several times
};

/// Draws positions in proportion to `weights`: [C] gives int64 [num_samples], and [N, C] gives
/// [N, num_samples].
[[nodiscard]] Tensor multinomial(const Tensor& weights, StrictInt num_samples,
                                 const MultinomialOptions& options = {});

}  // namespace weft
