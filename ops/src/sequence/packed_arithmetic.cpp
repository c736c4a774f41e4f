#include <weft/packed_sequence.hpp>
#include <weft/views.hpp>

#include "engine/src/tensor/op.hpp"
#include "ops/src/sequence/layout.hpp"

namespace weft {

using namespace detail;

namespace {

// The data with new dims after the first, so that tokens broadcast against tokens.
Tensor with_rank(Tensor data, std::int64_t rank) {
  while (data.dim() < rank) data = unsqueeze(data, 1);
  return data;
}

void check_fits_tokens(const Operand& other, const Tensor& data) {
  if (!other.is_tensor() || other.tensor().dim() < data.dim()) return;
  const Shape& shape = other.tensor().shape();
  check(shape.size() == data.dim() && (shape[0] == 1 || shape[0] == data.size(0)),
        "expected a tensor that broadcasts to the packed data, of shape {}, but got {}; for a row for each "
        "sequence, use expand_steps",
        data.shape(), shape);
}

}  // namespace

PackedSequence detail::on_tokens(const char* name, BinaryOp op, const PackedSequence& a,
                                 const PackedSequence& b) {
  const Op scope(name);
  check_same_layout(a.layout(), b.layout());
  return a.with_data(op(with_rank(a.data(), b.data().dim()), with_rank(b.data(), a.data().dim())));
}

PackedSequence detail::on_tokens(const char* name, BinaryOp op, const PackedSequence& a, Operand b) {
  const Op scope(name);
  check_fits_tokens(b, a.data());
  return a.with_data(op(a.data(), b));
}

PackedSequence detail::on_tokens(const char* name, BinaryOp op, Operand a, const PackedSequence& b) {
  const Op scope(name);
  check_fits_tokens(a, b.data());
  return b.with_data(op(a, b.data()));
}

}  // namespace weft
