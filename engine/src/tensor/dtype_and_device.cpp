#include <weft/dtype.hpp>

#include "engine/src/tensor/op.hpp"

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

}  // namespace weft
