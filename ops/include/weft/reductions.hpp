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
  bool keepdim = false;
};

/// Booleans count as int64.
[[nodiscard]] Tensor sum(const Tensor& x);
[[nodiscard]] Tensor sum(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor prod(const Tensor& x);
[[nodiscard]] Tensor prod(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor cumsum(const Tensor& x, StrictInt dim);
[[nodiscard]] Tensor cumprod(const Tensor& x, StrictInt dim);

/// `log(cumsum(exp(x), dim))`, without overflow.
[[nodiscard]] Tensor logcumsumexp(const Tensor& x, StrictInt dim);

[[nodiscard]] Tensor mean(const Tensor& x);
[[nodiscard]] Tensor mean(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor logsumexp(const Tensor& x);
[[nodiscard]] Tensor logsumexp(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});

struct VarOptions {
  double correction = 1;  ///< taken off the count that divides
  bool keepdim = false;
};

[[nodiscard]] Tensor var(const Tensor& x);
[[nodiscard]] Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options = {});

/// Write `weft::std(x)`: on its own the name also means the standard library.
[[nodiscard]] Tensor std(const Tensor& x);
[[nodiscard]] Tensor std(const Tensor& x, const Dims& dims, const VarOptions& options = {});

/// The vector p-norm, for any p, 0 and the infinities included.
[[nodiscard]] Tensor norm(const Tensor& x, double p = 2);
[[nodiscard]] Tensor norm(const Tensor& x, double p, const Dims& dims, const ReduceOptions& options = {});

/// Ties share the gradient evenly.
[[nodiscard]] Tensor amax(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor amin(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor max(const Tensor& x);
[[nodiscard]] Tensor min(const Tensor& x);

struct [[nodiscard]] ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// The first of any ties is chosen, and gets the gradient.
ValuesAndIndices max(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});
ValuesAndIndices min(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});

/// Without a dim, the position in the flattened tensor.
[[nodiscard]] Tensor argmax(const Tensor& x);
[[nodiscard]] Tensor argmax(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});
[[nodiscard]] Tensor argmin(const Tensor& x);
[[nodiscard]] Tensor argmin(const Tensor& x, StrictInt dim, const ReduceOptions& options = {});

[[nodiscard]] Tensor any(const Tensor& x);
[[nodiscard]] Tensor any(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});
[[nodiscard]] Tensor all(const Tensor& x);
[[nodiscard]] Tensor all(const Tensor& x, const Dims& dims, const ReduceOptions& options = {});

struct SortOptions {
  StrictInt dim = -1;
  bool descending = false;
};

/// Stable. NaN counts as the largest value.
ValuesAndIndices sort(const Tensor& x, const SortOptions& options = {});

struct TopkOptions {
  StrictInt dim = -1;
  bool largest = true;
};

/// The first k of the sorted values.
ValuesAndIndices topk(const Tensor& x, StrictInt k, const TopkOptions& options = {});

/// Whether shapes and values are the same.
bool equal(const Tensor& a, const Tensor& b);

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// Whether |a - b| <= atol + rtol |b| everywhere. The arguments broadcast.
bool allclose(const Tensor& a, const Tensor& b, const AllcloseOptions& options = {});

}  // namespace weft

#pragma pop_macro("max")
#pragma pop_macro("min")
