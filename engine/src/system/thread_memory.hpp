// What a thread owns until it ends.
#pragma once

#include <cstddef>

namespace weft::detail {

inline constexpr std::size_t workspace_bytes = std::size_t{384} << 10;

// This thread's own working memory, aligned to a cache line, which stays in that core's cache. It outlives
// every static and `thread_local` object, so their destructors may run ops.
void* thread_workspace();

// Calls `finish(owned)` among this thread's `thread_local` destructors. A thread may ask for this once.
// With MinGW, the thread's `thread_local` variables may have their first values again by then.
void finish_with_thread(void (*finish)(void*), void* owned);

}  // namespace weft::detail
