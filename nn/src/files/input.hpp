#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace weft::detail {

// The bytes of a weight file, on the disk or in the caller's memory.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  explicit InputFile(std::span<const std::byte> memory);

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, void* destination, std::size_t bytes) const;

 private:
  std::string name_;
  std::uint64_t size_ = 0;
  mutable std::ifstream file_;  // closed for an input in memory
  std::span<const std::byte> memory_;
};

// A file that is not safetensors is the index of a model's shards, or a mistake.

// The names of the tensors in each shard, by its file name. Empty for a file that is no such index.
std::map<std::string, std::vector<std::string>> read_shard_index(const InputFile& file);

// Refuses, by name, the kinds of file that people mistake for weights.
void refuse_other_formats(const InputFile& file);

}  // namespace weft::detail
