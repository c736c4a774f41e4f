// Checks at the ends of the floating range, for every device.
#pragma once

#include <weft/weft.hpp>

#include "tests/support/close.hpp"

namespace weft::test {

inline void check_norms_of_huge_values(Device device) {
  for (const auto& [dtype, huge] :
       {std::pair{DType::float32, 2e19}, {DType::float32, 1e38}, {DType::float64, 5e307}}) {
    CAPTURE(dtype, huge);
    const TensorOptions options{.dtype = dtype, .device = device};
    // The last row is ordinary, and must stay as it is.
    const Tensor small = tensor({{3., -3., -3.}, {1., 2., 3.}, {0., 0., 2.}, {1., 2., 4.}}, options);
    const Tensor factor = tensor({{huge}, {huge}, {huge}, {1.}}, options);
    const Tensor upstream = tensor({1., 3., -2.}, options);
    using Function = Tensor (*)(const Tensor&);
    // Each is unchanged by the factor, or proportional to it.
    const std::vector<std::pair<Function, bool>> functions{
        {[](const Tensor& x) { return layer_norm(x, {3}, {.eps = 0}); }, false},
        {[](const Tensor& x) { return rms_norm(x, {3}, {.eps = 0}); }, false},
        {[](const Tensor& x) { return weft::std(x, 1, {.correction = 0, .keepdim = true}); }, true},
        {[](const Tensor& x) { return norm(x / 2, 2, 1, {.keepdim = true}); }, true},
        {[](const Tensor& x) { return norm(x / 2, 3, 1, {.keepdim = true}); }, true}};
    for (const auto& [function, is_proportional] : functions) {
      const Tensor x = (small * factor).requires_grad_();
      const Tensor y = function(x);
      const Tensor plain_x = clone(small).requires_grad_();
      const Tensor plain_y = function(plain_x);
      CHECK(distance(is_proportional ? y / factor : y, plain_y) < rounding(dtype));
      const Tensor weights = is_proportional ? ones_like(y) : expand(upstream, y.shape());
      const Tensor gradient = grad(y, {x}, {.grad_outputs = {weights}})[0];
      const Tensor plain_gradient = grad(plain_y, {plain_x}, {.grad_outputs = {weights}})[0];
      CHECK(distance(is_proportional ? gradient : gradient * factor, plain_gradient) < rounding(dtype));
    }
  }
  const TensorOptions options{.device = device};
  CHECK(distance(layer_norm(tensor({2e19F, -2e19F}, options), {2}), tensor({1.F, -1.F})) < 1e-6);
  CHECK(distance(layer_norm(full({4}, 3e38F, options), {4}), zeros({4})) == 0);
  CHECK(distance(weft::std(tensor({0.F, 1e20F}, options)), tensor(7.0710678e19F)) < 1e-6);
  CHECK(distance(var(repeat(tensor({1e19F, -1e19F}, options), {8}), 0, {.correction = 0}), tensor(1e38F)) <
        1e-6);
  CHECK(norm(tensor({1.F, INFINITY}, options)).item<float>() == INFINITY);
  CHECK(std::isnan(norm(tensor({1.F, NAN}, options)).item<float>()));
}

inline void check_losses_at_infinities(Device device) {
  const TensorOptions tracked{.device = device, .requires_grad = true};
  const TensorOptions options{.device = device};
  const Tensor logits = tensor({-INFINITY, INFINITY, -INFINITY, INFINITY}, tracked);
  const Tensor target = tensor({0.F, 1.F, 1.F, 0.F}, options);
  const Tensor losses = binary_cross_entropy_with_logits(
      logits, target, {.reduction = Reduction::none, .pos_weight = full({4}, 2.F, options)});
  CHECK(losses.to_vector<float>() == std::vector<float>{0, 0, INFINITY, INFINITY});
  CHECK(grad(sum(losses), {logits})[0].to_vector<float>() == std::vector<float>{0, 0, -2, 1});

  const Tensor other = tensor({-INFINITY, INFINITY, 1.F, 1.F}, tracked);
  for (const bool create_graph : {false, true}) {
    const auto gradients =
        grad(sum(logaddexp(logits, other)), {logits, other}, {.create_graph = create_graph});
    CHECK(gradients[0].to_vector<float>() == std::vector<float>{0, 0.5, 0, 1});
    CHECK(gradients[1].to_vector<float>() == std::vector<float>{0, 0.5, 1, 0});
  }

  const Tensor certain = tensor({0.F, -INFINITY}, options);
  CHECK(cross_entropy(certain, exp(certain)).item<float>() == 0);
  CHECK(kl_div(certain, exp(certain)).item<float>() == 0);
  CHECK(kl_div(certain, certain, {.log_target = true}).item<float>() == 0);
}

inline void check_indices_changed_before_backward(Device device) {
  using Function = Tensor (*)(const Tensor&, const Tensor&);
  for (const Function function : std::initializer_list<Function>{
           [](const Tensor& x, const Tensor& index) { return cross_entropy(x, index); },
           [](const Tensor& x, const Tensor& index) { return embedding(index, x); },
           [](const Tensor& x, const Tensor& index) { return index_select(x, 1, index); },
           [](const Tensor& x, const Tensor& index) { return gather(x, 1, unsqueeze(index, 1)); },
           [](const Tensor& x, const Tensor& index) { return index_add(x, 0, index, x); }}) {
    const Tensor index = tensor({0, 1}, {.device = device});
    const Tensor unseen = borrow(index.mutable_data<std::int64_t>(), {2}, device);
    const Tensor x = ones({2, 3}, {.device = device, .requires_grad = true});
    const Tensor loss = sum(function(x, index));
    fill_(unseen, 1'000'000'000);
    CHECK_THROWS_WITH(grad(loss, {x})[0].to_vector<float>(), mentions("out of range"));
  }
}

}  // namespace weft::test
