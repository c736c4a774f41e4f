#include <weft/nn/group_norm.hpp>

#include <weft/normalization.hpp>

#include "nn/src/layers/layer_support.hpp"

namespace weft::nn {

using namespace checks;
using namespace detail;

GroupNorm::GroupNorm(StrictInt num_groups, StrictInt num_channels, const GroupNormOptions& options)
    : num_groups_(num_groups), num_channels_(num_channels), eps_(options.eps) {
  const Op op("GroupNorm");
  check(num_groups > 0 && num_channels > 0 && num_channels % num_groups == 0,
        "expected a positive num_groups and then a num_channels that it divides, but got {} and {}",
        num_groups, num_channels);
  check_non_negative(options.eps, "eps");
  if (options.affine) weight = ones({num_channels}, {.requires_grad = true});
  if (options.affine && options.bias) bias = zeros({num_channels}, {.requires_grad = true});
  remember_shapes(*this);
}

void GroupNorm::members(Members& visit) {
  visit("weight", weight);
  visit("bias", bias);
  visit.setting("num_groups", num_groups_);
  visit.setting("eps", eps_);
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  const LayerOp op("GroupNorm", *this);
  check(x.dim() >= 2 && x.size(1) == num_channels_,
        "expected an input of shape [N, {}, ...], but got {}; unsqueeze(x, 0) makes a batch of one sample",
        num_channels_, x.shape());
  return group_norm(x, num_groups_, {.weight = weight, .bias = bias, .eps = eps_});
}

PackedSequence GroupNorm::operator()(const PackedSequence& x) const {
  const LayerOp op("GroupNorm", *this);
  check(x.data().dim() == 2 && x.data().size(1) == num_channels_, "expected packed data [N, {}], but got {}",
        num_channels_, x.data().shape());
  return group_norm(x, num_groups_, {.weight = weight, .bias = bias, .eps = eps_});
}

}  // namespace weft::nn
