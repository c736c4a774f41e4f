#include "engine/src/memory/thread_cache.hpp"

#include <weft/error.hpp>

#include "engine/src/memory/block_cache.hpp"

namespace weft::detail {
namespace {

constexpr std::size_t most_cached = std::size_t{1} << 30;
constexpr std::size_t allowance = std::size_t{8} << 20;  // what a thread may keep beyond twice its peak

}  // namespace

Block ThreadCache::allocate(std::size_t bytes, BlockCache& shared) {
  Block block = take_own(bytes);
  if (block.data == nullptr) block = take_shared(bytes, shared);
  ++by_size_class_[size_class(block.bytes).index].taken;
  in_use_ += block.bytes;
  peak_in_use_ = std::max(peak_in_use_, in_use_);
  return block;
}

void ThreadCache::release(Block block, BlockCache& shared) noexcept {
  List& list = by_size_class_[size_class(block.bytes).index];
  if (list.taken == 0) return shared.release(block);
  --list.taken;
  in_use_ -= block.bytes;
  if (cached_ + block.bytes > most_cached) return shared.release(block);
  list.first = new (block.data) FreeBlock{list.first, block.bytes};
  cached_ += block.bytes;
}

void ThreadCache::hand_back(BlockCache& shared) noexcept {
  for (List& list : by_size_class_) {
    while (list.first != nullptr) shared.release(pop(list));
  }
}

Block ThreadCache::pop(List& list) noexcept {
  FreeBlock* block = list.first;
  list.first = block->next;
  cached_ -= block->bytes;
  return {block, block->bytes};
}

// As in the shared cache, a block of up to twice the size will do.
Block ThreadCache::take_own(std::size_t bytes) {
  const std::size_t least = size_class(bytes).index;
  for (std::size_t index = least; index < least + 4; ++index) {
    if (by_size_class_[index].first != nullptr) return pop(by_size_class_[index]);
  }
  return {};
}

// A miss says that sizes have changed, so it is the time to give up what may be stale.
Block ThreadCache::take_shared(std::size_t bytes, BlockCache& shared) {
  const std::size_t needed = in_use_ + bytes;
  const std::size_t spare = 2 * std::max(peak_in_use_, needed) - needed + allowance;
  for (List& list : by_size_class_) {
    while (cached_ > spare && list.first != nullptr) shared.discard(pop(list));
  }
  try {
    return shared.allocate(bytes);
  } catch (const Error&) {
    if (cached_ == 0) throw;
    hand_back(shared);
    return shared.allocate(bytes);
  }
}

}  // namespace weft::detail
