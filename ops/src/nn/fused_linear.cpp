// A linear layer with its activation, dropout and residual in one kernel.
#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>

#include "ops/kernels/formulas/elementwise.hpp"
#include "ops/kernels/formulas/philox.hpp"
#include "ops/kernels/linear_tail.hpp"
#include "ops/src/nn/dropout.hpp"
#include "ops/src/tensor/loop_products.hpp"
#include "ops/src/tensor/shapes.hpp"
#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

struct ActivationFormulas {
  FormulaId value = LinearTail::no_activation;
  FormulaId gradient = LinearTail::no_activation;
};

template <class Formula>
constexpr ActivationFormulas formulas_for{formula::id<Formula>, formula::id<formula::Gradient<Formula>>};

ActivationFormulas formulas_of(std::optional<Activation> activation) {
  if (!activation) return {};
  switch (*activation) {
    case Activation::relu: return formulas_for<formula::Relu>;
    case Activation::gelu: return formulas_for<formula::Gelu>;
    case Activation::gelu_tanh: return formulas_for<formula::GeluTanh>;
    case Activation::silu: return formulas_for<formula::Silu>;
  }
  refuse("expected one of the activations, but got number {}", static_cast<int>(*activation));
}

Tensor activated(const Tensor& x, Activation activation) {
  if (activation == Activation::relu) return relu(x);
  if (activation == Activation::silu) return silu(x);
  return gelu(x, {activation == Activation::gelu ? GeluApproximation::none : GeluApproximation::tanh});
}

struct FusedLinear {
  std::optional<Activation> activation;
  ActivationFormulas formulas;
  double dropout_p;
  RandomState stream;
  Tensor keep{};  // dropout's mask, if any
  Saved sums{};   // what the activation was given, or the result where that says as much
  bool sums_are_result = false;

  Tensor twin(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& residual) const {
    Tensor y = linear(x, weight, bias);
    if (activation) y = activated(y, *activation);
    if (dropout_p > 0) y = y * draw_keep_mask(y, dropout_p, stream) * philox::keep_scale(dropout_p);
    return residual.defined() ? residual + y : y;
  }

  LinearTail tail(const Tensor& like, void* product, void* result) const {
    const Extent extent = extent_around(like.shape(), like.dim() - 1);
    return {.rows = {like.dtype(), extent.outer, extent.size},
            .activation = formulas.value,
            .activation_gradient = formulas.gradient,
            .scale = philox::keep_scale(dropout_p),
            .keep = static_cast<bool*>(data_of(keep)),
            .sums = product,
            .result = result,
            .draw = {.distribution = Distribution::keep, .stream = stream, .drop = dropout_p}};
  }

  Tensor forward(FusedKernels& kernels, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 const Tensor& residual) {
    const bool needs_sums = activation && is_tracked({x, weight, bias});
    sums_are_result = activation == Activation::relu && !residual.defined();
    Tensor result = allocate_like(x, with_size(x.shape(), -1, weight.shape()[0]));
    const Tensor before_tail = needs_sums && !sums_are_result ? allocate_like(result) : result;
    const Factor input(x);
    const Factor weights(weight);
    const Tensor biases = compact(bias);
    const Product product =
        product_of(before_tail, input.plain(), weights.transposed(), {.bias = data_of(biases)});
    // In a loop, a prepacked weight gains more than the fusion does.
    if (WeightCache::current() != nullptr && WeightCache::suits(product)) return {};

    if (dropout_p > 0) keep = allocate(result.shape(), DType::boolean, x.device());
    const Tensor addend = compact(residual);
    LinearTail whole = tail(result, data_of(before_tail), data_of(result));
    whole.residual = data_of(addend);
    if (!kernels.product_with_tail(product, whole)) return {};
    if (needs_sums) sums = Saved(before_tail.detach());
    return result;
  }

  void backward(FusedKernels& kernels, Backward& back, const Saved& x, const Saved& weight,
                const Saved& /*bias*/, const Saved& /*residual*/) const {
    back.give(3, back.grad());
    if (!back.needs(0) && !back.needs(1) && !back.needs(2)) return;
    if (!activation && !keep.defined()) return give_linear_gradients(back, back.grad(), *x, *weight);

    const Tensor of_sums = is_exclusive(back.grad()) ? back.grad() : allocate_like(back.grad());
    Tensor of_bias = back.needs(2) ? allocate_like(of_sums, back.shape_of(2)) : Tensor();
    kernels.tail_backward(tail(of_sums, data_of(*sums), sums_are_result ? data_of(*sums) : nullptr),
                          {data_of(compact(back.grad())), data_of(of_sums), data_of(of_bias)});
    back.give(2, std::move(of_bias));
    const Factor grad(of_sums);
    if (back.needs(1)) give_weight_product(back, 1, grad, Factor(*x));
    if (back.needs(0)) give_product(back, 0, grad.plain(), Factor(*weight).plain());
  }
};

}  // namespace

Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const FusedLinearOptions& options) {
  const Op op("fused_linear");
  const auto& [activation, p, residual] = options;
  const Shape shape = checked_linear_shape(x, weight, bias);
  check_probability(p, "dropout_p");
  const ActivationFormulas formulas = formulas_of(activation);
  if (residual.defined()) {
    check_like(residual, x, "the residual");
    check_shape(residual, shape, "a residual");
  }
  const RandomState stream = p > 0 ? next_random_stream() : RandomState{};
  return run_fused(FusedLinear{activation, formulas, p, stream}, x, weight, bias, residual);
}

}  // namespace weft
