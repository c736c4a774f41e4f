#include "ops/src/scan/replay.hpp"

#include <weft/cpu.hpp>

#include <cstring>

namespace weft::detail::loops {
namespace {

// An odd number of cache lines, so that buffers of like sizes do not fall into the same cache sets.
std::int64_t room_for(std::int64_t bytes) {
  constexpr std::int64_t line = 64;
  return ((bytes + line - 1) / line | 1) * line;
}

void point_at(KernelCall& call, const Frame& frame, std::size_t run, const Run::Step& step) {
  for (const KernelCall::Binding& binding : call.bindings) {
    View& view = call.views[binding.view];
    view.shape[binding.dim] = step.rows * binding.size_per_row;
    view.numel = step.rows * binding.numel_per_row;
    if (binding.buffer != no_buffer)
      view.data = frame.rows_of(binding.buffer, run).at(step.place) + binding.offset;
  }
}

// Moves rows between the tensors outside the loop and the buffers inside it.
class RowMover {
 public:
  RowMover(const Trace& trace, const Frame& frame, std::size_t run)
      : trace_(trace), frame_(frame), run_(run) {}

  // These move the step's rows from `first` on. `numbers` says which row of the tensor each is.
  void read(const Port& port, const std::int64_t* numbers, const Run::Step& step, std::int64_t first) const {
    if (port.in == no_buffer) return;
    const std::int64_t bytes = trace_.buffers[port.in].row_bytes;
    std::byte* inside = frame_.rows_of(port.in, run_).at(step.place);
    const std::byte* outside = view_of(port.rows).as<std::byte>();
    for (std::int64_t row = first; row < step.rows; ++row) {
      std::memcpy(inside + row * bytes, outside + numbers[row] * bytes, bytes);
    }
  }

  void write(const Port& port, const std::int64_t* numbers, const Run::Step& step, std::int64_t first) const {
    if (port.out == no_buffer) return;
    const std::int64_t bytes = trace_.buffers[port.out].row_bytes;
    const std::byte* inside = frame_.rows_of(port.out, run_).at(step.place);
    std::byte* outside = view_of(port.rows).as<std::byte>();
    for (std::int64_t row = first; row < step.rows; ++row) {
      std::memcpy(outside + numbers[row] * bytes, inside + row * bytes, bytes);
    }
  }

  void carry(const Port& port, const Run::Step& from, const Run::Step& to) const {
    if (port.in == no_buffer || port.out == no_buffer) return;
    const std::byte* given = frame_.rows_of(port.out, run_).at(from.place);
    std::byte* taken = frame_.rows_of(port.in, run_).at(to.place);
    const std::int64_t bytes = std::min(from.rows, to.rows) * trace_.buffers[port.in].row_bytes;
    if (given != taken) std::memcpy(taken, given, bytes);
  }

 private:
  const Trace& trace_;
  const Frame& frame_;
  std::size_t run_;
};

void replay_run(const Replay& replay, std::size_t run) {
  const std::int64_t* table = view_of(replay.numbers).as<std::int64_t>();
  const std::int64_t first_slot = replay.runs[run].first_slot;
  const std::int64_t* sequences = table + first_slot;
  const std::vector<Run::Step>& steps = replay.runs[run].steps;
  const RowMover mover(replay.trace, replay.frame, run);
  std::vector<KernelCall> calls = replay.trace.in_loop;  // each thread points them at its own rows
  const RandomState* stream = replay.streams.data();

  Run::Step before{};
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Run::Step& step = steps[replay.time == Time::forward ? i : steps.size() - 1 - i];
    for (const Port& state : replay.states) {
      mover.write(state, sequences, before, step.rows);
      mover.carry(state, before, step);
      mover.read(state, sequences, step, before.rows);
    }
    for (const Port& tokens : replay.tokens) mover.read(tokens, table + step.first_number, step, 0);
    for (KernelCall& call : calls) {
      point_at(call, replay.frame, run, step);
      if (call.draw) {
        call.draw->stream = *stream++;
        call.draw->first = first_slot * call.bindings[0].numel_per_row;
        cpu_device().backend().random(*call.draw, call.views[0]);
      } else {
        call.kernel(call.views.data());
      }
    }
    for (const Port& tokens : replay.tokens) mover.write(tokens, table + step.first_number, step, 0);
    before = step;
  }
  for (const Port& state : replay.states) mover.write(state, sequences, before, 0);
}

}  // namespace

Frame::Frame(const Trace& trace, const Runs& runs, const Frame* earlier)
    : rows_(earlier != nullptr ? earlier->rows_ : std::vector<std::vector<Rows>>(runs.size())) {
  for (std::vector<Rows>& own : rows_) own.resize(trace.buffers.size());

  // Gives memory to the buffers that lack it, for the runs from `first` up to `end`.
  auto provide = [&](bool is_kept, std::int64_t rows, std::size_t first, std::size_t end) {
    std::vector<std::pair<BufferId, std::int64_t>> offsets;
    std::int64_t bytes = 0;
    for (BufferId id = 0; id < trace.buffers.size(); ++id) {
      const Buffer& buffer = trace.buffers[id];
      if (buffer.kind != Buffer::Kind::per_row || buffer.is_kept != is_kept || rows_[first][id].first)
        continue;
      offsets.emplace_back(id, bytes);
      bytes += room_for(rows * buffer.row_bytes);
    }
    std::byte* memory =
        view_of(memory_.emplace_back(allocate({bytes}, DType::boolean, cpu_device()))).as<std::byte>();
    for (const auto& [id, offset] : offsets) {
      for (std::size_t run = first; run < end; ++run) {
        rows_[run][id] = {memory + offset, is_kept ? trace.buffers[id].row_bytes : 0};
      }
    }
  };
  const Run::Step& last = runs.back().steps.back();
  provide(true, last.place + last.rows, 0, runs.size());
  for (std::size_t run = 0; run < runs.size(); ++run) provide(false, runs[run].slots, run, run + 1);
}

void Replay::run_loops() const {
  cpu_device().backend().run_side_by_side(std::ssize(runs),
                                          [&](std::int64_t run) { replay_run(*this, run); });
}

void replay_sums(Trace& trace, const Frame& frame, std::int64_t tokens) {
  for (KernelCall& call : trace.after_loop) {
    point_at(call, frame, 0, {.rows = tokens, .first_number = 0, .place = 0});
    call.kernel(call.views.data());
  }
}

}  // namespace weft::detail::loops
