#include "engine/src/system/huge_pages.hpp"

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>

namespace weft::detail {

#ifdef __linux__

namespace {

constexpr std::size_t least_mapping = std::size_t{32} << 20;

std::size_t page_size() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::size_t in_whole_pages(std::size_t bytes) {
  return (bytes + page_size() - 1) / page_size() * page_size();
}

}  // namespace

void* HugePages::obtain(std::size_t bytes) {
  bytes = in_whole_pages(bytes);
  if (bytes > left_) {
    const std::size_t size = std::max(bytes, least_mapping);
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    madvise(mapping, size, MADV_HUGEPAGE);
    if (size == bytes) return mapping;
    if (left_ > 0) give_back({next_, left_});
    next_ = static_cast<std::byte*>(mapping);
    left_ = size;
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

void HugePages::give_back(Block block) { munmap(block.data, in_whole_pages(block.bytes)); }

// Other systems have MADV_DONTNEED too, but may leave the old data in place.
void clear_lazily(void* data, std::size_t bytes) {
  const bool is_aligned =
      reinterpret_cast<std::uintptr_t>(data) % page_size() == 0;  // as all large blocks are
  std::size_t lazy = is_aligned ? bytes / page_size() * page_size() : 0;
  if (lazy > 0 && madvise(data, lazy, MADV_DONTNEED) != 0) lazy = 0;
  std::memset(static_cast<std::byte*>(data) + lazy, 0, bytes - lazy);
}

#else

constexpr std::align_val_t block_alignment{64};

void* HugePages::obtain(std::size_t bytes) { return ::operator new(bytes, block_alignment, std::nothrow); }

void HugePages::give_back(Block block) { ::operator delete(block.data, block_alignment); }

void clear_lazily(void* data, std::size_t bytes) { std::memset(data, 0, bytes); }

#endif

}  // namespace weft::detail
