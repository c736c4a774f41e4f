// The one place where threads start. How work is divided depends only on `num_threads()`, never on how many
// threads turn up, so results are the same from run to run.
#pragma once

#include "ops/kernels/sequences.hpp"

#include <algorithm>
#include <cstdint>

namespace weft::detail::cpu {

// The least work, in simple operations on elements, that pays for handing it to another thread.
inline constexpr std::int64_t grain = 16384;

// `num_threads()`, which is 1 inside a task.
std::int64_t available_threads();

// Into how many tasks to cut this much work.
inline std::int64_t task_count(std::int64_t work) {
  return work < 2 * grain ? 1 : std::min(available_threads(), work / grain);
}

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

struct Range {
  std::int64_t begin;
  std::int64_t end;

  std::int64_t size() const { return end - begin; }
};

// One of `parts` near-equal pieces of [0, count), cut at multiples of `unit`.
inline Range share(std::int64_t count, std::int64_t part, std::int64_t parts, std::int64_t unit = 1) {
  if (parts == 1) return {0, count};
  const std::int64_t units = divide_up(count, unit);
  return {units * part / parts * unit, std::min(count, units * (part + 1) / parts * unit)};
}

void run_in_parallel(std::int64_t tasks, void (*run)(const void* context, std::int64_t task),
                     const void* context);

// Calls `body(task)` for each task. Task i goes to thread i, which keeps data in the cache that made it.
template <class Body>
void run_tasks(std::int64_t tasks, const Body& body) {
  if (tasks == 1) return body(0);
  run_in_parallel(
      tasks, [](const void* context, std::int64_t task) { (*static_cast<const Body*>(context))(task); },
      &body);
}

// Calls `body(range)` on pieces of [0, count), where each item costs `work_each`.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t work_each, const Body& body) {
  if (count == 0) return;
  const std::int64_t tasks = std::min(count, task_count(count * work_each));
  run_tasks(tasks, [&](std::int64_t task) { body(share(count, task, tasks)); });
}

// Calls `body(b, tokens)` for each sequence. Threads get about as many tokens each.
template <class Body>
void for_each_sequence(const Sequences& sequences, std::int64_t work_per_token, const Body& body) {
  const std::int64_t* offsets = sequences.offsets;
  const std::int64_t tasks = std::min(sequences.count, task_count(sequences.tokens * work_per_token));
  auto first_of = [&](std::int64_t task) -> std::int64_t {
    if (task == tasks) return sequences.count;
    return std::lower_bound(offsets, offsets + sequences.count, sequences.tokens * task / tasks) - offsets;
  };
  if (tasks == 0) return;
  run_tasks(tasks, [&](std::int64_t task) {
    for (std::int64_t b = first_of(task), end = first_of(task + 1); b < end; ++b) {
      body(b, Range{offsets[b], offsets[b + 1]});
    }
  });
}

}  // namespace weft::detail::cpu
