#include "engine/src/memory/block_cache.hpp"

#include "engine/src/tensor/op.hpp"

#include <algorithm>

namespace weft::detail {

BlockCache::BlockCache(std::function<void*(std::size_t)> obtain, std::function<void(Block)> give_back,
                       std::size_t limit)
    : obtain_(std::move(obtain)), give_back_(std::move(give_back)), limit_(limit) {}

Block BlockCache::allocate(std::size_t bytes) {
  const SizeClass wanted = size_class(bytes);
  const std::lock_guard lock(mutex_);

  // Batches differ in size, so a somewhat larger block will do.
  for (std::size_t index = wanted.index; index < wanted.index + classes_per_octave; ++index) {
    if (free_[index].empty()) continue;
    const Block block = free_[index].back();
    free_[index].pop_back();
    cached_ -= block.bytes;
    in_use_ += block.bytes;
    peak_in_use_ = std::max(peak_in_use_, in_use_);
    return block;
  }

  void* data = obtain_(wanted.bytes);
  if (data == nullptr) {
    shrink_to(0);
    data = obtain_(wanted.bytes);
  }
  check(data != nullptr, "out of memory: could not allocate {} bytes, with {} in use", bytes, in_use_);
  in_use_ += wanted.bytes;
  peak_in_use_ = std::max(peak_in_use_, in_use_);
  shrink_to(2 * peak_in_use_ - in_use_);
  return {.data = data, .bytes = wanted.bytes};
}

void BlockCache::release(Block block) noexcept {
  const std::lock_guard lock(mutex_);
  in_use_ -= block.bytes;
  if (cached_ + block.bytes > limit_) return give_back_(block);
  try {
    free_[size_class(block.bytes).index].push_back(block);
    cached_ += block.bytes;
  } catch (const std::bad_alloc&) {
    give_back_(block);
  }
}

void BlockCache::discard(Block block) noexcept {
  const std::lock_guard lock(mutex_);
  in_use_ -= block.bytes;
  give_back_(block);
}

void BlockCache::clear() noexcept {
  const std::lock_guard lock(mutex_);
  shrink_to(0);
  peak_in_use_ = in_use_;
}

void BlockCache::shrink_to(std::size_t bytes) noexcept {
  for (std::vector<Block>& blocks : free_) {
    while (cached_ > bytes && !blocks.empty()) {
      give_back_(blocks.back());
      cached_ -= blocks.back().bytes;
      blocks.pop_back();
    }
  }
}

}  // namespace weft::detail
