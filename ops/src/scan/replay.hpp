// Repeats a trace for every step of a batch.
#pragma once

#include "ops/src/scan/frame.hpp"

namespace weft::detail::loops {

// Where a contiguous tensor's rows go into a step, or come out of it, or both.
struct Port {
  Tensor rows{};
  BufferId in = no_buffer;
  BufferId out = no_buffer;
};

// What the two passes of a traced scan share.
struct LoopPlan {
  SequenceLayout layout;
  Tensor numbers;                       // a `LayoutTable::loop`
  std::vector<SubBatches> sub_batches;  // of each thread
  std::vector<RandomState> streams;     // of each draw of each time step
};

enum class Time : bool { forward, backward };

struct Replay {
  Time time;
  Trace& trace;
  const Recomputation& recomputation;
  const LoopPlan& plan;
  const KeptRows& kept;
  std::vector<Port> tokens{};
  // What a step gives goes into the next. A row is read before its sequence's first step, and written after
  // its last.
  std::vector<Port> states{};

  // The loops, and then the calls that follow them.
  void run() const;
};

}  // namespace weft::detail::loops
