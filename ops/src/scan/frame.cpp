#include "ops/src/scan/frame.hpp"

#include <weft/cpu.hpp>

#include <cstring>

namespace weft::detail::loops {
namespace {

// An odd number of cache lines, so that buffers of like sizes do not fall into the same cache sets.
std::int64_t room_for(std::int64_t bytes) {
  constexpr std::int64_t line = 64;
  return ((bytes + line - 1) / line | 1) * line;
}

// Allocates one block, and sets the address of each buffer whose size is not 0.
Tensor allocate_buffers(const std::vector<std::int64_t>& sizes, std::vector<std::byte*>& addresses) {
  std::int64_t total = 0;
  for (const std::int64_t bytes : sizes) total += bytes > 0 ? room_for(bytes) : 0;
  Tensor memory = allocate({total}, DType::boolean, cpu_device());
  std::byte* next = view_of(memory).as<std::byte>();
  addresses.resize(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 0) addresses[i] = std::exchange(next, next + room_for(sizes[i]));
  }
  return memory;
}

}  // namespace

KeptRows::KeptRows(const Trace& step, const SequenceLayout& layout,
                   const std::vector<Carry>& recomputed_states) {
  for (std::int64_t time = 0; time < layout.max_length() && !recomputed_states.empty();
       time += segment_steps) {
    checkpoint_starts_.push_back(checkpoint_starts_.back() + layout.batch_sizes()[time]);
  }
  provide(step, layout, recomputed_states);
}

KeptRows::KeptRows(const Trace& derivative, const SequenceLayout& layout, KeptRows of_step)
    : KeptRows(std::move(of_step)) {
  provide(derivative, layout, {});
}

void KeptRows::provide(const Trace& trace, const SequenceLayout& layout,
                       const std::vector<Carry>& recomputed_states) {
  std::vector<std::int64_t> sizes(trace.buffers.size());
  for (BufferId id = first_rows_.size(); id < sizes.size(); ++id) {
    const Buffer& buffer = trace.buffers[id];
    if (buffer.home == Home::token) sizes[id] = layout.tokens() * buffer.row_bytes;
    if (buffer.home == Home::sequence) sizes[id] = layout.size() * buffer.row_bytes;
  }
  for (const Carry state : recomputed_states) {
    sizes[state.in] = checkpoint_starts_.back() * trace.buffers[state.in].row_bytes;
  }
  memory_.push_back(allocate_buffers(sizes, first_rows_));
}

Frame::Frame(const Trace& trace, const KeptRows& kept, const std::vector<Ring>& rings, std::int64_t slots) {
  std::vector<std::int64_t> sizes(trace.buffers.size());
  for (BufferId id = 0; id < sizes.size(); ++id) {
    const Buffer& buffer = trace.buffers[id];
    if (buffer.home == Home::thread) {
      sizes[id] = buffer.bytes;
    } else if (buffer.home != Home::step) {
      kept_.push_back({id, kept.first_row(id), buffer.row_bytes, buffer.home});
    } else if (buffer.kind == Buffer::Kind::per_row) {
      sizes[id] = slots * buffer.row_bytes;
    }
  }
  for (const Ring& ring : rings) {
    rings_.push_back({ring, nullptr, room_for(sizes[ring.buffer])});
    sizes[ring.buffer] = ring.depth * rings_.back().turn_bytes;
    if (ring.follower != no_buffer) sizes[ring.follower] = 0;
  }

  memory_ = allocate_buffers(sizes, addresses_);
  for (RingBuffer& own : rings_) own.first = addresses_[own.ring.buffer];
  for (BufferId id = 0; id < sizes.size(); ++id) {
    if (trace.buffers[id].home == Home::thread) std::memset(addresses_[id], 0, sizes[id]);
  }
}

void Frame::move_to(const SubBatch& part, std::int64_t time) {
  for (const auto& [id, first, row_bytes, home] : kept_) {
    addresses_[id] =
        first + (home == Home::token ? part.steps[time].tokens_before : part.first_slot) * row_bytes;
  }
  for (const auto& [ring, first, turn_bytes] : rings_) {
    addresses_[ring.buffer] = first + time % ring.depth * turn_bytes;
    if (ring.follower != no_buffer) {
      addresses_[ring.follower] = first + (time + ring.depth - 1) % ring.depth * turn_bytes;
    }
  }
}

}  // namespace weft::detail::loops
