// Independent parts of one graph, made side by side and differentiated side by side.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

// Which part a node lies in. Most lie in none, which is fork 0.
struct Branch {
  std::uint32_t fork = 0;
  std::uint32_t index = 0;

  bool operator==(const Branch&) const = default;
};

// No fork, but it tells the nodes of a traced step from those that it captures.
inline constexpr Branch traced_branch{.fork = 0, .index = 1};

// Where this thread's new nodes go.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Branch current_branch;

// Runs the tasks on the backend's threads, each under the caller's modes, and marks the nodes that each makes
// as a branch. No task may use what another makes. A backward pass gives each branch a thread again.
void fork_graph(Backend& backend, std::int64_t count, const Task& task);

// The same, without marking nodes.
void run_as_caller(Backend& backend, std::int64_t count, const Task& task);

}  // namespace weft::detail
