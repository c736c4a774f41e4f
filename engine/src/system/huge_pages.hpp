#pragma once

#include "engine/src/memory/block_cache.hpp"

namespace weft::detail {

// Cuts blocks out of mappings that ask the system for huge pages, which a block of its own is too small to
// get. Kernels that stride through a matrix would otherwise miss the TLB on most rows. Not thread-safe.
class HugePages {
 public:
  // Null when the system has no more.
  void* obtain(std::size_t bytes);
  static void give_back(Block block);

 private:
  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
};

}  // namespace weft::detail
