#pragma once

#include "engine/src/memory/block_cache.hpp"

namespace weft::detail {

// One thread's front to a shared `BlockCache`, which it reaches without a lock. A thread keeps the blocks
// that it took itself, so a loop that repeats its sizes stops visiting the shared cache. It holds in all
// about twice the most that it has had in use at once.
class ThreadCache {
 public:
  Block allocate(std::size_t bytes, BlockCache& shared);
  void release(Block block, BlockCache& shared) noexcept;
  void hand_back(BlockCache& shared) noexcept;

 private:
  struct FreeBlock {
    FreeBlock* next;
    std::size_t bytes;
  };
  struct List {
    FreeBlock* first = nullptr;
    std::size_t taken = 0;  // blocks of this size that the thread has in use
  };

  Block pop(List& list) noexcept;
  Block take_own(std::size_t bytes);
  Block take_shared(std::size_t bytes, BlockCache& shared);

  std::array<List, 256> by_size_class_{};
  std::size_t cached_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_in_use_ = 0;
};

}  // namespace weft::detail
