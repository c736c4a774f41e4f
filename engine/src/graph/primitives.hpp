// The few differentiable ops that the backward pass itself needs. They trust their arguments; the public
// ops check and then call them. Each opens no `Op`, so it is recorded under its caller's name.
#pragma once

#include "engine/src/graph/node.hpp"

#include <bitset>

namespace weft::detail {

using DimSet = std::bitset<max_dims>;

// Unrecorded. The reduced dims stay, with size 1. Max and min need at least one element to look at.
// Sums and products of booleans are int64.
Tensor unrecorded_reduce(Fold fold, const Tensor& x, DimSet dims);

// A view where x is contiguous, and otherwise a copy.
Tensor reshaped(const Tensor& x, const Shape& shape);

// A view of x broadcast to a shape, and its inverse: the sum over all that was broadcast.
Tensor expanded(const Tensor& x, const Shape& shape);
Tensor summed_to(const Tensor& x, const Shape& shape);

// A contiguous copy.
Tensor recorded_copy(const Tensor& x, DType dtype);

// A gradient as a user's code is given it: copied if a derivative left its dims in another order in memory.
Tensor unpermuted(const Tensor& gradient);

// The sum of two gradients of one shape and dtype, in the place of either where that is safe.
Tensor added(Tensor a, Tensor b);

bool broadcasts_to(const Shape& from, const Shape& to);

// The derivative of an op whose only effects are broadcasting and conversion, which `give` undoes.
inline constexpr auto pass_through = [](Backward& back) { back.give(0, back.grad()); };

}  // namespace weft::detail
