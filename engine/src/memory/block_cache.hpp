#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <functional>
#include <mutex>
#include <vector>

namespace weft::detail {

// A piece of host or device memory, possibly larger than what was asked for.
struct Block {
  void* data = nullptr;
  std::size_t bytes = 0;
};

struct SizeClass {
  std::size_t index;
  std::size_t bytes;
};

// Rounds up to 5, 6, 7 or 8 times a power of two.
inline SizeClass size_class(std::size_t bytes) {
  const std::size_t last = std::max<std::size_t>(bytes, 512) - 1;
  const std::size_t shift = std::bit_width(last) - 3;
  const std::size_t steps = (last >> shift) + 1;
  return {.index = 4 * shift + steps, .bytes = steps << shift};
}

// Keeps freed blocks for reuse, so that a steady training loop never goes back to the system.
// It caches at most `limit` bytes, and holds in all at most twice what was ever in use at once.
class BlockCache {
 public:
  // `obtain` gives null when the system has no more.
  BlockCache(std::function<void*(std::size_t)> obtain, std::function<void(Block)> give_back,
             std::size_t limit);

  // Throws "out of memory" when the system has no more even with the cache emptied.
  Block allocate(std::size_t bytes);
  void release(Block block) noexcept;
  void discard(Block block) noexcept;  // releases it to the system
  void clear() noexcept;

  std::mutex& mutex() { return mutex_; }

 private:
  static constexpr std::size_t classes_per_octave = 4;

  void shrink_to(std::size_t bytes) noexcept;

  std::function<void*(std::size_t)> obtain_;
  std::function<void(Block)> give_back_;
  std::size_t limit_;

  std::mutex mutex_;
  std::array<std::vector<Block>, 65 * classes_per_octave> free_;  // by size class, most recent last
  std::size_t cached_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_in_use_ = 0;
};

}  // namespace weft::detail
