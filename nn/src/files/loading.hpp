// Filling a model with weights, from a file or from memory: all of them or none.
#pragma once

#include <weft/nn/module.hpp>

#include <set>

namespace weft::detail {

// One weight on offer. Nothing is asked of one that the model does not want.
struct OfferedWeight {
  std::string key;
  std::function<Shape()> shape;
  // Gives the values. It may write them into `destination`, if that is defined, and then gives `destination`
  // itself.
  std::function<Tensor(const Tensor& destination)> read;
};

// What files hold of a model.
struct StoredModel {
  TensorMap tensors;  // the parameters and persistent buffers themselves, a tied one under each of its names
  std::set<std::string> parameters;
  std::set<std::string> optional;  // the buffers that a file may lack
  Metadata settings;               // named as tensors are, such as `attention.num_heads`
};

// Refuses a model of which any part was moved from.
StoredModel stored_model(const nn::Module& module);

// `settings` are those that came with the offers.
nn::LoadResult load_weights(const StoredModel& model, const std::vector<OfferedWeight>& offers,
                            const Metadata& settings, const nn::LoadOptions& options);

}  // namespace weft::detail
