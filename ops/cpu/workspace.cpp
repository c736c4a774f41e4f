#include "ops/cpu/workspace.hpp"

#include "engine/src/tensor/op.hpp"

#include <pthread.h>

#include <cstdlib>

namespace weft::detail::cpu {

// A POSIX key's value is freed after the thread's C++ destructors have run, and not at all by `exit`.
void* thread_workspace() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    check(pthread_key_create(&made, std::free) == 0, "the process has no thread-specific key left");
    return made;
  }();
  void* own = pthread_getspecific(key);
  if (own != nullptr) return own;
  own = std::aligned_alloc(64, workspace_bytes);
  check(own != nullptr, "out of memory: could not allocate {} bytes", workspace_bytes);
  pthread_setspecific(key, own);
  return own;
}

}  // namespace weft::detail::cpu
