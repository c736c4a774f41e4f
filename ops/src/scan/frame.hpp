// Where the buffers of a trace lie while it is repeated.
#pragma once

#include "ops/src/scan/large_states.hpp"
#include "ops/src/scan/sub_batches.hpp"

namespace weft::detail::loops {

// The memory that all threads share: of the buffers whose home is a token or a sequence, and of the states
// at the start of each segment.
class KeptRows {
 public:
  KeptRows(const Trace& step, const SequenceLayout& layout, const std::vector<Carry>& recomputed_states);
  // A derivative shares the memory of its step.
  KeptRows(const Trace& derivative, const SequenceLayout& layout, KeptRows of_step);

  std::byte* first_row(BufferId id) const { return first_rows_[id]; }

  // The number of a recomputed state's row, at a step that starts a segment.
  std::int64_t checkpoint_row(std::int64_t time, std::int64_t slot) const {
    return checkpoint_starts_[time / segment_steps] + slot;
  }

 private:
  void provide(const Trace& trace, const SequenceLayout& layout, const std::vector<Carry>& recomputed_states);

  std::vector<std::byte*> first_rows_;
  std::vector<std::int64_t> checkpoint_starts_{0};
  std::vector<Tensor> memory_;
};

// A ring buffer with room for `depth` time steps. The address of its follower, if it has one, is the ring's
// address of the step before. So a step's output state is the next step's input without a copy.
struct Ring {
  BufferId buffer;
  std::int64_t depth;
  BufferId follower = no_buffer;
};

// One thread's memory, and the address of every buffer at one time step.
class Frame {
 public:
  Frame(const Trace& trace, const KeptRows& kept, const std::vector<Ring>& rings, std::int64_t slots);

  void move_to(const SubBatch& part, std::int64_t time);
  std::byte* at(BufferId id) const { return addresses_[id]; }

 private:
  struct KeptBuffer {
    BufferId id;
    std::byte* first;
    std::int64_t row_bytes;
    Home home;
  };
  struct RingBuffer {
    Ring ring;
    std::byte* first;
    std::int64_t turn_bytes;
  };

  std::vector<std::byte*> addresses_;
  std::vector<KeptBuffer> kept_;
  std::vector<RingBuffer> rings_;
  Tensor memory_;
};

}  // namespace weft::detail::loops
