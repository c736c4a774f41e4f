// NVIDIA GPUs. These functions are in the library weft-cuda.
#pragma once

#include <weft/device.hpp>

namespace weft {

/// How many GPUs CUDA offers: 0 without a driver.
int cuda_device_count();

/// A GPU, as in `model.to(cuda_device())`. Throws where there is no driver or no such device.
Device cuda_device(int index = 0);

}  // namespace weft
