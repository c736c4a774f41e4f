#include "nn/src/files/input.hpp"

#include "engine/src/system/atomic_file.hpp"
#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <cerrno>

namespace weft::detail {

Input::Input(const std::filesystem::path& path) : name_(utf8_of(path)) {
  // Asked first, as opening a pipe would wait for a writer.
  std::error_code error;
  const bool is_regular = std::filesystem::is_regular_file(path, error);
  if (error) refuse("cannot open '{}': {}", name_, error.message());
  check(is_regular, "expected a regular file, but '{}' is not one", name_);
  file_.open(path, std::ios::binary | std::ios::ate);
  if (!file_) refuse("cannot open '{}': {}", name_, std::generic_category().message(errno));
  size_ = file_.tellg();
}

Input::Input(std::span<const std::byte> memory) : name_("<memory>"), size_(memory.size()), memory_(memory) {}

void Input::read(std::uint64_t offset, void* destination, std::size_t bytes) const {
  check(offset <= size_ && bytes <= size_ - offset, "'{}' is cut off at {} bytes", name_, size_);
  if (!file_.is_open()) {
    std::ranges::copy(memory_.subspan(offset, bytes), static_cast<std::byte*>(destination));
    return;
  }
  file_.seekg(static_cast<std::streamoff>(offset));
  file_.read(static_cast<char*>(destination), static_cast<std::streamsize>(bytes));
  check(!file_.eof(), "'{}' was cut off while it was being read", name_);
  if (!file_) refuse("cannot read '{}': {}", name_, std::generic_category().message(errno));
}

}  // namespace weft::detail
