// A loop multiplies a few rows by the same weight at every step. Packing the weight for the GEMM kernel, and
// adding to all of its gradient, would then each cost more than the step's arithmetic. So the weight is
// prepacked once, and the terms of its gradient are collected into one product.
#pragma once

#include "ops/src/tensor/product.hpp"

namespace weft::detail {

// Keeps a prepacked copy of each of the weights that it has met more than once.
class WeightCache {
 public:
  // Whether a product is of the kind that gains.
  static bool suits(const Product& product);

  // Runs the product, whose b lies in `weight`, or declines.
  bool multiply(const Product& product, Storage& weight, const Tensor& out);

  // The cache of a backward pass, and that of the innermost `Scope` on this thread, if any.
  static WeightCache& of(Backward& back);
  static WeightCache* current();

  class Scope;

 private:
  struct Entry {
    Ref<Storage> weight;  // held, so that no other tensor takes its address
    std::uint64_t version;
    Product product;
    Tensor prepacked{};
    std::uint64_t last_use = 0;
  };

  pool::Vector<Entry> entries_;
  std::uint64_t uses_ = 0;
};

class WeightCache::Scope {
 public:
  Scope();

 private:
  WeightCache cache_;
  ScopedValue<WeightCache*> installed_;
};

// Sets aside the term aᵀ @ b of a weight's gradient, to be added with those of other steps as one product.
// It declines the first term, and those that are large enough by themselves.
bool defer_weight_gradient(Backward& back, std::size_t weight, const Factor& a, const Factor& b);

}  // namespace weft::detail
