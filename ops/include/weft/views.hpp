// Ops that see the same elements in another arrangement. They copy nothing unless they say so.
#pragma once

#include <weft/tensor.hpp>

#include <vector>

namespace weft {

/// The same elements in another shape, in which one size may be -1 for whatever is left. Where the strides
/// allow no view, `reshape` copies and `view` refuses.
[[nodiscard]] Tensor reshape(Tensor x, const Shape& shape);
[[nodiscard]] Tensor view(Tensor x, const Shape& shape);

/// Merges the dims from `start_dim` to `end_dim`, both included. Copies where `reshape` would.
[[nodiscard]] Tensor flatten(Tensor x, StrictInt start_dim = 0, StrictInt end_dim = -1);

/// Splits one dim into several, of which one may be -1.
[[nodiscard]] Tensor unflatten(Tensor x, StrictInt dim, const Shape& sizes);

/// Drops the dims of size 1: all of them, or those among `dims`.
[[nodiscard]] Tensor squeeze(const Tensor& x);
[[nodiscard]] Tensor squeeze(Tensor x, const Dims& dims);

/// Inserts a dim of size 1, which is number `dim` of the result.
[[nodiscard]] Tensor unsqueeze(Tensor x, StrictInt dim);

/// Swaps two dims.
[[nodiscard]] Tensor transpose(Tensor x, StrictInt dim0, StrictInt dim1);

/// Reorders all dims: dim i of the result is dim `dims[i]` of x.
[[nodiscard]] Tensor permute(Tensor x, const Dims& dims);

/// Broadcasts x to a shape, in which -1 keeps a size.
[[nodiscard]] Tensor expand(const Tensor& x, const Shape& shape);

/// x itself where it is contiguous, and otherwise a copy.
[[nodiscard]] Tensor contiguous(const Tensor& x);

/// Always a contiguous copy.
[[nodiscard]] Tensor clone(const Tensor& x);

/// Python's `start:end:step` along a dim: negative positions count from the end, and both are clamped.
[[nodiscard]] Tensor slice(Tensor x, StrictInt dim, StrictInt start, StrictInt end = INT64_MAX,
                           StrictInt step = 1);

/// `length` positions along a dim, from `start`. They must all exist.
[[nodiscard]] Tensor narrow(Tensor x, StrictInt dim, StrictInt start, StrictInt length);

/// One position along a dim, without that dim. A negative index counts from the end.
[[nodiscard]] Tensor select(Tensor x, StrictInt dim, StrictInt index);

/// Cuts x along a dim into pieces of one size, the last perhaps smaller; or into pieces of the given sizes.
[[nodiscard]] std::vector<Tensor> split(const Tensor& x, StrictInt size, StrictInt dim = 0);
[[nodiscard]] std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes,
                                        StrictInt dim = 0);
[[nodiscard]] inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<std::int64_t> sizes,
                                               StrictInt dim = 0) {
  return split(x, std::vector(sizes), dim);
}

/// Cuts x along a dim into at most `chunks` pieces of one size, the last perhaps smaller.
[[nodiscard]] std::vector<Tensor> chunk(const Tensor& x, StrictInt chunks, StrictInt dim = 0);

/// Every `select` along a dim.
[[nodiscard]] std::vector<Tensor> unbind(const Tensor& x, StrictInt dim = 0);

/// Windows of `size` elements, `step` apart: `dim` counts the windows, and a new last dim runs along each.
[[nodiscard]] Tensor unfold(Tensor x, StrictInt dim, StrictInt size, StrictInt step);

}  // namespace weft
