// The sequence layers work on packed tokens. An arrangement remembers how the caller held them, so that the
// result can be handed back the same way.
#pragma once

#include <weft/masks.hpp>

namespace weft::detail {

class Arrangement {
 public:
  // Of [L, B, E], [B, L, E], [L, E] or packed [N, E]. Refuses another rank, and a mask that does not fit.
  Arrangement(SequenceOperand x, const char* argument, bool batch_first, const PaddingMask& mask = {});

  const SequenceLayout& layout() const { return layout_; }
  bool is_batched() const { return form_ != Form::single; }
  bool has_padding() const { return mask_.defined(); }

  // From the caller's tensor to its real tokens, and from such rows back, with 0 for padding.
  PackedSequence pack(const Tensor& x) const;
  Tensor unpack(const Tensor& rows) const;

 private:
  enum class Form : std::uint8_t { packed, single, batch_first, time_first };

  SequenceLayout layout_;
  Form form_ = Form::packed;
  std::int64_t length_ = 0;  // of the time axis of dense input
  PaddingMask mask_;         // defined only where there is padding
};

// Refuses tokens that a weight [out, in] cannot project.
void check_projectable(const Tensor& x, const Tensor& weight, const char* argument);

void check_base(double base);
void check_rotary(std::int64_t head_dim, double base);

}  // namespace weft::detail
