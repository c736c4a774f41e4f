#include "ops/src/scan/replay.hpp"

#include <weft/cpu.hpp>

#include <cstring>

namespace weft::detail::loops {
namespace {

void resize(const KernelCall& call, View* views, std::int64_t rows) {
  for (const KernelCall::Binding& binding : call.bindings) {
    if (binding.size_per_row == 0) continue;
    views[binding.view].shape[binding.dim] = rows * binding.size_per_row;
    views[binding.view].numel = rows * binding.numel_per_row;
  }
}

template <class AddressOf>
void point(const KernelCall& call, View* views, const AddressOf& address_of) {
  for (const KernelCall::Binding& binding : call.bindings) {
    if (binding.buffer != no_buffer) views[binding.view].data = address_of(binding.buffer) + binding.offset;
  }
}

// Some calls, with a copy of their views that one thread points at its own rows.
struct Program {
  explicit Program(std::span<const KernelCall> all) : calls(all) {
    std::size_t count = 0;
    for (const KernelCall& call : calls) count += call.views.size();
    views.reserve(count);
    for (const KernelCall& call : calls) views.insert(views.end(), call.views.begin(), call.views.end());
  }

  std::span<const KernelCall> calls;
  pool::Vector<View> views;
  std::int64_t rows = 0;
};

std::vector<Ring> rings_for(const Replay& replay) {
  std::vector<Ring> rings;
  if (replay.time == Time::backward) {
    for (const Carry state : replay.recomputation.states) {
      rings.push_back({state.out, segment_steps + 1, state.in});
    }
    for (const BufferId id : replay.recomputation.read) rings.push_back({id, segment_steps});
  }
  auto is_passing = [&](BufferId id) {
    return id != no_buffer && replay.trace.buffers[id].home == Home::step;
  };
  for (const Port& state : replay.states) {
    const bool is_taken = std::ranges::count(rings, state.out, &Ring::buffer) > 0;
    if (is_passing(state.in) && is_passing(state.out) && state.in != state.out && !is_taken) {
      rings.push_back({state.out, 2, state.in});
    }
  }
  return rings;
}

// The time loops of one thread.
class ThreadLoops {
 public:
  ThreadLoops(const Replay& replay, Frame& frame)
      : replay_(replay),
        frame_(frame),
        numbers_(view_of(replay.plan.numbers).as<std::int64_t>()),
        draws_(std::ssize(replay.plan.streams) / replay.plan.layout.max_length()),
        step_(replay.trace.in_loop),
        recomputation_(replay.time == Time::backward ? replay.recomputation.calls
                                                     : std::span<const KernelCall>()),
        last_states_(replay.states.size()) {}

  void run(const SubBatch& part) {
    const std::int64_t steps = std::ssize(part.steps);
    const bool is_forward = replay_.time == Time::forward;
    std::int64_t rows_before = 0;
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t time = is_forward ? i : steps - 1 - i;
      const auto [rows, first_number, tokens_before] = part.steps[time];
      if (!recomputation_.calls.empty() && (i == 0 || (time + 1) % segment_steps == 0)) {
        recompute_up_to(part, time);
      }
      frame_.move_to(part, time);
      carry_states(part, rows_before, rows);
      if (is_forward && time % segment_steps == 0) copy_checkpoints(part, time);

      for (const Port& tokens : replay_.tokens) read(tokens, numbers_ + first_number, 0, rows);
      call(step_, part, time);
      for (const Port& tokens : replay_.tokens) {
        if (tokens.out != no_buffer) write(tokens, frame_.at(tokens.out), numbers_ + first_number, 0, rows);
      }
      for (std::size_t k = 0; k < last_states_.size(); ++k) {
        last_states_[k] = frame_.at(replay_.states[k].out);
      }
      rows_before = rows;
    }
    carry_states(part, rows_before, 0);
  }

 private:
  std::int64_t row_bytes(BufferId id) const { return replay_.trace.buffers[id].row_bytes; }

  void call(Program& program, const SubBatch& part, std::int64_t time) const {
    const std::int64_t rows = part.steps[time].rows;
    const bool is_resized = std::exchange(program.rows, rows) != rows;
    View* next = program.views.data();
    for (const KernelCall& call : program.calls) {
      View* views = std::exchange(next, next + call.views.size());
      if (is_resized) resize(call, views, rows);
      point(call, views, [&](BufferId id) { return frame_.at(id); });
      if (!call.draw) {
        call.kernel(views);
        continue;
      }
      // These rows' part of what the plain loop would draw for all.
      Draw draw = *call.draw;
      draw.stream = replay_.plan.streams[time * draws_ + draw.stream.stream];
      draw.first = part.first_slot * call.bindings[0].numel_per_row;
      cpu_device().backend().random(draw, views[0]);
    }
  }

  // These move the step's rows from `first` up to `end`. `numbers` says which row of the tensor each is.
  void read(const Port& port, const std::int64_t* numbers, std::int64_t first, std::int64_t end) const {
    if (port.in == no_buffer) return;
    const std::int64_t bytes = row_bytes(port.in);
    const std::byte* outside = view_of(port.rows).as<std::byte>();
    for (std::int64_t row = first; row < end; ++row) {
      std::memcpy(frame_.at(port.in) + row * bytes, outside + numbers[row] * bytes, bytes);
    }
  }

  void write(const Port& port, const std::byte* inside, const std::int64_t* numbers, std::int64_t first,
             std::int64_t end) const {
    const std::int64_t bytes = row_bytes(port.out);
    std::byte* outside = view_of(port.rows).as<std::byte>();
    for (std::int64_t row = first; row < end; ++row) {
      std::memcpy(outside + numbers[row] * bytes, inside + row * bytes, bytes);
    }
  }

  // Rows that have ended go out, rows that go on are carried, and rows that begin come in.
  void carry_states(const SubBatch& part, std::int64_t rows_before, std::int64_t rows) const {
    const std::int64_t* sequences = numbers_ + part.first_slot;
    const std::int64_t carried = std::min(rows_before, rows);
    for (std::size_t k = 0; k < last_states_.size(); ++k) {
      const Port& state = replay_.states[k];
      write(state, last_states_[k], sequences, rows, rows_before);
      if (carried > 0 && state.in != no_buffer && last_states_[k] != frame_.at(state.in)) {
        std::memcpy(frame_.at(state.in), last_states_[k], carried * row_bytes(state.in));
      }
      read(state, sequences, rows_before, rows);
    }
  }

  // Saves the states that the backward pass will start a segment from, or restores them.
  void copy_checkpoints(const SubBatch& part, std::int64_t time) const {
    for (const Carry state : replay_.recomputation.states) {
      const std::int64_t bytes = row_bytes(state.in);
      std::byte* from = frame_.at(state.in);
      std::byte* to =
          replay_.kept.first_row(state.in) + replay_.kept.checkpoint_row(time, part.first_slot) * bytes;
      if (replay_.time == Time::backward) std::swap(from, to);
      std::memcpy(to, from, part.steps[time].rows * bytes);
    }
  }

  void recompute_up_to(const SubBatch& part, std::int64_t last) {
    for (std::int64_t time = last - last % segment_steps; time <= last; ++time) {
      frame_.move_to(part, time);
      if (time % segment_steps == 0) copy_checkpoints(part, time);
      call(recomputation_, part, time);
    }
  }

  const Replay& replay_;
  Frame& frame_;
  const std::int64_t* numbers_;
  std::int64_t draws_;  // in each step
  Program step_;
  Program recomputation_;
  std::vector<const std::byte*> last_states_;  // where the last step left each state
};

}  // namespace

void Replay::run() const {
  const std::vector<Ring> rings = rings_for(*this);
  std::vector<std::optional<Frame>> frames(plan.sub_batches.size());
  cpu_device().backend().run_side_by_side(std::ssize(frames), [&](std::int64_t thread) {
    const SubBatches& sub_batches = plan.sub_batches[thread];
    ThreadLoops loops(*this, frames[thread].emplace(trace, kept, rings, sub_batches.front().slots));
    for (const SubBatch& part : sub_batches) loops.run(part);
  });

  for (KernelCall& call : trace.after_loop) {
    resize(call, call.views.data(), plan.layout.tokens());
    if (call.name != Trace::adds_each_thread) {
      point(call, call.views.data(), [&](BufferId id) { return kept.first_row(id); });
      call.kernel(call.views.data());
      continue;
    }
    for (const std::optional<Frame>& frame : frames) {
      point(call, call.views.data(), [&](BufferId id) { return frame->at(id); });
      call.kernel(call.views.data());
    }
  }
}

}  // namespace weft::detail::loops
