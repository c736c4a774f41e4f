#include <weft/detail/ref.hpp>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace weft::detail {
namespace {

bool is_the_only_thread() {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded != 0;
#else
  return false;
#endif
}

// Gives the count before. As in std::shared_ptr, a process with one thread is spared the locked instruction.
long add_to_count(std::atomic<long>& count, long change) {
  if (!is_the_only_thread()) return count.fetch_add(change, std::memory_order_acq_rel);
  const long before = count.load(std::memory_order_relaxed);
  count.store(before + change, std::memory_order_relaxed);
  return before;
}

}  // namespace

[[gnu::flatten]] void Counted::retain() { add_to_count(count_, 1); }

[[gnu::flatten]] void Counted::release() noexcept {
  if (is_unique() || add_to_count(count_, -1) == 1) destroy();
}

}  // namespace weft::detail
