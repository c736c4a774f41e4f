#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>

namespace weft::detail {

// The bytes of a weight file, on the disk or in the caller's memory.
class Input {
 public:
  explicit Input(const std::filesystem::path& path);
  explicit Input(std::span<const std::byte> memory);

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, void* destination, std::size_t bytes) const;

 private:
  std::string name_;
  std::uint64_t size_ = 0;
  mutable std::ifstream file_;  // closed for an input in memory
  std::span<const std::byte> memory_;
};

}  // namespace weft::detail
