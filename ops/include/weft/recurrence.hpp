// The fused recurrences under `nn::RNN`, `nn::LSTM`, `nn::GRU` and their cells, for weights of your own.
// T steps, B sequences, L layers, D directions and H hidden units. The state h is P wide, which is H unless
// an LSTM projects it.
#pragma once

#include <weft/packed_sequence.hpp>
#include <weft/recurrent_weights.hpp>

#include <vector>

namespace weft {

/// The kind of cell.
enum class RecurrentMode : std::uint8_t { rnn_tanh, rnn_relu, lstm, gru };

/// The state of every layer and direction, in the caller's order of sequences. Undefined means zeros.
struct RecurrentState {
  Tensor h{};                  ///< [L * D, B, P], or [L * D, P] for unbatched input
  Tensor c{};                  ///< the same but H wide, for an LSTM alone
  bool bidirectional = false;  ///< whether D is 2, which `top` must know
  bool is_cell = false;        ///< whether it is one cell's, whose h and c have no dim of layers

  /// The last layer's h, its directions side by side: [B, D * P].
  Tensor top() const;

  /// The same values outside the graph, to carry on from in truncated backpropagation.
  RecurrentState detach() const;
};

/// What a recurrent layer gives. `Sequences` is `Tensor` or `PackedSequence`, like its input.
template <class Sequences>
struct RecurrentResult {
  Sequences output;      ///< the last layer's h at each token, D * P wide
  RecurrentState state;  ///< after each sequence's own last token
};

struct RecurrenceOptions {
  double dropout = 0;          ///< the probability of dropout between layers; pass 0 when not training
  bool bidirectional = false;  ///< each layer also runs from the last token to the first, so D is 2
  bool batch_first = false;    ///< dense input and output are [B, T, ...], not [T, B, ...]
  /// Booleans in the shape of the input without its last dim, so [N] for packed input. A token where it is
  /// true starts from a state of zeros. Nothing passes between it and the tokens before it: no gradient, and
  /// no state of the reverse direction.
  Tensor reset{};
};

/// Runs L layers over x, which is [T, B, input], [B, T, input] when `batch_first`, or unbatched [T, input].
/// There are L * D sets of weights: layer by layer, forward before reverse. Packed data is [tokens, input].
RecurrentResult<Tensor> recurrence(RecurrentMode mode, const Tensor& x,
                                   const std::vector<RecurrentWeights>& weights,
                                   const RecurrentState& initial = {}, const RecurrenceOptions& options = {});
RecurrentResult<PackedSequence> recurrence(RecurrentMode mode, const PackedSequence& x,
                                           const std::vector<RecurrentWeights>& weights,
                                           const RecurrentState& initial = {},
                                           const RecurrenceOptions& options = {});

/// One step of one cell, on x [B, input] or [input]. Here h is [B, P] or [P], and c [B, H] or [H].
RecurrentState recurrence_step(RecurrentMode mode, const Tensor& x, const RecurrentWeights& weights,
                               const RecurrentState& state = {});

}  // namespace weft
