#pragma once

#include "engine/src/memory/block_cache.hpp"

namespace weft::detail {

// Cuts blocks out of mappings that ask the system for huge pages, which a block of its own is too small to
// get. Kernels that stride through a matrix would otherwise miss the TLB on most rows. Not thread-safe.
// That is on Linux: elsewhere each block comes from `new`.
class HugePages {
 public:
  // Null when the system has no more.
  void* obtain(std::size_t bytes);
  static void give_back(Block block);

 private:
  [[maybe_unused]] std::byte* next_ = nullptr;
  [[maybe_unused]] std::size_t left_ = 0;
};

// Fills memory of the pool with zeros. On Linux, whole pages then take no memory until they are touched.
void clear_lazily(void* data, std::size_t bytes);

}  // namespace weft::detail
