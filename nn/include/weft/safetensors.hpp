// Files in the safetensors format.
#pragma once

#include <weft/tensor_map.hpp>

#include <filesystem>

namespace weft {

/// Stores each tensor's logical values, from any device. The file is replaced atomically and is on disk when
/// this returns. The same tensors give the same bytes.
void save_tensors(const std::filesystem::path& path, const TensorMap& tensors, const Metadata& metadata = {});

/// Gives CPU tensors. F16 and BF16 widen to float32, and narrow integers to int64. Wherever a file is read,
/// it may also be the index of a model's shards, `model.safetensors.index.json`.
TensorMap load_tensors(const std::filesystem::path& path);

/// Reads one tensor, whatever else the file holds.
Tensor load_tensor(const std::filesystem::path& path, const std::string& name);

/// Reads only the text that is stored beside the tensors. A model's settings are left out.
Metadata load_metadata(const std::filesystem::path& path);

}  // namespace weft
