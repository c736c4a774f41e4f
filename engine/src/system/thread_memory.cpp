#include "engine/src/system/thread_memory.hpp"

#include "engine/src/tensor/op.hpp"

#include <pthread.h>

#include <cstdlib>
#include <memory>

#ifdef __GLIBCXX__
#include <cxxabi.h>

extern "C" void* __dso_handle;
#endif

namespace weft::detail {

// A POSIX key's value is freed after the thread's C++ destructors have run, and not at all by `exit`.
// Its destructor must outlive this library, which may be unloaded. So it is `free`, and we align by hand.
void* thread_workspace() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    check(pthread_key_create(&made, std::free) == 0, "the process has no thread-specific key left");
    return made;
  }();
  constexpr std::size_t alignment = 64;
  std::size_t room = workspace_bytes + alignment;
  void* own = pthread_getspecific(key);
  if (own == nullptr) {
    own = std::malloc(room);
    check(own != nullptr, "out of memory: could not allocate {} bytes", workspace_bytes);
    pthread_setspecific(key, own);
  }
  return std::align(alignment, workspace_bytes, own, room);
}

void finish_with_thread(void (*finish)(void*), void* owned) {
#ifdef __GLIBCXX__
  // A `thread_local` object would take room that plug-ins lack, and MinGW may free it before its destructor.
  abi::__cxa_thread_atexit(finish, owned, static_cast<void*>(&__dso_handle));
#else
  thread_local const std::unique_ptr<void, void (*)(void*)> owner(owned, finish);
#endif
}

}  // namespace weft::detail
