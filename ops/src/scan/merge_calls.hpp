// Kernel fusion: where one recorded call makes a buffer that only one other reads, the two may become one.
#pragma once

#include "ops/src/scan/recording.hpp"

namespace weft::detail::loops {

// Merges each large broadcast product into the sum or the reduction that takes it, so that it is never
// written. `later` is a recording that may read this one's buffers.
void merge_products(Recording& recording, std::int64_t large_row_bytes, const Recording* later = nullptr);

// The gradients of a tensor's parts, such as its gates, are added to zeros. This has the calls that make them
// write there themselves.
void merge_parts(Recording& derivative);

}  // namespace weft::detail::loops
