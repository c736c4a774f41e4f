#include "ops/src/scan/plain_loop.hpp"

#include <weft/views.hpp>

#include "engine/src/graph/primitives.hpp"
#include "ops/src/tensor/indexing.hpp"
#include "ops/src/tensor/shapes.hpp"

namespace weft::detail::loops {
namespace {

Tensor numbers_of(const RowList& rows) { return alias(rows.numbers, {rows.count}, {1}, rows.first); }

Tensor readable(const Tensor& x) { return record(compact(x).detach(), {x}, pass_through); }

// A copy of some rows of a contiguous tensor, at the cost of their size, forward and backward.
Tensor read_rows(const Tensor& batch, const RowList& rows) {
  Tensor piece = allocate_like(batch, with_size(batch.shape(), 0, rows.count));
  take_slices(piece, batch, 0, numbers_of(rows));
  return record(std::move(piece), {batch}, [rows](Backward& back) {
    give_part(
        back,
        [&](const Tensor& total, const Tensor& part) { put_slices(total, 0, numbers_of(rows), part, true); },
        [rows](const Tensor& whole) { return read_rows(whole, rows); });
  });
}

void check_same_kind(const Tensor& given, const Tensor& like, const Shape& shape, const char* what) {
  check(given.shape() == shape && given.dtype() == like.dtype() && given.device() == like.device(),
        "expected the step to give {} of shape {}, {} on {}, but got {}, {} on {}", what, shape, like.dtype(),
        like.device(), given.shape(), given.dtype(), given.device());
}

// The usual cause of an error that comes only once the first sequence has ended.
class FewerRows final : public ErrorNote {
 public:
  FewerRows(std::int64_t rows, std::int64_t sequences) : rows_(rows), sequences_(sequences) {}

  std::string text() const override {
    return fmt::format(
        "; this step of scan has rows for {} of the {} sequences, so if it captures a tensor with a row for "
        "each sequence, pass that as a state",
        rows_, sequences_);
  }

 private:
  std::int64_t rows_;
  std::int64_t sequences_;
};

}  // namespace

void check_step(const ScanStep& result, const Tensors& state, std::int64_t rows) {
  check(result.state.size() == state.size(), "expected the step to give {} states, but got {}", state.size(),
        result.state.size());
  for (std::size_t i = 0; i < state.size(); ++i) {
    check(result.state[i].defined(), "expected the step to give state {}, but got an undefined tensor", i);
    check_same_kind(result.state[i], state[i], state[i].shape(), "a state");
  }
  check(result.output.defined(), "expected the step to give an output, but got an undefined tensor");
  check(result.output.dim() > 0 && result.output.size(0) == rows,
        "expected the step to give an output with {} rows, one for each token, but got shape {}", rows,
        result.output.shape());
}

void RowWriter::write(const RowList& rows, const Tensor& piece) {
  put_slices(batch_, 0, numbers_of(rows), piece, false);
  if (!is_tracked({piece})) return;
  // The whole gradient goes down the chain, so a piece's share is read only when its step's turn has come.
  written_ = record(batch_.detach(), {written_, piece}, [rows](Backward& back) {
    back.give(0, back.grad());
    if (back.needs(1)) back.give(1, read_rows(back.grad(), rows));
  });
}

Tensor RowWriter::finish() const {
  return record(batch_.detach(), {written_}, [](Backward& back) { back.give(0, contiguous(back.grad())); });
}

PlainLoop::PlainLoop(const MultiScanFunction& step, const ScanInputs& inputs)
    : step_(step), layout_(inputs.layout), running_{inputs.numbers, layout_.size(), layout_.size()} {
  for (const Tensor& tokens : inputs.tokens) inputs_.push_back(readable(tokens));
  for (const Tensor& initial : inputs.state) {
    state_.push_back(read_rows(readable(initial), {inputs.numbers, 0, layout_.size()}));
    final_state_.emplace_back(allocate_like(initial));
  }
  keep_only(layout_.tokens() > 0 ? layout_.batch_sizes()[0] : 0);
  read_tokens();
}

void PlainLoop::call_step() {
  std::optional<FewerRows> note;
  if (running_.count < layout_.size()) note.emplace(running_.count, layout_.size());
  {
    const OutsideOps outside;
    const ScopedValue in_step(current_step, number_);
    result_ = step_(tokens_, state_);
  }
  check_step(*result_, state_, running_.count);
}

// Without tokens the step is still called once, for the output's shape.
ScanResult PlainLoop::finish() {
  for (std::int64_t next = 1;; ++next) {
    if (!result_) call_step();
    write_result();
    if (next >= layout_.max_length()) break;
    keep_only(layout_.batch_sizes()[next]);
    read_tokens();
  }
  keep_only(0);
  ScanResult result{PackedSequence(output_.finish(), layout_), {}};
  for (const RowWriter& state : final_state_) result.state.push_back(state.finish());
  return result;
}

void PlainLoop::read_tokens() {
  tokens_.clear();
  for (const Tensor& input : inputs_) tokens_.push_back(read_rows(input, running_));
}

void PlainLoop::write_result() {
  const Tensor& given = last_result().output;
  if (!output_.batch().defined()) {
    output_ = RowWriter(
        allocate(with_size(given.shape(), 0, layout_.tokens()), given.dtype(), running_.numbers.device()));
  }
  check_same_kind(given, output_.batch(), with_size(output_.batch().shape(), 0, running_.count),
                  "every output");
  output_.write(running_, given);
  state_ = last_result().state;
  result_.reset();
  running_.first += running_.count;
}

// The other rows' sequences have ended.
void PlainLoop::keep_only(std::int64_t rows) {
  if (rows == running_.count) return;
  const RowList ended{running_.numbers, rows, running_.count - rows};
  for (std::size_t i = 0; i < state_.size(); ++i) {
    final_state_[i].write(ended, narrow(state_[i], 0, rows, ended.count));
    state_[i] = narrow(state_[i], 0, 0, rows);
  }
  running_.count = rows;
}

}  // namespace weft::detail::loops
