// Ops along dims. Without dims they reduce the whole tensor; an empty list of dims reduces nothing.
#pragma once

#include <weft/tensor.hpp>

// <windows.h> has macros of these names.
#pragma push_macro("max")
#undef max
#pragma push_macro("min")
#undef min

namespace weft {

struct ReduceOptions {
  bool keepdim = false;  ///< leaves the reduced dims, with size 1
};

/// The sum or the product of all elements, or along dims. Booleans count as int64.
[[nodiscard]] Tensor sum(const Tensor& x);
[[nodiscard]] Tensor sum(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor prod(const Tensor& x);
[[nodiscard]] Tensor prod(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
/// The running sum or product along a dim, in x's shape.
[[nodiscard]] Tensor cumsum(const Tensor& x, StrictInt dim);
[[nodiscard]] Tensor cumprod(const Tensor& x, StrictInt dim);

/// `log(cumsum(exp(x), dim))`, without overflow.
[[nodiscard]] Tensor logcumsumexp(const Tensor& x, StrictInt dim);

/// The average of floating values.
[[nodiscard]] Tensor mean(const Tensor& x);
[[nodiscard]] Tensor mean(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
/// `log(sum(exp(x)))`, without overflow.
[[nodiscard]] Tensor logsumexp(const Tensor& x);
[[nodiscard]] Tensor logsumexp(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});

struct VarOptions {
  double correction = 1;  ///< taken off the count that divides
  bool keepdim = false;
};

/// The variance, which by default divides by the count minus 1.
[[nodiscard]] Tensor var(const Tensor& x);
[[nodiscard]] Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options = {});

/// The standard deviation. Write `weft::std(x)`: on its own the name also means the standard library.
[[nodiscard]] Tensor std(const Tensor& x);
[[nodiscard]] Tensor std(const Tensor& x, const Dims& dims, const VarOptions& options = {});

/// The vector p-norm, for any p, 0 and the infinities included.
[[nodiscard]] Tensor norm(const Tensor& x, double p = 2);
[[nodiscard]] Tensor norm(const Tensor& x, double p, const Dims& dims, const ReduceOptions& options = {});

struct NormalizeOptions {
  double p = 2;        ///< which norm
  Dims dim = 1;        ///< the dims that make up one vector
  double eps = 1e-12;  ///< the least that is divided by
};

/// x divided by its norm, so that each vector has length 1.
[[nodiscard]] Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  StrictInt dim = 1;  ///< along which the vectors lie
  double eps = 1e-8;  ///< the least length that is divided by
};

/// The cosine of the angle between vectors. a and b broadcast, and the result lacks the vectors' dim.
[[nodiscard]] Tensor cosine_similarity(const Tensor& a, const Tensor& b,
                                       const CosineSimilarityOptions& options = {});

/// The largest or the smallest value. Ties share the gradient evenly.
[[nodiscard]] Tensor amax(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor amin(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor max(const Tensor& x);
[[nodiscard]] Tensor min(const Tensor& x);

struct [[nodiscard]] ValuesAndIndices {
  Tensor values;   ///< the chosen elements
  Tensor indices;  ///< int64: where they lie along the dim
};

/// The largest or the smallest value along a dim, and its position. The first of any ties is chosen, and gets
/// the gradient.
ValuesAndIndices max(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});
ValuesAndIndices min(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});

/// The int64 position of the largest or the smallest value; without a dim, in the flattened tensor.
[[nodiscard]] Tensor argmax(const Tensor& x);
[[nodiscard]] Tensor argmax(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});
[[nodiscard]] Tensor argmin(const Tensor& x);
[[nodiscard]] Tensor argmin(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});

/// Whether any element is other than 0, or all are.
[[nodiscard]] Tensor any(const Tensor& x);
[[nodiscard]] Tensor any(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor all(const Tensor& x);
[[nodiscard]] Tensor all(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});

struct SortOptions {
  StrictInt dim = -1;       ///< along which to sort
  bool descending = false;  ///< puts the largest first
};

/// The values in order, and where they came from. Ties keep their order, and NaN counts as the largest value.
ValuesAndIndices sort(const Tensor& x, const SortOptions& options = {});
/// The indices that `sort` gives.
[[nodiscard]] Tensor argsort(const Tensor& x, const SortOptions& options = {});

struct TopkOptions {
  StrictInt dim = -1;
  bool largest = true;  ///< false gives the smallest
};

/// The first k of the sorted values.
ValuesAndIndices topk(const Tensor& x, StrictInt k, const TopkOptions& options = {});

/// The middle value, or the lower of the two middle ones; `quantile` at 0.5 averages them. NaN wins. Ties
/// share the gradient evenly.
[[nodiscard]] Tensor median(const Tensor& x);
/// The median along a dim, with its position. Only that element gets the gradient.
ValuesAndIndices median(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});

/// What a quantile is that falls between two values.
enum class Interpolation : std::uint8_t { linear, lower, higher, nearest, midpoint };

struct QuantileOptions {
  bool keepdim = false;                                 ///< leaves the reduced dims, with size 1
  Interpolation interpolation = Interpolation::linear;  ///< between the two nearest values
};

/// The value below which the share q of the elements lies. q is a number from 0 to 1, or a vector of them,
/// which adds a first dim to the result. NaN wins.
[[nodiscard]] Tensor quantile(const Tensor& x, Operand q, const QuantileOptions& options = {});
[[nodiscard]] Tensor quantile(const Tensor& x, Operand q, StrictInt dim, const QuantileOptions& options = {});

/// Whether shapes and values are the same.
bool equal(const Tensor& a, const Tensor& b);

struct AllcloseOptions {
  double rtol = 1e-5;      ///< the gap allowed, as a share of b's size
  double atol = 1e-8;      ///< the gap allowed besides
  bool equal_nan = false;  ///< NaN is close to NaN
};

/// Whether |a - b| <= atol + rtol |b| everywhere. The arguments broadcast.
bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options = {});

}  // namespace weft

#pragma pop_macro("max")
#pragma pop_macro("min")
