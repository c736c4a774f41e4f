#pragma once

#include <pthread.h>

#include <mutex>

namespace weft::detail {

// Makes `fork` wait for the mutex that `Get` returns. A child has only the thread that forked, so a mutex
// that another held would stay locked for good. Call it once, before that mutex is first locked.
template <std::mutex& (*Get)()>
bool hold_across_fork() {
  const auto unlock = [] { Get().unlock(); };
  return pthread_atfork([] { Get().lock(); }, unlock, unlock) == 0;
}

}  // namespace weft::detail
