#pragma once

#include <mutex>

namespace weft::detail {

// Has every `fork` call these, where the system has one. Any may be null. Gives whether that was arranged.
bool call_at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// Makes `fork` wait for the mutex that `Get` returns. A child has only the thread that forked, so a mutex
// that another held would stay locked for good. Call it once, before that mutex is first locked.
template <std::mutex& (*Get)()>
bool hold_across_fork() {
  const auto unlock = [] { Get().unlock(); };
  return call_at_fork([] { Get().lock(); }, unlock, unlock);
}

}  // namespace weft::detail
