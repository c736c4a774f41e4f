// The loop that defines `scan`. It calls the step at every time step, and records its ops like any others.
#pragma once

#include <weft/scan.hpp>

#include "engine/src/graph/node.hpp"

namespace weft::detail::loops {

using Tensors = std::vector<Tensor>;

struct ScanInputs {
  SequenceLayout layout;
  Tensors tokens;  // the data of each packed input
  Tensors state;
  Tensor numbers;  // a `LayoutTable::loop`
};

// The step is the user's code, so while this lives, errors name its ops and not `scan`.
struct OutsideOps : ScopedValue<const Op*> {
  OutsideOps() : ScopedValue(this_thread.op, nullptr) {}
};

// Refuses a result without a row for each token, or whose states are not like those that the step was given.
void check_step(const ScanStep& result, const Tensors& state, std::int64_t rows);

// Distinct rows, named by a range of an int64 vector.
struct RowList {
  Tensor numbers;
  std::int64_t first;
  std::int64_t count;
};

// Fills a contiguous tensor, a few rows at a time. Each piece costs its own size, forward and backward.
class RowWriter {
 public:
  explicit RowWriter(Tensor batch = {}) : batch_(std::move(batch)) {}

  const Tensor& batch() const { return batch_; }
  void write(const RowList& rows, const Tensor& piece);

  // The batch, with gradients that lead to every piece.
  Tensor finish() const;

 private:
  Tensor batch_;
  Tensor written_;  // the batch again, at the end of a chain with a node for each piece
};

class PlainLoop {
 public:
  PlainLoop(const MultiScanFunction& step, const ScanInputs& inputs);

  // What the next call of the step is given.
  const Tensors& tokens() const { return tokens_; }
  const Tensors& state() const { return state_; }

  void call_step();
  const ScanStep& last_result() const { return result_.value(); }

  // Goes on from wherever the loop stands.
  ScanResult finish();

 private:
  void read_tokens();
  void write_result();
  void keep_only(std::int64_t rows);

  const MultiScanFunction& step_;
  const SequenceLayout& layout_;
  const std::uint64_t number_ = new_step_number();
  RowList running_;  // the tokens of the sequences that are still running
  Tensors inputs_;
  Tensors tokens_;
  Tensors state_;
  std::optional<ScanStep> result_;  // of a call, until it is written
  RowWriter output_;
  std::vector<RowWriter> final_state_;
};

}  // namespace weft::detail::loops
