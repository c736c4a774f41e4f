#include "engine/src/memory/pool.hpp"

#include "engine/src/memory/thread_cache.hpp"
#include "engine/src/system/fork.hpp"
#include "engine/src/system/huge_pages.hpp"
#include "engine/src/system/thread_memory.hpp"
#include "engine/src/tensor/op.hpp"

#include <new>
#include <utility>

namespace weft::detail::pool {
namespace {

constexpr std::size_t line = 64;
constexpr std::size_t largest_small_block = 4096;
constexpr std::size_t least_mapped_block = std::size_t{64} << 10;
constexpr std::size_t limit_per_thread = std::size_t{4} << 20;
constexpr std::size_t shared_limit = std::size_t{1} << 30;

// Aligned by hand, with the distance in the byte before the block. glibc's own aligned allocation splits off
// fragments, which make a graph of 10,000 steps six times slower.
void* obtain(std::size_t bytes) {
  if (!caching) return ::operator new(bytes, std::nothrow);
  auto* start = static_cast<std::uint8_t*>(::operator new(bytes + line, std::nothrow));
  if (start == nullptr) return nullptr;
  const std::uint8_t distance = line - reinterpret_cast<std::uintptr_t>(start) % line;
  start[distance - 1] = distance;
  return start + distance;
}

[[gnu::noinline]] void give_back(Block block) {
  auto* data = static_cast<std::uint8_t*>(block.data);
  ::operator delete(caching ? data - data[-1] : data);
}

void* obtain_large(std::size_t bytes) {
  static HugePages pages;  // under the cache's lock
  return bytes < least_mapped_block ? obtain(bytes) : pages.obtain(bytes);
}

void give_back_large(Block block) {
  if (block.bytes < least_mapped_block) return give_back(block);
  HugePages::give_back(block);
}

BlockCache& large_blocks() {
  // Never destroyed, as static tensors may outlive it.
  static auto* const cache = new BlockCache(obtain_large, give_back_large, shared_limit);
  return *cache;
}

std::mutex& large_blocks_mutex() { return large_blocks().mutex(); }
const bool survives_fork = hold_across_fork<large_blocks_mutex>();

struct FreeBlock {
  FreeBlock* next;
};

// What a thread reaches without a lock.
struct OwnBlocks {
  std::array<FreeBlock*, largest_small_block / line + 1> by_lines{};
  std::size_t room = 0;  // for small blocks
  ThreadCache large{};

  void clear() {
    large.hand_back(large_blocks());
    for (std::size_t lines = 0; lines < by_lines.size(); ++lines) {
      while (FreeBlock* block = by_lines[lines]) {
        by_lines[lines] = block->next;
        give_back({.data = block});
        room += lines * line;
      }
    }
  }
};

// What `own_blocks` points at before a thread has lists, and after its end, so that no call tests for null.
// With no blocks and no room it is never written, and all threads can share it.
constinit OwnBlocks no_blocks;

// Only a pointer, as all libraries that a process opens share some 1,500 bytes of this kind of storage.
[[gnu::tls_model("initial-exec")]] constinit thread_local OwnBlocks* own_blocks = &no_blocks;

void close_own_blocks(void* blocks) {
  auto* own = static_cast<OwnBlocks*>(blocks);
  own->clear();
  own_blocks = &no_blocks;
  delete own;
}

bool is_small(std::size_t bytes) { return caching && bytes <= largest_small_block; }
std::size_t lines_for(std::size_t bytes) { return bytes == 0 ? 1 : (bytes + line - 1) / line; }

[[gnu::noinline]] void* obtain_or_refuse(std::size_t bytes) {
  void* data = obtain(bytes);
  check(data != nullptr, "out of memory: could not allocate {} bytes", bytes);
  return data;
}

// Takes a page's worth at once, as a loop's next step needs new blocks while the last step's are alive.
[[gnu::noinline]] void* obtain_with_spares(std::size_t bytes) {
  for (std::size_t stocked = 0; stocked < largest_small_block; stocked += bytes) {
    release_exact(obtain_or_refuse(bytes), bytes);
  }
  return obtain_or_refuse(bytes);
}

[[gnu::noinline]] bool open_own_blocks() {
  constinit thread_local bool opened = false;
  if (std::exchange(opened, true)) return false;
  auto* own = new (std::nothrow) OwnBlocks{.room = limit_per_thread};
  if (own == nullptr) return false;
  own_blocks = own;
  finish_with_thread(close_own_blocks, own);
  return true;
}

}  // namespace

void* allocate_exact(std::size_t bytes) {
  if (!is_small(bytes)) return obtain_or_refuse(bytes);
  const std::size_t lines = lines_for(bytes);
  OwnBlocks& own = *own_blocks;
  FreeBlock* block = own.by_lines[lines];
  if (block == nullptr) return obtain_with_spares(lines * line);
  own.by_lines[lines] = block->next;
  __builtin_prefetch(block->next, 1);
  own.room += lines * line;
  return block;
}

void release_exact(void* data, std::size_t bytes) noexcept {
  const std::size_t lines = lines_for(bytes);
  const bool keep = is_small(bytes) && (own_blocks->room >= lines * line || open_own_blocks());
  if (!keep) return give_back({.data = data});
  OwnBlocks& own = *own_blocks;
  own.by_lines[lines] = new (data) FreeBlock{own.by_lines[lines]};
  own.room -= lines * line;
}

Block allocate(std::size_t bytes) {
  if (!caching || is_small(bytes)) return {.data = allocate_exact(bytes), .bytes = bytes};
  if (own_blocks == &no_blocks && !open_own_blocks()) return large_blocks().allocate(bytes);
  return own_blocks->large.allocate(bytes, large_blocks());
}

void release(Block block) noexcept {
  if (!caching || is_small(block.bytes)) return release_exact(block.data, block.bytes);
  own_blocks->large.release(block, large_blocks());
}

void clear() noexcept {
  if (own_blocks != &no_blocks) own_blocks->clear();
  large_blocks().clear();
}

}  // namespace weft::detail::pool

namespace weft::detail {

// NOLINTNEXTLINE(misc-new-delete-overloads): the sized one matches
[[gnu::flatten]] void* Counted::operator new(std::size_t bytes) { return pool::allocate_exact(bytes); }
[[gnu::flatten]] void Counted::operator delete(void* block, std::size_t bytes) noexcept {
  pool::release_exact(block, bytes);
}

}  // namespace weft::detail
