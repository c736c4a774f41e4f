#include <weft/device.hpp>
#include <weft/dtype.hpp>
#include <weft/precision.hpp>

#include "engine/src/tensor/backend.hpp"
#include "engine/src/tensor/op.hpp"

#include <atomic>
#include <ostream>

namespace weft {

void detail::refuse_dtype(DType dtype, const char* expected) {
  if (dtype > DType::float64) refuse("expected {}, but got DType({})", expected, static_cast<int>(dtype));
  refuse("expected {}, but got {}", expected, dtype);
}

void detail::refuse_beyond_int64(std::uint64_t value) {
  refuse("expected a value that int64 can hold, but got {}", value);
}

std::string to_string(DType dtype) { return detail::traits_of(dtype).name; }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

void Device::synchronize() const { backend_->synchronize(); }
void Device::empty_cache() const { backend_->empty_cache(); }

std::string to_string(Device device) { return device.backend().name(); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

namespace {

std::atomic<Precision> matmul_precision = Precision::highest;

}  // namespace

void set_float32_matmul_precision(Precision precision) {
  const detail::Op op("set_float32_matmul_precision");
  detail::check(precision <= Precision::medium, "expected highest, high or medium, but got number {}",
                static_cast<int>(precision));
  matmul_precision = precision;
}

Precision get_float32_matmul_precision() { return matmul_precision.load(std::memory_order_relaxed); }

}  // namespace weft
