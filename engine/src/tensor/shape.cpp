#include <weft/shape.hpp>

#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <ostream>

namespace weft {

using detail::check;

void Shape::refuse_another_dim() { detail::refuse("expected at most {} dimensions, but got more", max_dims); }

void Shape::refuse_index(std::int64_t index) const {
  detail::refuse("expected an index among the {} dims of shape {}, but got {}", size_, *this, index);
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", size);
  return text + "]";
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << to_string(shape); }

std::int64_t wrap_dim(std::int64_t dim, std::int64_t rank) {
  rank = std::max<std::int64_t>(rank, 1);
  check(dim >= -rank && dim < rank,
        "dimension out of range (expected to be in range of [{}, {}], but got {})", -rank, rank - 1, dim);
  return dim < 0 ? dim + rank : dim;
}

Dims wrap_dims(const Dims& dims, std::int64_t rank) {
  Dims wrapped;
  for (const std::int64_t given : dims) {
    const std::int64_t dim = wrap_dim(given, rank);
    check(std::ranges::count(wrapped, dim) == 0, "expected distinct dimensions, but {} is repeated in {}",
          dim, dims);
    wrapped.push_back(dim);
  }
  return wrapped;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const std::int64_t leading = result.size() - shorter.size();
  for (std::int64_t dim = 0; dim < shorter.size(); ++dim) {
    std::int64_t& size = result[leading + dim];
    check(size == shorter[dim] || size == 1 || shorter[dim] == 1,
          "expected shapes that broadcast together, but got {} and {}", a, b);
    if (size == 1) size = shorter[dim];
  }
  return result;
}

}  // namespace weft
