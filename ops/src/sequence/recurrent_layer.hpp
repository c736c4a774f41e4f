// One recurrent layer, in one or both directions, as one op. It trusts its arguments.
#pragma once

#include <weft/packed_sequence.hpp>
#include <weft/recurrent_weights.hpp>

#include "ops/kernels/recurrence.hpp"
#include "ops/src/tensor/shapes.hpp"

#include <optional>

namespace weft::detail {

// How a matrix of tokens divides into sequences. It keeps alive the tables that its batch points into.
class TokenOrder {
 public:
  explicit TokenOrder(const SequenceLayout& layout);
  TokenOrder(std::int64_t sequences, std::int64_t steps, bool time_major)
      : batch_{
            .sequences = sequences, .steps = steps, .tokens = sequences * steps, .time_major = time_major} {}

  const RecurrentBatch& batch() const { return batch_; }
  const std::optional<SequenceLayout>& layout() const { return layout_; }

 private:
  std::optional<SequenceLayout> layout_;
  RecurrentBatch batch_;
};

// The arguments of one call, which it only refers to.
struct LayerCall {
  Cell cell;
  const TokenOrder& order;
  const Shape& state_shape;  // D * B rows in any dims, and a last one whose size is ignored
  std::span<const RecurrentWeights> directions;
  const Tensor& x;  // N rows in any dims
  const Tensor& h;  // these three may be undefined
  const Tensor& c;
  const Tensor& reset;
  bool wants_output = true;  // a single step has all it needs in h

  std::int64_t hidden() const { return directions[0].weight_hh.shape()[0] / gate_count(cell); }
  std::int64_t h_width() const { return directions[0].weight_hh.shape()[1]; }
  bool is_projected() const { return directions[0].weight_hr.defined(); }

  Shape output_shape() const { return with_size(x.shape(), -1, std::ssize(directions) * h_width()); }
  Shape h_shape() const { return with_size(state_shape, -1, h_width()); }
  Shape c_shape() const { return with_size(state_shape, -1, hidden()); }
};

struct LayerResults {
  Tensor output;
  Tensor h;
  Tensor c;  // for an LSTM
};

LayerResults recurrent_layer(const LayerCall& call);
LayerResults plain_recurrent_layer(const LayerCall& call);

}  // namespace weft::detail
