// A state that is a matrix, as in DeltaNet or Mamba, costs more to move than to compute. So a thread runs
// only as many sequences at a time as fit its cache, and the backward pass recomputes large buffers from
// checkpoints instead of keeping them for every token. Both choices go by sizes alone.
#pragma once

#include "ops/src/scan/trace.hpp"

namespace weft::detail::loops {

struct StepSizes {
  // The recording has its `growing_axes`.
  explicit StepSizes(const Recording& step);

  std::int64_t weight_bytes = 0;  // of the largest weight in a product
  std::int64_t large_row_bytes;   // a buffer with this much for each row is large
};

// How many sequences a thread should run at a time.
std::int64_t rows_that_fit_cache(const Trace& trace, const StepSizes& sizes);

// The backward pass goes through a sequence in segments of this many steps. It computes each one's large
// buffers again, from the states at its start.
inline constexpr std::int64_t segment_steps = 32;

// A state's buffers, as the step takes it and gives it.
struct Carry {
  BufferId in;
  BufferId out;
};

class Recomputation {
 public:
  Recomputation() = default;
  // Decides, for each buffer that the derivative reads, whether it is kept for every token or computed again.
  Recomputation(Trace& trace, const std::vector<Carry>& all_states, const Recording& derivative,
                const StepSizes& sizes);

  // Whether the derivative may read this buffer, which may be one of its own.
  bool provides(BufferId id) const { return id >= is_read_.size() || is_read_[id]; }

  KernelCalls calls;
  std::vector<Carry> states;   // those that are computed again
  std::vector<BufferId> read;  // the other recomputed buffers that the derivative reads

 private:
  void copy_captured(KernelCall& call);

  std::vector<bool> is_read_;
  std::vector<Tensor> copies_;
};

}  // namespace weft::detail::loops
