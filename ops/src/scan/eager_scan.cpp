// Calls the step for real at every time step, and records its ops like any others. The speed comes from
// beneath them: the products lay a weight out once and postpone its gradient, and each thread runs a loop of
// its own.
#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/scan/scans.hpp"
#include "ops/src/scan/step_rows.hpp"
#include "ops/src/tensor/loop_products.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <algorithm>
#include <mutex>

namespace weft::detail::loops {
namespace {

// A node of its own, so that loops on different threads never add to one row of a tensor that is given twice.
Tensor readable(const Tensor& x) { return record(compact(x).detach(), {x}, pass_through); }

// What all the loops of one call read and write.
struct Batch {
  const ScanFunction& step;
  const SequenceLayout& layout;
  Tensor numbers;  // a `LayoutTable::loop`
  Tensor input;
  Tensors initial_state{};
  Tensors final_state{};
  Tensor output{};  // made by the loop that first learns its shape
  std::mutex output_mutex{};
};

class Loop {
 public:
  Loop(Batch& batch, const Run& run) : batch_(batch), run_(run), rows_(run.slots) {}

  void run() {
    const WeightCache::Scope weights;
    // Threads would fight over the count of one storage's users.
    numbers_ = rows_ < batch_.layout.size() ? unrecorded_copy(batch_.numbers, DType::int64) : batch_.numbers;
    for (const Tensor& initial : batch_.initial_state)
      state_.push_back(read_rows(initial, {numbers_, run_.first_slot, rows_}));
    for (const Tensor& final : batch_.final_state) final_state.emplace_back(final);

    for (const Run::Step& step : run_.steps) {
      if (step.rows < rows_) keep_only(step.rows);
      advance({numbers_, step.first_number, rows_});
    }
    keep_only(0);
    if (batch_.layout.tokens() == 0) advance({numbers_, 0, 0});  // for the output's shape
  }

  RowWriter output;
  std::vector<RowWriter> final_state;

 private:
  // The other rows' sequences have ended.
  void keep_only(std::int64_t rows) {
    const RowList ended{numbers_, run_.first_slot + rows, rows_ - rows};
    for (std::size_t i = 0; i < state_.size(); ++i) {
      final_state[i].write(ended, narrow(state_[i], 0, rows, ended.count));
      state_[i] = narrow(state_[i], 0, 0, rows);
    }
    rows_ = rows;
  }

  void advance(const RowList& tokens) {
    ScanStep result = call_step(read_rows(batch_.input, tokens));
    check_state(result.state);
    check_output(result.output);
    output.write(tokens, result.output);
    state_ = std::move(result.state);
  }

  // The step is the user's code, so its errors name its own ops.
  ScanStep call_step(const Tensor& tokens) const {
    struct Outside {
      const Op* op = std::exchange(this_thread.op, nullptr);
      ~Outside() { this_thread.op = op; }
    } const outside;
    return batch_.step(tokens, state_);
  }

  static void check_same_kind(const Tensor& given, const Tensor& like, const Shape& shape, const char* what) {
    check(given.shape() == shape && given.dtype() == like.dtype() && given.device() == like.device(),
          "expected the step to give {} of shape {}, {} on {}, but got {}, {} on {}", what, shape,
          like.dtype(), like.device(), given.shape(), given.dtype(), given.device());
  }

  void check_state(const Tensors& next) const {
    check(next.size() == state_.size(), "expected the step to give {} states, but got {}", state_.size(),
          next.size());
    for (std::size_t i = 0; i < next.size(); ++i) {
      check(next[i].defined(), "expected the step to give state {}, but got an undefined tensor", i);
      check_same_kind(next[i], state_[i], state_[i].shape(), "a state");
    }
  }

  void check_output(const Tensor& given) {
    check(given.defined(), "expected the step to give an output, but got an undefined tensor");
    check(given.dim() > 0 && given.size(0) == rows_,
          "expected the step to give an output with {} rows, one for each token, but got shape {}", rows_,
          given.shape());
    if (!output.batch().defined()) {
      const std::lock_guard lock(batch_.output_mutex);
      if (!batch_.output.defined()) {
        batch_.output =
            allocate(with_size(given.shape(), 0, batch_.layout.tokens()), given.dtype(), numbers_.device());
      }
      output = RowWriter(batch_.output);
    }
    check_same_kind(given, output.batch(), with_size(output.batch().shape(), 0, rows_), "every output");
  }

  Batch& batch_;
  const Run& run_;
  std::int64_t rows_;  // still running
  Tensor numbers_;
  Tensors state_;
};

ScanResult gathered(const Batch& batch, const std::vector<Loop>& loops) {
  std::vector<const RowWriter*> writers(loops.size());
  Tensors state;
  for (std::size_t i = 0; i < batch.final_state.size(); ++i) {
    std::ranges::transform(loops, writers.begin(), [i](const Loop& loop) { return &loop.final_state[i]; });
    state.push_back(RowWriter::finish(batch.final_state[i], writers));
  }
  std::ranges::transform(loops, writers.begin(), [](const Loop& loop) { return &loop.output; });
  return {PackedSequence(RowWriter::finish(batch.output, writers), batch.layout), std::move(state)};
}

}  // namespace

ScanResult eager_scan(const ScanFunction& step, const ScanInputs& inputs, const Runs& runs) {
  Batch batch{step, inputs.tokens.layout(), inputs.numbers, readable(inputs.tokens.data())};
  for (const Tensor& state : inputs.state) {
    batch.initial_state.push_back(readable(state));
    batch.final_state.push_back(allocate_like(state));
  }
  std::vector<Loop> loops;
  loops.reserve(runs.size());
  for (const Run& run : runs) loops.emplace_back(batch, run);

  for (Loop& loop : loops) loop.run();
  return gathered(batch, loops);
}

}  // namespace weft::detail::loops
