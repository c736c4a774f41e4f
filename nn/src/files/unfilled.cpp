#include "nn/src/files/unfilled.hpp"

#include <weft/cpu.hpp>

#include "engine/src/memory/storage.hpp"
#include "engine/src/system/huge_pages.hpp"

namespace weft::detail {

// Storage counts how many elements were written, not which. Overlapping writes can so leave some untouched,
// and those must read as zeros.
Tensor unfilled_weight(const Shape& shape, DType dtype, Device device) {
  const bool is_on_host = device == cpu_device();
  Tensor weight = is_on_host ? allocate(shape, dtype, device) : filled(shape, 0, dtype, device);
  if (is_on_host) clear_lazily(data_of(weight), weight.numel() * element_size(dtype));
  weight.impl().storage->set_unfilled(weight.numel());
  return weight;
}

bool is_unfilled(const Tensor& x) { return x.impl().storage->unfilled() > 0; }

bool is_wholly_unfilled(const Tensor& x) {
  return is_unfilled(x) && x.impl().storage->unfilled() == x.numel();
}

}  // namespace weft::detail
