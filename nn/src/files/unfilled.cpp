#include "nn/src/files/unfilled.hpp"

#include <weft/cpu.hpp>

#include "engine/src/memory/storage.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace weft::detail {
namespace {

// Hands whole pages back to the system, which supplies zeros when they are next touched.
void clear_lazily(void* data, std::size_t bytes) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(data) % page == 0;  // as all large tensors are
  std::size_t lazy = is_aligned ? bytes / page * page : 0;
  if (lazy > 0 && madvise(data, lazy, MADV_DONTNEED) != 0) lazy = 0;
  std::memset(static_cast<std::byte*>(data) + lazy, 0, bytes - lazy);
}

}  // namespace

// Writes are only counted, so the weight holds zeros in case some of them overlap.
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
