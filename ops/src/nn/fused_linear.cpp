// A linear layer with its activation, dropout and residual as the product's epilogue.
#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>

#include "ops/kernels/epilogue.hpp"
#include "ops/kernels/formulas/philox.hpp"
#include "ops/kernels/linear_tail.hpp"
#include "ops/src/tensor/map.hpp"
#include "ops/src/tensor/product.hpp"
#include "ops/src/twin.hpp"

namespace weft {

using namespace detail;

namespace {

// Calls `function` with the formula of an activation.
template <class Function>
FormulaId with_formula(Activation activation, const Function& function) {
  switch (activation) {
    case Activation::relu: return function(formula::Relu{});
    case Activation::gelu: return function(formula::Gelu{});
    case Activation::gelu_tanh: return function(formula::GeluTanh{});
    case Activation::silu: return function(formula::Silu{});
  }
  refuse("expected one of the activations, but got number {}", static_cast<int>(activation));
}

FormulaId value_formula(Activation activation) {
  return with_formula(activation, []<class F>(F) { return formula::id<F>; });
}

FormulaId gradient_formula(Activation activation) {
  return with_formula(activation, []<class F>(F) { return formula::id<formula::Gradient<F>>; });
}

Tensor activated(const Tensor& x, Activation activation) {
  if (activation == Activation::relu) return relu(x);
  if (activation == Activation::silu) return silu(x);
  return gelu(x, {activation == Activation::gelu ? GeluApproximation::none : GeluApproximation::tanh});
}

// What follows the product, but for the residual.
struct Tail {
  std::optional<Activation> activation;
  Tensor keep;  // dropout's mask, if any
  double scale;

  LinearTail for_kernel(const Tensor& like, const Tensor& sums) const {
    const Extent extent = extent_around(like.shape(), like.dim() - 1);
    return {.rows = {like.dtype(), extent.outer, extent.size},
            .activation = activation ? value_formula(*activation) : LinearTail::no_activation,
            .scale = scale,
            .keep = static_cast<bool*>(data_of(keep)),
            .sums = data_of(sums)};
  }
};

// Takes the product from `sums` to `result`, which may be one tensor. All are contiguous, and of one shape.
class TailEpilogue final : public Epilogue {
 public:
  TailEpilogue(const Tail& tail, const Tensor& sums, const Tensor& residual, const Tensor& result)
      : tail_(tail), sums_(sums), residual_(residual), result_(result), scale_(tail.scale, sums.dtype()) {}

  void finish(const void* corner, std::int64_t rows, std::int64_t columns) const override {
    const std::int64_t width = sums_.shape().back();
    const std::int64_t bytes = static_cast<const std::byte*>(corner) - view_of(sums_).as<std::byte>();
    const std::int64_t first = bytes / element_size(sums_.dtype());
    auto block_of = [&](const Tensor& x) {
      if (!x.defined()) return View{};
      return View{.data = view_of(x).as<std::byte>() + first * element_size(x.dtype()),
                  .numel = rows * columns,
                  .dtype = x.dtype(),
                  .contiguous = columns == width,
                  .shape = {rows, columns},
                  .strides = {width, 1}};
    };
    finish(block_of(sums_), block_of(tail_.keep), block_of(residual_), block_of(result_));
  }

 private:
  void finish(const View& sums, const View& keep, const View& residual, const View& result) const {
    const View* latest = &sums;
    auto apply = [&](FormulaId formula, const auto&... others) {
      backend_of(result_).map(formula, result.dtype, result, std::array{latest, &others...});
      latest = &result;
    };
    const bool drops = tail_.keep.defined();
    if (drops && tail_.activation == Activation::relu && !residual_.defined()) {
      return apply(formula::id<formula::ReluDropout>, keep, scale_.view());
    }
    if (tail_.activation) apply(value_formula(*tail_.activation));
    if (drops && residual_.defined())
      return apply(formula::id<formula::AddDropout>, keep, scale_.view(), residual);
    if (drops) return apply(formula::id<formula::Dropout>, keep, scale_.view());
    if (residual_.defined()) apply(formula::id<formula::Add>, residual);
  }

  const Tail& tail_;
  const Tensor& sums_;
  const Tensor& residual_;
  const Tensor& result_;
  Immediate scale_;
};

// Its inputs are x, the weight, the bias and the residual.
struct Derivative {
  Saved x, weight, bias;
  Tail tail;
  Saved sums;  // what the activation was given, or the result where that says as much
  bool sums_are_result;
  bool has_kernel;

  void operator()(Backward& back) const {
    back.give(3, back.grad());
    if (!back.needs(0) && !back.needs(1) && !back.needs(2)) return;
    if (back.is_recorded()) return through_twin(back);
    if (has_kernel && (tail.activation || tail.keep.defined())) return through_kernel(back);

    // Each stage takes the place of the gradient where nothing else will read it.
    Tensor own = is_exclusive(back.grad()) ? back.grad() : Tensor();
    auto apply = [&](FormulaId formula, const auto&... others) {
      const Tensor grad = own.defined() ? own : back.grad();
      if (!own.defined()) own = allocate_like(grad);
      map_into(own, formula, grad.dtype(), std::array{Operand(grad), Operand(others)...});
    };
    if (sums_are_result) {
      apply(formula::id<formula::ScaledReluGradient>, *sums, tail.scale);
    } else {
      if (tail.keep.defined()) apply(formula::id<formula::Dropout>, tail.keep, tail.scale);
      if (tail.activation) apply(gradient_formula(*tail.activation), *sums);
    }
    give_linear_gradients(back, own.defined() ? own : back.grad(), *x, *weight);
  }

  void through_kernel(Backward& back) const {
    const Tensor own = is_exclusive(back.grad()) ? back.grad() : allocate_like(back.grad());
    Tensor grad_bias = back.needs(2) ? allocate_like(own, back.shape_of(2)) : Tensor();
    backend_of(own).fused()->tail_backward(tail.for_kernel(own, *sums),
                                           {data_of(compact(back.grad())), data_of(own), data_of(grad_bias)});
    back.give(2, std::move(grad_bias));
    const Factor grad(own);
    if (back.needs(1)) give_product(back, 1, grad.transposed(), Factor(*x).plain());
    if (back.needs(0)) give_product(back, 0, grad.plain(), Factor(*weight).plain());
  }

  void through_twin(Backward& back) const {
    differentiate_twin(back, {*x, *weight, *bias}, [this](const std::vector<Tensor>& in) {
      Tensor y = linear(in[0], in[1], in[2]);
      if (tail.activation) y = activated(y, *tail.activation);
      return tail.keep.defined() ? y * tail.keep * tail.scale : y;
    });
  }
};

}  // namespace

Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const FusedLinearOptions& options) {
  const Op op("fused_linear");
  const auto& [activation, p, residual] = options;
  const Shape shape = checked_linear_shape(x, weight, bias);
  check_probability(p, "dropout_p");
  if (activation) value_formula(*activation);
  if (residual.defined()) {
    check_like(residual, x, "the residual");
    check_shape(residual, shape, "a residual");
  }

  // A ReLU's result is 0 exactly where it or dropout stopped the gradient, so it serves as both masks.
  const bool sums_are_result = activation == Activation::relu && !residual.defined();
  const bool keeps_sums = activation && !sums_are_result && is_tracked({x, weight, bias});
  Tensor result = allocate_like(x, shape);
  const Tensor sums = keeps_sums ? allocate_like(result) : result;
  Tail tail{activation, p > 0 ? allocate(shape, DType::boolean, x.device()) : Tensor(),
            philox::keep_scale(p)};
  const Tensor addend = compact(residual);
  LinearTail whole = tail.for_kernel(result, sums);
  if (p > 0) whole.draw = {.distribution = Distribution::keep, .stream = next_random_stream(), .drop = p};
  whole.residual = data_of(addend);
  whole.result = data_of(result);

  const Factor input(x);
  const Factor weights(weight);
  const Tensor biases = compact(bias);
  FusedKernels* kernels = fused_kernels(x);
  const bool has_kernel =
      kernels != nullptr &&
      kernels->product_with_tail(
          product_of(sums, input.plain(), weights.transposed(), {.bias = data_of(biases)}), whole);
  if (!has_kernel) {
    if (p > 0) backend_of(x).random(whole.draw, view_of(tail.keep));
    const TailEpilogue epilogue(tail, sums, addend, result);
    multiply(sums, input.plain(), weights.transposed(), {.bias = data_of(biases), .epilogue = &epilogue});
  }

  Derivative derivative{Saved(x),
                        Saved(weight),
                        Saved(bias),
                        std::move(tail),
                        Saved(activation && this_thread.grad_enabled ? sums.detach() : Tensor()),
                        sums_are_result,
                        has_kernel};
  return record(std::move(result), {x, weight, bias, residual}, std::move(derivative));
}

}  // namespace weft
