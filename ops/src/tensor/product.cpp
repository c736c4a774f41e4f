#include "ops/src/tensor/product.hpp"

#include "ops/src/tensor/loop_products.hpp"

namespace weft::detail {

Factor::Factor(const Tensor& x) : source_(x.impl().storage.get()), columns_(x.shape().back()) {
  const View& view = view_of(x);
  for (std::int64_t dim = 0; dim + 1 < x.dim(); ++dim) rows_ *= view.shape[dim];
  matrix_ = {.data = view.data, .row_stride = columns_};
  if (view.contiguous) return;

  if (x.dim() == 2) {
    matrix_ = {view.data, view.strides[0], view.strides[1]};
    const bool by_rows = matrix_.column_stride == 1 && matrix_.row_stride >= columns_;
    const bool by_columns = matrix_.row_stride == 1 && matrix_.column_stride >= rows_;
    if (by_rows || by_columns) return;
  }
  copy_ = compact(x);
  source_ = nullptr;
  matrix_ = {.data = data_of(copy_), .row_stride = columns_};
}

Product product_of(const Tensor& out, const Factor::Side& a, const Factor::Side& b,
                   const ProductOptions& options) {
  return {.dtype = out.dtype(),
          .rows = a.rows,
          .columns = b.columns,
          .depth = a.columns,
          .a = a.matrix,
          .b = b.matrix,
          .out = {.data = data_of(out), .row_stride = b.columns},
          .bias = options.bias,
          .accumulate = options.accumulate,
          .row_sums = options.row_sums};
}

void multiply(const Tensor& out, const Factor::Side& a, const Factor::Side& b,
              const ProductOptions& options) {
  const Product product = product_of(out, a, b, options);
  WeightCache* cache = nullptr;
  if (b.source != nullptr && WeightCache::suits(product)) {
    cache = options.pass != nullptr ? &WeightCache::of(*options.pass) : WeightCache::current();
  }
  if (cache == nullptr || !cache->multiply(product, *b.source, out)) backend_of(out).matmul(product);
}

void give_product(Backward& back, std::size_t input, const Factor::Side& a, const Factor::Side& b,
                  void* row_sums) {
  if (const Tensor* partial = back.partial(input)) {
    return multiply(*partial, a, b, {.accumulate = true, .row_sums = row_sums, .pass = &back});
  }
  Tensor gradient = allocate_like(back.grad(), back.shape_of(input));
  multiply(gradient, a, b, {.row_sums = row_sums, .pass = &back});
  back.give(input, std::move(gradient));
}

void give_weight_product(Backward& back, std::size_t weight, const Factor& a, const Factor& b) {
  if (!defer_weight_gradient(back, weight, a, b)) give_product(back, weight, a.transposed(), b.plain());
}

void give_linear_parameters(Backward& back, std::size_t weight, std::size_t bias, const Factor& grad_y,
                            const Factor& x) {
  if (back.needs(weight) && !defer_weight_gradient(back, weight, grad_y, x)) {
    Tensor grad_bias = back.needs(bias) ? allocate_like(back.grad(), {grad_y.columns()}) : Tensor();
    give_product(back, weight, grad_y.transposed(), x.plain(), data_of(grad_bias));
    back.give(bias, std::move(grad_bias));
  } else if (back.needs(bias)) {
    const Tensor ones = filled({1, grad_y.rows()}, 1, back.grad().dtype(), back.grad().device());
    Factor::Side rows = grad_y.plain();
    rows.source = nullptr;  // no later product meets these rows
    give_product(back, bias, Factor(ones).plain(), rows);
  }
}

void give_linear_gradients(Backward& back, const Tensor& grad_y, const Tensor& x, const Tensor& weight) {
  const Factor grad(grad_y);
  if (back.needs(1) || back.needs(2)) give_linear_parameters(back, 1, 2, grad, Factor(x));
  if (back.needs(0)) give_product(back, 0, grad.plain(), Factor(weight).plain());
}

Shape checked_linear_shape(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_floating(x, "the input");
  check_like(weight, x, "the weight");
  check(weight.dim() == 2 && x.dim() > 0 && x.shape().back() == weight.shape()[1],
        "expected an input [..., in] and a weight [out, in], but got {} and {}", x.shape(), weight.shape());
  if (bias.defined()) {
    check_like(bias, x, "the bias");
    check_shape(bias, {weight.shape()[0]}, "a bias");
  }
  Shape shape = x.shape();
  shape.back() = weight.shape()[0];
  return shape;
}

}  // namespace weft::detail
