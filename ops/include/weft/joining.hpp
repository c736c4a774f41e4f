// Ops that copy elements into a new arrangement.
#pragma once

#include <weft/tensor.hpp>

#include <vector>

namespace weft {

/// Joins tensors along a dim that they have, or along a new one. Dtypes promote.
[[nodiscard]] Tensor cat(const std::vector<Tensor>& tensors, StrictInt dim = 0);
[[nodiscard]] Tensor stack(const std::vector<Tensor>& tensors, StrictInt dim = 0);

/// Tiles x `repeats[d]` times along each dim. Extra repeats add leading dims.
[[nodiscard]] Tensor repeat(const Tensor& x, const Shape& repeats);

[[nodiscard]] Tensor flip(const Tensor& x, const Dims& dims);

/// Moves elements towards the end, and those that fall off to the start. Without dims, as if x were flat.
[[nodiscard]] Tensor roll(const Tensor& x, StrictInt shift);
[[nodiscard]] Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims);

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  Scalar value = 0;
};

/// `amounts` are pairs of before and after, from the last dim backwards. A negative amount crops.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts,
                         const PadOptions& options = {});

}  // namespace weft
