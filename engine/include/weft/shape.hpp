// Shapes, lists of dims, and the integers that ops take.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <vector>

namespace weft {

/// The most dimensions that a tensor can have.
inline constexpr std::int64_t max_dims = 8;

namespace detail {

template <class T>
concept RealOrBool = std::floating_point<T> || std::same_as<T, bool>;

template <class T>
concept IntegerLike = std::is_convertible_v<const T&, std::int64_t> && !RealOrBool<T>;

}  // namespace detail

/// An argument that is a dim, a position or a count. It takes any integer, and reads as an `int64_t`. A real,
/// a bool or `{}` does not compile, as C++ would turn `softmax(x, 0.7)` and `var(x, false)` into dim 0.
class StrictInt {
 public:
  template <detail::IntegerLike T>
  constexpr StrictInt(const T& value) : value_(static_cast<std::int64_t>(value)) {}
  template <detail::RealOrBool T>
  StrictInt(T value) = delete;  // a dim, a position or a count is an integer

  constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_;
};

/// Up to `max_dims` sizes or strides, such as `{2, 3}`. It is used like a vector, but never allocates.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<StrictInt> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  Shape(const std::vector<std::int64_t>& sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }

  /// The number of dimensions.
  std::int64_t size() const { return size_; }

  bool empty() const { return size_ == 0; }

  /// The product of the sizes.
  std::int64_t numel() const {
    std::int64_t product = 1;
    for (const std::int64_t size : *this) product *= size;
    return product;
  }

  /// A negative index counts from the end, and one out of range is refused.
  std::int64_t& operator[](StrictInt index) { return values_[position(index, size_)]; }
  std::int64_t operator[](StrictInt index) const { return values_[position(index, size_)]; }

  std::int64_t& back() { return (*this)[-1]; }
  std::int64_t back() const { return (*this)[-1]; }

  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return values_.data() + size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) {
    if (size_ == max_dims) refuse_another_dim();
    values_[size_++] = value;
  }
  void insert(StrictInt index, std::int64_t value) {
    const std::int64_t place = position(index, size_ + 1);
    push_back(value);
    for (std::int64_t i = size_ - 1; i > place; --i) values_[i] = values_[i - 1];
    values_[place] = value;
  }
  void erase(StrictInt index) {
    for (std::int64_t i = position(index, size_) + 1; i < size_; ++i) values_[i - 1] = values_[i];
    --size_;
  }

  bool operator==(const Shape& other) const {
    if (size_ != other.size_) return false;
    for (std::int64_t i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }

 private:
  std::int64_t position(std::int64_t index, std::int64_t places) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(places)) [[likely]] {
      return index;
    }
    if (index >= 0 || index < -places) refuse_index(index);
    return index + places;
  }
  [[noreturn]] void refuse_index(std::int64_t index) const;
  [[noreturn]] static void refuse_another_dim();

  std::array<std::int64_t, max_dims> values_{};
  std::int64_t size_ = 0;
};

/// One dimension or a list of them: `sum(x, -1)`, `sum(x, {0, 2})`.
class Dims : public Shape {
 public:
  using Shape::Shape;
  Dims() = default;
  Dims(const Shape& list) : Shape(list) {}
  template <detail::IntegerLike T>
  Dims(const T& dim) : Shape{dim} {}
  template <detail::RealOrBool T>
  Dims(T dim) = delete;  // a dim is an integer
};

/// Such as `[2, 3]`.
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// Turns a dim in [-rank, rank - 1] into one in [0, rank - 1], and refuses any other. Rank 0 counts as 1.
std::int64_t wrap_dim(std::int64_t dim, std::int64_t rank);

/// Applies `wrap_dim` to each dim, and refuses one that is repeated.
Dims wrap_dims(const Dims& dims, std::int64_t rank);

/// The shape that both shapes broadcast to.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace weft
