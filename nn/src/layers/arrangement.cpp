#include "nn/src/layers/arrangement.hpp"

#include <weft/checks.hpp>
#include <weft/views.hpp>

#include <cmath>

namespace weft::detail {

using namespace checks;

namespace {

SequenceLayout checked_layout(SequenceOperand x, const char* argument, bool batch_first,
                              const PaddingMask& mask) {
  const Shape& shape = x.data().shape();
  if (x.layout() != nullptr) {
    check(shape.size() == 2, "expected packed {} of shape [tokens, E], but got {}", argument, shape);
    check(!mask.defined(), "expected no padding mask for packed {}, which has no padding", argument);
    return *x.layout();
  }
  check(shape.size() == 2 || shape.size() == 3, "expected {} of shape {} or [L, E], but got {}", argument,
        batch_first ? "[B, L, E]" : "[L, B, E]", shape);
  const bool is_batched = shape.size() == 3;
  const std::int64_t count = is_batched ? shape[batch_first ? 0 : 1] : 1;
  const std::int64_t length = shape[is_batched && batch_first ? 1 : 0];
  if (!mask.defined()) return SequenceLayout(std::vector<std::int64_t>(count, length));
  mask.check_fits(count, length, (std::string("padding mask of ") + argument).c_str());
  return SequenceLayout(mask.lengths());
}

}  // namespace

Arrangement::Arrangement(SequenceOperand x, const char* argument, bool batch_first, const PaddingMask& mask)
    : layout_(checked_layout(x, argument, batch_first, mask)) {
  if (x.layout() != nullptr) return;
  form_ = batch_first ? Form::batch_first : Form::time_first;
  if (x.data().dim() == 2) form_ = Form::single;
  length_ = x.data().size(form_ == Form::batch_first ? 1 : 0);
  if (layout_.tokens() < layout_.size() * length_) mask_ = mask;
}

PackedSequence Arrangement::pack(const Tensor& x) const {
  if (mask_.defined()) {
    return pack_padded_sequence(is_batched() ? x : unsqueeze(x, 0), mask_,
                                {.batch_first = form_ != Form::time_first});
  }
  if (form_ == Form::packed || form_ == Form::single) return {x, layout_};
  return {flatten(form_ == Form::time_first ? transpose(x, 0, 1) : x, 0, 1), layout_};
}

Tensor Arrangement::unpack(const Tensor& rows) const {
  if (mask_.defined()) {
    const Tensor padded = pad_by_mask({rows, layout_}, mask_, {.batch_first = form_ != Form::time_first});
    return is_batched() ? padded : squeeze(padded, 0);
  }
  if (form_ == Form::packed || form_ == Form::single) return rows;
  const Tensor batch = unflatten(rows, 0, {layout_.size(), length_});
  return form_ == Form::time_first ? contiguous(transpose(batch, 0, 1)) : batch;
}

void check_projectable(const Tensor& x, const Tensor& weight, const char* argument) {
  check(x.dim() > 0 && x.size(-1) == weight.size(1), "expected {} of shape [..., {}], but got {}", argument,
        weight.size(1), x.shape());
  check_same_device(x, weight);
  check(x.dtype() == weight.dtype(), "expected {} to be {} like the weights, but got {}", argument,
        weight.dtype(), x.dtype());
}

void check_base(double base) {
  check(base > 0 && std::isfinite(base), "expected a positive, finite base, but got {}", base);
}

void check_rotary(std::int64_t head_dim, double base) {
  check(head_dim > 0 && head_dim % 2 == 0,
        "expected a positive, even head_dim for rotary positions, but got {}", head_dim);
  check_base(base);
}

}  // namespace weft::detail
