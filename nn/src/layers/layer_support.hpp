// What the layers' sources share.
#pragma once

#include <weft/checks.hpp>
#include <weft/creation.hpp>
#include <weft/nn/module.hpp>

#include <cmath>

namespace weft::detail {

// Users may assign any tensor to a layer's weight, and a wrong one is refused deep inside some op. So a layer
// ends its constructor with `remember_shapes(*this)`, and opens this for each call: an `Op` whose refusals
// also name the weights, of the layer and its children, that have changed shape or were never filled.
class LayerOp final : checks::ErrorNote {
 public:
  LayerOp(const char* name, const nn::Module& layer) : op_(name), layer_(layer) {}

 private:
  std::string text() const override { return faulty_weights(layer_, ""); }

  checks::Op op_;
  const nn::Module& layer_;
};

// PyTorch's start for the weights and biases of products.
inline Tensor uniform_parameter(const Shape& shape, std::int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  Tensor weight = nn::zero_parameter(shape);
  if (!nn::SkipInit::is_active()) nn::init::uniform_(weight, -bound, bound);
  return weight;
}

inline Tensor indices_on(Device device, const std::vector<std::int64_t>& values) {
  return from_vector(values, {std::ssize(values)}, {.device = device});
}

}  // namespace weft::detail
