// Tensors and text by name.
#pragma once

#include <weft/tensor.hpp>

#include <map>
#include <string>

namespace weft {

/// Tensors by name: a model's state, or the contents of a file.
using TensorMap = std::map<std::string, Tensor>;

/// Text that is stored beside tensors.
using Metadata = std::map<std::string, std::string>;

}  // namespace weft
