#include "engine/src/system/fork.hpp"

#include <pthread.h>

namespace weft::detail {

#if defined(_WIN32) || defined(__EMSCRIPTEN__)

bool call_at_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) { return false; }

#else

bool call_at_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

#endif

}  // namespace weft::detail
