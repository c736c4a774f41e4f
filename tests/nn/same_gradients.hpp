// Holds a fused op to its definition, in values and in gradients.
#pragma once

#include <weft/weft.hpp>

#include "tests/support/close.hpp"

namespace weft::test {

inline Tensor variable(const Shape& shape, DType dtype = DType::float32) {
  return randn(shape, {.dtype = dtype, .requires_grad = true});
}

inline void check_same_with_gradients(const Tensor& actual, const Tensor& expected,
                                      const std::vector<Tensor>& inputs) {
  REQUIRE(actual.shape() == expected.shape());
  const double tolerance = 10 * rounding(actual.dtype());
  CHECK(distance(actual, expected) < tolerance);
  const Tensor weights = randn_like(expected) / std::sqrt(expected.numel());
  const auto ours = grad(actual, inputs, {.grad_outputs = {weights}});
  const auto theirs = grad(expected, inputs, {.grad_outputs = {weights}});
  for (std::size_t i = 0; i < inputs.size(); ++i) CHECK(distance(ours[i], theirs[i]) < tolerance);
}

}  // namespace weft::test
