// The weights that `recurrence` takes.
#pragma once

#include <weft/tensor.hpp>

namespace weft {

/// One direction of one recurrent layer, with G gates of H units stacked in PyTorch's order: input, forget,
/// cell and output for an LSTM; reset, update and new for a GRU.
struct RecurrentWeights {
  Tensor weight_ih{};  ///< [G * H, input]
  Tensor weight_hh{};  ///< [G * H, H], or [G * H, P] where an LSTM projects h to the width P
  Tensor bias_ih{};    ///< [G * H], or undefined
  Tensor bias_hh{};    ///< [G * H], or undefined
  Tensor weight_hr{};  ///< [P, H], that projection, or undefined
};

}  // namespace weft
