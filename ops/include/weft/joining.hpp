// Ops that copy elements into a new arrangement.
#pragma once

#include <weft/tensor.hpp>

#include <vector>

namespace weft {

/// Joins tensors along a dim that they have. They agree in all other sizes, and dtypes promote.
[[nodiscard]] Tensor cat(const std::vector<Tensor>& tensors, StrictInt dim = 0);

/// Joins tensors of one shape along a new dim: K of [N, D] give [K, N, D] for dim 0. Dtypes promote.
[[nodiscard]] Tensor stack(const std::vector<Tensor>& tensors, StrictInt dim = 0);

/// Tiles x `repeats[d]` times along each dim. Extra repeats add leading dims.
[[nodiscard]] Tensor repeat(const Tensor& x, const Shape& repeats);

/// Reverses the order along each of `dims`.
[[nodiscard]] Tensor flip(const Tensor& x, const Dims& dims);

/// Moves elements towards the end, and those that fall off to the start. Without dims, as if x were flat.
[[nodiscard]] Tensor roll(const Tensor& x, StrictInt shift);
[[nodiscard]] Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims);

/// What `pad` puts before `1 2 3`: a value; `3 2` to reflect; `1 1` to replicate; or `2 3`, circular.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;  ///< `constant`, `reflect`, `replicate` or `circular`
  Scalar value = 0;                  ///< what `constant` pads with
};

/// Adds elements at both ends of some dims. `amounts` are pairs of before and after, from the last dim
/// backwards: `{1, 2}` makes [N, L] into [N, 1 + L + 2]. A negative amount crops.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts,
                         const PadOptions& options = {});

}  // namespace weft
