#pragma once

#include <weft/convolution.hpp>
#include <weft/nn/module.hpp>

namespace weft::nn {

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;  ///< zeros at each end
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// In place of `padding`, puts (kernel_size - 1) * dilation zeros before the signal: no output sees ahead.
  bool causal = false;
};

class Conv1d : public Module {
 public:
  Conv1d(StrictInt in_channels, StrictInt out_channels, StrictInt kernel_size,
         const Conv1dOptions& options = {});
  void members(Members& visit) override;

  /// [N, in_channels, L] or [in_channels, L] gives [N, out_channels, L'] or [out_channels, L'].
  [[nodiscard]] Tensor operator()(const Tensor& x) const;

  /// Tokens [in_channels] give tokens [out_channels]. Each sequence is padded and convolved on its own, so
  /// its length changes as L does. An empty one stays empty.
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  /// One block of a longer signal, for a causal layer. `history` is what the block before it gave, or
  /// undefined at the start. A block's length is a multiple of the stride.
  Conv1dResult<Tensor> operator()(const Tensor& x, const Tensor& history) const;
  Conv1dResult<PackedSequence> operator()(const PackedSequence& x, const Tensor& history) const;

  Tensor weight;  ///< [out_channels, in_channels / groups, kernel_size]
  Tensor bias;    ///< [out_channels], or undefined

 private:
  void check_tokens(const PackedSequence& x) const;

  Conv1dFuncOptions options_;
};

}  // namespace weft::nn
