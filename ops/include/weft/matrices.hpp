// Triangles and diagonals. Diagonal 0 is the main one, and positive ones lie above it.
#pragma once

#include <weft/tensor.hpp>

namespace weft {

/// The product of each pair: [M] and [N] give [M, N].
[[nodiscard]] Tensor outer(const Tensor& a, const Tensor& b);

/// Zeroes what lies above, or below, a diagonal of the last two dims.
[[nodiscard]] Tensor tril(const Tensor& x, StrictInt diagonal = 0);
[[nodiscard]] Tensor triu(const Tensor& x, StrictInt diagonal = 0);

/// The sum of a matrix's main diagonal.
[[nodiscard]] Tensor trace(const Tensor& x);

struct DiagonalOptions {
  std::int64_t offset = 0;  ///< which diagonal; positive ones lie above the main one
  StrictInt dim1 = 0;       ///< the rows
  StrictInt dim2 = 1;       ///< the columns
};

/// A view without `dim1` and `dim2`, whose new last dim runs along their diagonal.
[[nodiscard]] Tensor diagonal(Tensor x, const DiagonalOptions& options = {});

struct DiagEmbedOptions {
  std::int64_t offset = 0;
  StrictInt dim1 = -2;  ///< the rows of the result
  StrictInt dim2 = -1;  ///< its columns
};

/// Square matrices of zeros with x's last dim on a diagonal.
[[nodiscard]] Tensor diag_embed(const Tensor& x, const DiagEmbedOptions& options = {});

/// A vector gives the matrix with it on a diagonal, and a matrix gives a copy of that diagonal.
[[nodiscard]] Tensor diag(const Tensor& x, StrictInt diagonal = 0);

}  // namespace weft
