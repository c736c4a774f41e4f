// Recurrences of your own. B sequences hold N tokens.
#pragma once

#include <weft/packed_sequence.hpp>

#include <functional>
#include <vector>

namespace weft {

/// What one step gives. Every tensor has a row for each row of the step's tokens.
struct ScanStep {
  Tensor output{};              ///< the result for each of the step's tokens
  std::vector<Tensor> state{};  ///< in the shapes and dtypes of the state that the step was given
};

/// Gets a token and a state for each sequence that is still running, the longest sequence first.
using ScanFunction = std::function<ScanStep(const Tensor& tokens, const std::vector<Tensor>& state)>;

/// A step over several packed inputs: `tokens` has the rows of each.
using MultiScanFunction =
    std::function<ScanStep(const std::vector<Tensor>& tokens, const std::vector<Tensor>& state)>;

struct ScanOptions {
  /// Runs each sequence from its last token to its first. The outputs stay at their tokens' places.
  bool reverse = false;
  /// Traces the step, and repeats the trace on all threads. That is much faster, and has the same result. A
  /// step that cannot be traced runs as without it. Refused are a step that is seen to change from call to
  /// call, and second derivatives through a trace.
  bool parallel = false;
};

/// What `scan` gives.
struct ScanResult {
  PackedSequence output;      ///< the steps' outputs, with the lengths of the input
  std::vector<Tensor> state;  ///< each [B, ...]: after each sequence's last step
};

/// Runs `step` over every sequence, from initial states that are each [B, ...]. Gradients reach the input,
/// the initial states and every tensor that the step captures.
ScanResult scan(const ScanFunction& step, const PackedSequence& input,
                const std::vector<Tensor>& initial_state, const ScanOptions& options = {});

namespace detail {
ScanResult scan_several(const MultiScanFunction& step, const std::vector<PackedSequence>& inputs,
                        const std::vector<Tensor>& initial_state, const ScanOptions& options);
}  // namespace detail

/// Runs `step`, a `MultiScanFunction`, over several inputs of the same lengths.
template <class Step>  // so that a generic lambda for one input is never tried on several
ScanResult scan(const Step& step, const std::vector<PackedSequence>& inputs,
                const std::vector<Tensor>& initial_state, const ScanOptions& options = {}) {
  return detail::scan_several(step, inputs, initial_state, options);
}

struct LinearScanOptions {
  bool reverse = false;  ///< h[t] = a[t] * h[t + 1] + b[t]
  StrictInt dim = 0;     ///< the time axis of dense input
};

/// h[t] = a[t] * h[t - 1] + b[t], in b's shape. `a` broadcasts to it, and `initial`, which defaults to zeros,
/// to that shape without the time axis.
Tensor linear_scan(const Tensor& a, const Tensor& b, const Tensor& initial = {},
                   const LinearScanOptions& options = {});

/// h[t] = a[t] * h[t - 1] + b[t] along each sequence. `a` is a packed batch or a tensor that broadcasts to
/// `b.data()`, and `initial` broadcasts to [B, ...].
PackedSequence linear_scan(SequenceOperand a, const PackedSequence& b, const Tensor& initial = {},
                           const LinearScanOptions& options = {});

}  // namespace weft
