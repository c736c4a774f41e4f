#include "engine/src/graph/branches.hpp"

#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

namespace weft::detail {

constinit thread_local Branch current_branch;

namespace {

// Lends a thread the state of another, until the end of the scope. A profiler stays with its own thread.
class ActingAs {
 public:
  explicit ActingAs(const ThreadState& other) : own_(std::exchange(this_thread, other)) {
    this_thread.timings = own_.timings;
  }
  ~ActingAs() {
    this_thread = own_;
    current_branch = own_branch_;
  }
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;

 private:
  ThreadState own_;
  Branch own_branch_ = std::exchange(current_branch, {});
};

}  // namespace

void run_as_caller(Backend& backend, std::int64_t count, const Task& task) {
  if (count == 0) return;
  const ThreadState caller = this_thread;
  std::vector<std::uint64_t> clocks(count);
  backend.run_side_by_side(count, [&](std::int64_t index) {
    const ActingAs acting(caller);
    task(index);
    clocks[index] = this_thread.clock;
  });
  // Whatever comes next is later than every branch, so a backward pass is done with it before they start.
  this_thread.clock = std::ranges::max(clocks);
}

void fork_graph(Backend& backend, std::int64_t count, const Task& task) {
  if (count == 1) return task(0);
  static std::atomic<std::uint32_t> forks;
  const std::uint32_t fork = forks++ % UINT32_MAX + 1;
  run_as_caller(backend, count, [&](std::int64_t index) {
    current_branch = {.fork = fork, .index = static_cast<std::uint32_t>(index)};
    task(index);
  });
}

}  // namespace weft::detail
