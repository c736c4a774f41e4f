// Ops that read or write by position. Indices are int64, never negative, and on x's device. Those that
// write return a new tensor.
#pragma once

#include <weft/tensor.hpp>

#include <optional>

namespace weft {

/// For dim 1, `result[i][j] = x[i][index[i][j]]`. The index has x's rank, and the result the index's shape.
[[nodiscard]] Tensor gather(const Tensor& x, StrictInt dim, const Tensor& index);

/// For dim 1, a copy of x with `result[i][index[i][j]] = source[i][j]`. Of writes to one place any may win.
[[nodiscard]] Tensor scatter(const Tensor& x, StrictInt dim, const Tensor& index, Operand source);
/// For dim 1, a copy of x with `result[i][index[i][j]] += source[i][j]`.
[[nodiscard]] Tensor scatter_add(const Tensor& x, StrictInt dim, const Tensor& index, const Tensor& source);

/// The slices of x along a dim that a vector of indices names.
[[nodiscard]] Tensor index_select(const Tensor& x, StrictInt dim, const Tensor& index);

struct IndexAddOptions {
  Scalar alpha = 1;  ///< multiplies the source
};

/// A copy of x with `alpha` times each slice of `source` added to the slice that `index` names.
[[nodiscard]] Tensor index_add(const Tensor& x, StrictInt dim, const Tensor& index, const Tensor& source,
                               const IndexAddOptions& options = {});

/// A vector of the elements where a boolean mask is true. x and the mask broadcast.
[[nodiscard]] Tensor masked_select(const Tensor& x, const Tensor& mask);

/// Where x is not 0, as int64 [count, x.dim()] in row-major order.
[[nodiscard]] Tensor nonzero(const Tensor& x);

/// Repeats each slice along a dim: [1, 2] twice gives [1, 1, 2, 2]. `repeats` is one count, or an int64
/// vector of a count for each slice. Without a dim, x is flattened first.
[[nodiscard]] Tensor repeat_interleave(const Tensor& x, Operand repeats, std::optional<StrictInt> dim = {});

struct EmbeddingFuncOptions {
  /// A row that gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_idx{};
};

/// Rows of weight [V, D]: indices [...] give [..., D].
[[nodiscard]] Tensor embedding(const Tensor& indices, const Tensor& weight,
                               const EmbeddingFuncOptions& options = {});

}  // namespace weft
