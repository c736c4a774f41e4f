// Shapes made from others. A negative dim counts from the end, and no dim is checked.
#pragma once

#include <weft/shape.hpp>

namespace weft::detail {

inline Shape with_size(Shape shape, std::int64_t dim, std::int64_t size) {
  shape[dim < 0 ? dim + shape.size() : dim] = size;
  return shape;
}

inline Shape without_dim(Shape shape, std::int64_t dim) {
  shape.erase(dim < 0 ? dim + shape.size() : dim);
  return shape;
}

inline Shape without_last_two(const Shape& shape) { return without_dim(without_dim(shape, -1), -1); }

inline Shape followed_by(Shape shape, std::initializer_list<std::int64_t> sizes) {
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

inline Shape sizes_at(const Shape& shape, const Dims& dims) {
  Shape sizes;
  for (const std::int64_t dim : dims) sizes.push_back(shape[dim]);
  return sizes;
}

// The order that undoes a `permute` by these wrapped dims.
inline Dims inverse_order(const Dims& order) {
  Dims inverse = order;
  for (std::int64_t place = 0; place < order.size(); ++place) inverse[order[place]] = place;
  return inverse;
}

}  // namespace weft::detail
