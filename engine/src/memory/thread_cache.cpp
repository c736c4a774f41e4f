#include "engine/src/memory/thread_cache.hpp"

#include <weft/error.hpp>

#include "engine/src/memory/size_class.hpp"
#include "engine/src/tensor/op.hpp"

#include <utility>

namespace weft::detail {
namespace {

constexpr std::size_t most_while_training = std::size_t{4} << 20;
constexpr std::size_t most_otherwise = std::size_t{1} << 30;
constexpr std::size_t never_too_much = std::size_t{8} << 20;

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
  if (cached_ + block.bytes > (is_training() ? most_while_training : most_otherwise)) {
    return shared.release(block);
  }
  list.first = new (block.data) FreeBlock{list.first, block.bytes};
  cached_ += block.bytes;
}

void ThreadCache::hand_back(BlockCache& shared) noexcept {
  for (List& list : by_size_class_) {
    while (FreeBlock* block = list.first) {
      list.first = block->next;
      shared.release({block, block->bytes});
    }
  }
  cached_ = 0;
}

// Whether the thread is in a backward pass, or has added to a graph since it last asked.
bool ThreadCache::is_training() {
  if (std::exchange(graph_clock_, this_thread.clock) != this_thread.clock) return true;
  for (const Op* op = this_thread.op; op != nullptr; op = op->outer()) {
    if (op->is_backward()) return true;
  }
  return false;
}

// As in the shared cache, a block of up to twice the size will do.
Block ThreadCache::take_own(std::size_t bytes) {
  const std::size_t least = size_class(bytes).index;
  for (std::size_t index = least; index < least + 4; ++index) {
    FreeBlock* block = by_size_class_[index].first;
    if (block == nullptr) continue;
    by_size_class_[index].first = block->next;
    cached_ -= block->bytes;
    return {block, block->bytes};
  }
  return {};
}

// A miss says that sizes have changed, so it is the time to give up what may be stale.
Block ThreadCache::take_shared(std::size_t bytes, BlockCache& shared) {
  if (cached_ > (is_training() ? most_while_training / 2 : never_too_much + 2 * peak_in_use_))
    hand_back(shared);
  try {
    return shared.allocate(bytes);
  } catch (const Error&) {
    if (cached_ == 0) throw;
    hand_back(shared);
    return shared.allocate(bytes);
  }
}

}  // namespace weft::detail
