// The types of elements, and plain numbers as arguments.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace weft {

/// The type of a tensor's elements.
enum class DType : std::uint8_t { boolean, int64, float32, float64 };

namespace detail {

// In order of promotion.
enum class NumberKind : std::uint8_t { boolean, integer, floating };

struct DTypeTraits {
  NumberKind kind;
  std::int64_t size;
  const char* name;
};

[[noreturn]] void refuse_dtype(DType dtype, const char* expected);
[[noreturn]] void refuse_beyond_int64(std::uint64_t value);

// The one table of dtypes.
constexpr DTypeTraits traits_of(DType dtype) {
  switch (dtype) {
    case DType::boolean: return {NumberKind::boolean, 1, "boolean"};
    case DType::int64: return {NumberKind::integer, 8, "int64"};
    case DType::float32: return {NumberKind::floating, 4, "float32"};
    case DType::float64: return {NumberKind::floating, 8, "float64"};
  }
  refuse_dtype(dtype, "a dtype");
}

// The dtype that two meet in: that of the higher kind, and within one kind the wider.
constexpr DType promote(DType a, DType b) {
  if (a == b) return a;
  const DTypeTraits first = traits_of(a);
  const DTypeTraits second = traits_of(b);
  if (first.kind != second.kind) return first.kind > second.kind ? a : b;
  return first.size > second.size ? a : b;
}

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

}  // namespace detail

/// Whether it is float32 or float64.
constexpr bool is_floating_point(DType dtype) {
  return detail::traits_of(dtype).kind == detail::NumberKind::floating;
}

/// The size of one element, in bytes.
constexpr std::int64_t element_size(DType dtype) { return detail::traits_of(dtype).size; }

/// Such as `float32`.
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

/// The C++ types that tensors store.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::int64_t> || std::same_as<T, float> ||
                  std::same_as<T, double>;

/// The dtype that holds a C++ number without loss.
template <class T>
constexpr DType dtype_of = std::same_as<T, bool>    ? DType::boolean
                           : std::is_integral_v<T>  ? DType::int64
                           : std::same_as<T, float> ? DType::float32
                                                    : DType::float64;

/// A plain number that remembers whether it was a bool, an integer or a real.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <std::integral T>
  constexpr Scalar(T value) : integer_(static_cast<std::int64_t>(value)), dtype_(dtype_of<T>) {
    if constexpr (std::is_unsigned_v<T>) {
      if (integer_ < 0) detail::refuse_beyond_int64(value);
    }
  }
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)), dtype_(DType::float32) {}

  /// The dtype of a tensor made from this number: reals give float32, as in PyTorch.
  constexpr DType dtype() const { return dtype_; }

  /// The number, converted to T.
  template <class T>
  constexpr T to() const {
    return is_floating_point(dtype_) ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::int64;
};

}  // namespace weft
