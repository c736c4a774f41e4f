#pragma once

#include <weft/tensor_map.hpp>

#include <cstddef>
#include <vector>

namespace weft::detail {

// What `save_tensors` would write.
std::vector<std::byte> safetensors_bytes(const TensorMap& tensors, const Metadata& metadata);

}  // namespace weft::detail
