#pragma once

#include <weft/tensor_map.hpp>

#include "nn/src/files/input.hpp"
#include "nn/src/files/safetensors_header.hpp"

#include <cstddef>
#include <vector>

namespace weft::detail {

// What starts the metadata keys of a model's settings.
inline constexpr std::string_view setting_prefix = "weft.setting.";

// An open file, or the shards of an index, whose headers have been checked. Tensors are read one at a time,
// on request, and only then is one refused that Weft cannot hold.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);
  explicit SafetensorsReader(std::span<const std::byte> memory);

  const Header& header() const { return header_; }
  Shape shape_of(const std::string& name) const;

  // Fills and gives `destination`, a contiguous CPU tensor of the stored shape, if that is defined and has
  // the dtype that the tensor loads as. Otherwise gives a new tensor.
  Tensor read(const std::string& name, const Tensor& destination = {}) const;

 private:
  struct Shard {
    InputFile file;
    std::uint64_t data_start;
  };

  Header add_shard(InputFile file);

  std::vector<Shard> shards_;
  Header header_;
};

// What `save_tensors` would write.
std::vector<std::byte> safetensors_bytes(const TensorMap& tensors, const Metadata& metadata);

}  // namespace weft::detail
