// The contract of the fused recurrent layer.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

enum class Cell : std::uint8_t { tanh, relu, lstm, gru };

constexpr std::int64_t gate_count(Cell cell) { return cell == Cell::lstm ? 4 : (cell == Cell::gru ? 3 : 1); }

// Where a recurrence finds its tokens. A slot is a sequence's rank by falling length, so the sequences that
// are still running at a step are always the first slots.
struct RecurrentBatch {
  std::int64_t sequences;
  std::int64_t steps;  // of the longest
  std::int64_t tokens;
  // Host arrays, all null when every sequence is `steps` long.
  const std::int64_t* offsets = nullptr;      // [sequences + 1], each sequence's first row
  const std::int64_t* order = nullptr;        // [sequences], the sequence in each slot
  const std::int64_t* batch_sizes = nullptr;  // [steps]
  bool time_major = false;                    // rows of equal-length input go step by step

  constexpr std::int64_t running(std::int64_t step) const {
    return batch_sizes != nullptr ? batch_sizes[step] : sequences;
  }
  constexpr std::int64_t sequence(std::int64_t slot) const { return order != nullptr ? order[slot] : slot; }
  constexpr std::int64_t length(std::int64_t slot) const {
    return offsets != nullptr ? offsets[order[slot] + 1] - offsets[order[slot]] : steps;
  }
  // The token that a slot reads at a step. In reverse, each sequence starts from its own end.
  constexpr std::int64_t row(std::int64_t slot, std::int64_t step, bool reverse) const {
    const std::int64_t position = reverse ? length(slot) - 1 - step : step;
    if (offsets != nullptr) return offsets[order[slot]] + position;
    return time_major ? position * sequences + slot : slot * steps + position;
  }
};

// The time loop of one recurrent layer; the op does the products that stand outside it.
// N tokens, B sequences, D directions, G gates and H hidden units. The state h is P wide, which is H unless
// an LSTM projects it: h = (o * tanh(c)) @ weight_hrᵀ.
struct Recurrence {
  struct Direction {
    const void* weight_hh = nullptr;  // [G * H, P]
    const void* bias_hh = nullptr;    // [G * H] or null; unused by backward
    const void* weight_hr = nullptr;  // [P, H], with a projection
    void* gates = nullptr;            // [N, G * H]: forward turns the input's projection into the gates
    // Left by forward for backward. Where none will follow they are null, and `gates` may be left as it is.
    void* previous = nullptr;     // [N, P], the h that each token met, after any reset
    void* memory = nullptr;       // [N, H]. LSTM: the c that it met; GRU: the hidden part of the new gate
    void* unprojected = nullptr;  // [N, H], o * tanh(c), with a projection
  };

  DType dtype;
  Cell cell;
  RecurrentBatch batch;
  std::int64_t hidden;
  std::int64_t proj_size = 0;  // P, or 0 without a projection
  std::int64_t direction_count;
  std::array<Direction, 2> directions{};
  const void* initial_h = nullptr;  // [D, B, P], or null for zeros; unused by backward
  const void* initial_c = nullptr;  // [D, B, H], likewise
  const bool* reset = nullptr;      // [N] or null: true where a token starts afresh

  constexpr std::int64_t h_width() const { return proj_size > 0 ? proj_size : hidden; }

  // Whether a slot's h and c become zeros before a step, and so their gradients after its backward step.
  // A reset cuts a token from the one before it, which the reverse direction meets a step later.
  constexpr bool clears(std::int64_t slot, std::int64_t step, bool reverse) const {
    if (reset == nullptr || (reverse && step == 0)) return false;
    return reset[batch.row(slot, reverse ? step - 1 : step, reverse)];
  }
};

// States are in the caller's order of sequences. An empty sequence's final state is its initial one.
struct RecurrenceResults {
  void* output;   // [N, D * P]; forward, null where it is not wanted
  void* final_h;  // [D, B, P]
  void* final_c;  // [D, B, H], for an LSTM
};

struct RecurrenceGradients {
  struct Direction {
    void* input_gates = nullptr;   // [N, G * H], of the input's projection; may be `gates` itself
    void* hidden_gates = nullptr;  // of the hidden state's projection: `input_gates` again but for a GRU
    void* projected = nullptr;     // [N, P], of each token's h from all its uses, with a projection
  };

  RecurrenceResults results;  // given, and only read; null stands for zeros
  std::array<Direction, 2> directions{};
  void* initial_h = nullptr;
  void* initial_c = nullptr;
};

}  // namespace weft::detail
