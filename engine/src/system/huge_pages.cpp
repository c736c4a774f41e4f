#include "engine/src/system/huge_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace weft::detail {
namespace {

constexpr std::size_t least_mapping = std::size_t{32} << 20;

std::size_t in_whole_pages(std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

}  // namespace

void* HugePages::obtain(std::size_t bytes) {
  bytes = in_whole_pages(bytes);
  if (bytes > left_) {
    const std::size_t size = std::max(bytes, least_mapping);
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
    madvise(mapping, size, MADV_HUGEPAGE);
#endif
    if (size == bytes) return mapping;
    if (left_ > 0) give_back({next_, left_});
    next_ = static_cast<std::byte*>(mapping);
    left_ = size;
  }
  left_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

void HugePages::give_back(Block block) { munmap(block.data, in_whole_pages(block.bytes)); }

}  // namespace weft::detail
