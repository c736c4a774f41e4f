// Unrecorded matrix products, for the ops that are made of them.
#pragma once

#include "engine/src/graph/node.hpp"

namespace weft::detail {

class WeightCache;

// A tensor as a matrix whose rows are all its dims but the last. It is copied only if it must be.
class Factor {
 public:
  explicit Factor(const Tensor& x);

  std::int64_t rows() const { return rows_; }
  std::int64_t columns() const { return columns_; }

  struct Side {
    Matrix matrix;
    std::int64_t rows;
    std::int64_t columns;
    Storage* source;  // null where the matrix is a copy
  };
  Side plain() const { return {matrix_, rows_, columns_, source_}; }
  Side transposed() const {
    return {{matrix_.data, matrix_.column_stride, matrix_.row_stride}, columns_, rows_, source_};
  }

 private:
  Storage* source_;
  Tensor copy_;
  Matrix matrix_;
  std::int64_t rows_ = 1;
  std::int64_t columns_;
};

struct ProductOptions {
  const void* bias = nullptr;
  bool accumulate = false;
  void* row_sums = nullptr;
  Backward* pass = nullptr;  // the backward pass, if any, in which b may be used again
};

// out = a @ b, into a contiguous tensor of any shape.
void multiply(const Tensor& out, const Factor::Side& a, const Factor::Side& b,
              const ProductOptions& options = {});
// The same, to be handed to a kernel.
Product product_of(const Tensor& out, const Factor::Side& a, const Factor::Side& b,
                   const ProductOptions& options);

// Gives a @ b as the gradient of an input, adding straight into what the input already has.
void give_product(Backward& back, std::size_t input, const Factor::Side& a, const Factor::Side& b,
                  void* row_sums = nullptr);

// Gives aᵀ @ b, a sum over their rows, as the gradient of a weight.
void give_weight_product(Backward& back, std::size_t weight, const Factor& a, const Factor& b);

// The gradients of y = x @ weightᵀ + bias for the two inputs that are the weight and the bias.
void give_linear_parameters(Backward& back, std::size_t weight, std::size_t bias, const Factor& grad_y,
                            const Factor& x);

// Those of all three, as inputs 0, 1 and 2.
void give_linear_gradients(Backward& back, const Tensor& grad_y, const Tensor& x, const Tensor& weight);

// The shape of y. Refuses arguments that do not fit together.
Shape checked_linear_shape(const Tensor& x, const Tensor& weight, const Tensor& bias);

}  // namespace weft::detail
