#pragma once

#include <weft/dtype.hpp>

namespace weft::detail {

// What this thread's creation ops make where no dtype is named. A gradient check that widens a float32 model
// widens this too, so that a state which the model starts from `zeros({batch, width})` still fits.
inline constinit thread_local DType default_real_dtype = DType::float32;

}  // namespace weft::detail
