// Host memory, aligned to a cache line. Small blocks come from lists private to each thread, which take a
// few nanoseconds; large ones from its `ThreadCache`.
#pragma once

#include "engine/src/memory/block_cache.hpp"

#include <cstddef>
#include <vector>

namespace weft::detail::pool {

// AddressSanitizer must see every allocation at its true size.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool caching = false;
#elif defined(__has_feature)
inline constexpr bool caching = !__has_feature(address_sanitizer);
#else
inline constexpr bool caching = true;
#endif

Block allocate(std::size_t bytes);
void release(Block block) noexcept;

// For callers that remember only the size that they asked for.
void* allocate_exact(std::size_t bytes);
void release_exact(void* data, std::size_t bytes) noexcept;

// Empties the shared cache and this thread's lists.
void clear() noexcept;

template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_exact(count * sizeof(T))); }
  void deallocate(T* data, std::size_t count) { release_exact(static_cast<void*>(data), count * sizeof(T)); }
  bool operator==(const Allocator&) const = default;
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

}  // namespace weft::detail::pool
