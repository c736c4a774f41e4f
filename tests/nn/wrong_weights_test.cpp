// Every weight of every kind of layer, replaced in turn by one of another shape.
#include <weft/weft.hpp>

#include "engine/src/memory/storage.hpp"
#include "tests/support/catch.hpp"

using namespace weft;

namespace {

// Each dim in turn is made one longer, and then a dim is added.
std::vector<Shape> wrong_shapes(const Shape& right) {
  std::vector<Shape> shapes(right.size() + 1, right);
  for (std::int64_t dim = 0; dim < right.size(); ++dim) ++shapes[dim][dim];
  shapes.back().push_back(2);
  return shapes;
}

template <class Layer, class Call>
void check_each_weight(const Layer& layer, const Call& call) {
  for (const auto& [name, weight] : layer.named_parameters()) {
    const Tensor right = weight.detach();
    for (const Shape& shape : wrong_shapes(right.shape())) {
      CAPTURE(to_string(layer), name, to_string(shape));
      detail::rebind(weight, ones(shape));  // as an assignment, whatever the member is called
      const NoGrad no_grad;
      CHECK_THROWS_WITH(call(layer), mentions("'" + name + "'") && mentions(to_string(right.shape())) &&
                                         mentions(to_string(shape)));
    }
    detail::rebind(weight, right);
  }
}

}  // namespace

TEST_CASE("a weight of the wrong shape is refused, by name and with both shapes") {
  const Tensor x = randn({3, 2, 4});
  const PackedSequence packed(randn({5, 4}), {2, 3});
  const auto dense = [&](const auto& layer) { (void)layer(x); };
  const auto on_packed = [&](const auto& layer) { (void)layer(packed); };
  const auto on_rows = [&](const auto& layer) { (void)layer(packed.data()); };

  check_each_weight(nn::Linear{4, 6}, dense);
  check_each_weight(nn::LayerNorm{4}, on_packed);
  check_each_weight(nn::RMSNorm{4}, dense);
  check_each_weight(nn::LSTM{4, 3, {.num_layers = 2, .bidirectional = true}}, on_packed);
  check_each_weight(nn::GRU{4, 3}, dense);
  check_each_weight(nn::RNN{4, 3}, dense);
  check_each_weight(nn::LSTMCell{4, 3}, on_rows);
  check_each_weight(nn::GRUCell{4, 3}, on_rows);
  check_each_weight(nn::MultiheadAttention{4, 2}, [&](const auto& layer) { layer(x, x, x); });
  check_each_weight(nn::TransformerEncoder{4, 2, {.num_layers = 1, .dim_feedforward = 6}}, on_packed);
  check_each_weight(nn::TransformerDecoder{4, 2, {.num_layers = 1, .dim_feedforward = 6}},
                    [&](const auto& layer) { (void)layer(x, x); });
}
