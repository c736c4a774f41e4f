// Repeats a trace for every step of a batch.
#pragma once

#include "ops/src/scan/runs.hpp"
#include "ops/src/scan/trace.hpp"

namespace weft::detail::loops {

// The memory of a trace's per-row buffers. One that is kept has a row for every token, at its step's place.
// Any other has a row for each slot of each run, which all steps use in turn.
class Frame {
 public:
  // The frame of a trace that continues another shares that one's memory.
  Frame(const Trace& trace, const Runs& runs, const Frame* earlier = nullptr);

  struct Rows {
    std::byte* first = nullptr;
    std::int64_t bytes_per_place = 0;

    std::byte* at(std::int64_t place) const { return first + place * bytes_per_place; }
  };
  Rows rows_of(BufferId buffer, std::size_t run) const { return rows_[run][buffer]; }

 private:
  std::vector<std::vector<Rows>> rows_;
  std::vector<Tensor> memory_;
};

// Where a contiguous tensor's rows go into a step, or come out of it, or both.
struct Port {
  Tensor rows{};
  BufferId in = no_buffer;
  BufferId out = no_buffer;
};

enum class Time : bool { forward, backward };

struct Replay {
  const Trace& trace;
  const Frame& frame;
  const Runs& runs;
  const Tensor& numbers;  // a `LayoutTable::loop`
  Time time;
  std::vector<Port> tokens{};
  // What a step gives goes into the next. A row is read before its sequence's first step, and written after
  // its last.
  std::vector<Port> states{};
  std::vector<RandomState> streams{};  // of each draw of each time step

  // Gives each run a thread.
  void run_loops() const;
};

// When every run has ended.
void replay_sums(Trace& trace, const Frame& frame, std::int64_t tokens);

}  // namespace weft::detail::loops
