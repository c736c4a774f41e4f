// The tensor, and the types of the arguments that stand for one.
#pragma once

#include <weft/detail/tensor_impl.hpp>
#include <weft/device.hpp>
#include <weft/dtype.hpp>
#include <weft/error.hpp>
#include <weft/shape.hpp>

#include <functional>
#include <iosfwd>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace weft {

struct BackwardOptions {
  /// Keeps the saved tensors for another pass. Defaults to `create_graph`.
  std::optional<bool> retain_graph{};
  /// Records the pass itself, so that the gradients can be differentiated.
  bool create_graph = false;
};

class HookHandle;

namespace detail {

class Selection;

// The values of a C++ integer type that an int64 can hold too.
struct IntegerRange {
  std::int64_t lowest;
  std::int64_t highest;

  template <Integer T>
  static constexpr IntegerRange of() {
    using Limits = std::numeric_limits<std::conditional_t<(sizeof(T) < 8), T, std::int64_t>>;
    return {std::is_signed_v<T> ? (Limits::min)() : 0, (Limits::max)()};  // <windows.h> has such macros
  }
};

}  // namespace detail

/// A handle to a strided array. Copies of the handle, and views, share its elements.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none". Ops refuse it.
  Tensor() = default;

  /// False for `Tensor()`.
  bool defined() const { return static_cast<bool>(impl_); }

  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  ~Tensor() = default;

  /// Assigning to a variable makes it a handle to the other tensor. No element changes.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;

  /// Assigning to a view writes through it, as `copy_` does: `x[0] = y`, `slice(x, 1, 2) = 0`.
  /// A temporary that shares its elements with nothing is refused, as the write would be lost.
  // NOLINTBEGIN(misc-unconventional-assign-operator): a temporary is nothing to return
  void operator=(const Tensor& source) &&;
  template <std::convertible_to<Scalar> Number>
  void operator=(Number value) && {
    assign(value);
  }
  // NOLINTEND(misc-unconventional-assign-operator)

  /// A view of one position along dim 0. A negative one counts from the end.
  [[nodiscard]] Tensor operator[](StrictInt index) const&;
  [[nodiscard]] Tensor operator[](StrictInt index) &&;

  /// A copy of the positions along dim 0 that int64 indices name, or of those where a boolean mask over the
  /// leading dims is true. It is a `Tensor`, and assigning to it at once writes here: `x[x < 0] = 0`.
  [[nodiscard]] detail::Selection operator[](const Tensor& index) const&;
  [[nodiscard]] detail::Selection operator[](const Tensor& index) &&;

  /// The type of the elements.
  DType dtype() const { return impl("dtype").view.dtype; }
  /// Where the elements are.
  Device device() const { return Device(*impl("device").backend); }
  /// The number of dims.
  std::int64_t dim() const { return impl("dim").view.shape.size(); }
  /// The number of elements.
  std::int64_t numel() const { return impl("numel").view.numel; }
  /// The size of one dim. A negative dim counts from the end.
  std::int64_t size(StrictInt dim) const;
  /// How many elements apart in memory the neighbours along one dim lie.
  std::int64_t stride(StrictInt dim) const;
  /// Whether the elements lie in row-major order, with no gaps.
  bool is_contiguous() const { return impl("is_contiguous").view.contiguous; }

  /// The size of each dim. A temporary tensor gives a copy, which outlives it.
  const Shape& shape() const& { return impl("shape").view.shape; }
  Shape shape() const&& { return shape(); }
  /// The `stride` of each dim.
  const Shape& strides() const& { return impl("strides").view.strides; }
  Shape strides() const&& { return strides(); }

  /// Whether both are handles to one tensor.
  bool is_same(const Tensor& other) const { return impl_.get() == other.impl_.get(); }

  /// The only element, converted to T. A value outside the range of an integer T is refused.
  template <class T>
  T item() const {
    if constexpr (detail::Integer<T>) {
      return static_cast<T>(only_integer(detail::IntegerRange::of<T>()));
    } else {
      return only_element().to<T>();
    }
  }

  /// A copy of all elements in row-major order, each converted to T as by `item`.
  template <class T>
  std::vector<T> to_vector() const {
    using Real = std::conditional_t<std::same_as<T, float>, float, double>;
    using Stored = std::conditional_t<detail::Integer<T>, std::int64_t, Real>;
    std::vector<Stored> values(impl("to_vector").view.numel);
    if constexpr (detail::Integer<T>) {
      read_integers(values.data(), detail::IntegerRange::of<T>());
    } else {
      read(values.data(), dtype_of<Stored>);
    }
    if constexpr (std::same_as<T, Stored>) {
      return values;
    } else {
      return std::vector<T>(values.begin(), values.end());
    }
  }

  /// The elements in row-major order, in the device's memory. T must match the dtype, and the tensor must be
  /// contiguous.
  template <Element T>
  const T* data() const {
    return static_cast<const T*>(address(dtype_of<T>, Access::read));
  }

  /// As `data`, to write through. The call counts as a change in place, so that a graph which saved the old
  /// values refuses to run: call it anew for each round of writes.
  template <Element T>
  T* mutable_data() const {
    return static_cast<T*>(address(dtype_of<T>, Access::write));
  }

  /// The first element of a tensor in any layout. Step from it by `strides()`.
  template <Element T>
  const T* strided_data() const {
    return static_cast<const T*>(address(dtype_of<T>, Access::read_strided));
  }
  /// As `strided_data`, to write through. Like `mutable_data`, it counts as a change in place.
  template <Element T>
  T* mutable_strided_data() const {
    return static_cast<T*>(address(dtype_of<T>, Access::write_strided));
  }

  /// Whether ops on this tensor are recorded, so that gradients can reach it.
  bool requires_grad() const { return static_cast<bool>(impl("requires_grad").node); }

  /// Makes a leaf require a gradient, or with `false`, freezes it. Gives the tensor itself.
  Tensor requires_grad_(bool required = true) const;

  /// Whether this is a leaf: a tensor that no recorded op made, such as a weight.
  bool is_leaf() const;

  /// The gradient that `backward` has accumulated; undefined before the first.
  Tensor grad() const;

  /// Replaces the gradient. An undefined tensor clears it.
  void set_grad(const Tensor& gradient) const;

  /// Adds this one-element tensor's gradient to the `grad()` of every leaf that it depends on.
  void backward(const BackwardOptions& options = {}) const;

  /// `backward` for a tensor of any shape. It starts from `gradient`, which has that shape.
  void backward(const Tensor& gradient, const BackwardOptions& options = {}) const;

  /// A view of the same elements, outside the graph.
  [[nodiscard]] Tensor detach() const&;
  [[nodiscard]] Tensor detach() &&;

  /// Makes `backward` fill `grad()` although this is no leaf.
  void retain_grad() const;

  /// Calls `hook` with this tensor's gradient in each backward pass. A defined result replaces it.
  HookHandle register_hook(std::function<Tensor(const Tensor&)> hook) const;

  /// For Weft's own use.
  explicit Tensor(detail::Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  detail::TensorImpl& impl(const char* caller = nullptr) const {
    if (!impl_) refuse_undefined(caller);
    return *impl_;
  }

 private:
  enum class Access : std::uint8_t { read, write, read_strided, write_strided };

  [[noreturn]] static void refuse_undefined(const char* caller);
  void assign(Scalar value) const;
  Scalar only_element() const;
  std::int64_t only_integer(detail::IntegerRange range) const;
  void read_integers(std::int64_t* destination, detail::IntegerRange range) const;
  void read(void* destination, DType dtype) const;
  void* address(DType dtype, Access access) const;

  detail::Ref<detail::TensorImpl> impl_;
};

namespace detail {

// What `x[indices]` and `x[mask]` give: the copied rows, and where they came from.
class Selection : public Tensor {
 public:
  Selection(Tensor origin, const Tensor& index);

  Selection(const Selection&) = default;
  Selection(Selection&&) = default;
  ~Selection() = default;

  // A variable is an ordinary handle. Only a temporary writes to the origin.
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  Selection& operator=(const Selection&) & = default;
  Selection& operator=(const Tensor& other) & {
    Tensor::operator=(other);
    origin_ = {};
    return *this;
  }

  void operator=(const Tensor& source) &&;
  template <std::convertible_to<Scalar> Number>
  void operator=(Number value) && {
    assign_number(value);
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  void assign_number(Scalar value);

  Tensor origin_;
  Tensor rows_;                // counted over the origin's indexed dims
  std::int64_t row_size_ = 1;  // in elements
};

}  // namespace detail

/// The argument that a call writes into. It is any tensor, but not a temporary copy such as `x[mask]`, where
/// the write would be lost. Like `string_view`, it only refers to its tensor.
class WriteTarget {
 public:
  WriteTarget(const Tensor& x) : tensor_(&x) {}
  WriteTarget(Tensor&& x) : tensor_(&x), is_temporary_(true) {}
  WriteTarget(detail::Selection&& x) : tensor_(&x), is_temporary_(true), is_selection_(true) {}

  /// The tensor, unless the write would be lost.
  const Tensor& checked() const;

  /// As `checked`, for a call that gives the tensor back, and so may fill a new one.
  const Tensor& checked_or_new() const { return is_selection_ ? checked() : *tensor_; }

 private:
  const Tensor* tensor_;
  bool is_temporary_ = false;
  bool is_selection_ = false;
};

/// What `register_hook` gives. Dropping it leaves the hook in place.
class HookHandle {
 public:
  /// Removes the hook.
  void remove();

 private:
  friend class Tensor;

  detail::Ref<detail::Node> node_;
  std::uint64_t number_ = 0;
};

/// An argument that may be a tensor or a plain number: `add(x, y)`, `add(x, 1)`, `pow(2, x)`.
/// Like `string_view`, it only refers to its tensor.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Scalar number) : number_(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number) {}

  /// Which of the two it is. Read it with `tensor()` or with `number()`.
  bool is_tensor() const { return tensor_ != nullptr; }
  const Tensor& tensor() const { return *tensor_; }
  Scalar number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar number_;
};

/// The elements as PyTorch prints them, long dimensions abridged.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace weft
