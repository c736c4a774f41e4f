#include <weft/device.hpp>

#include "engine/src/tensor/backend.hpp"

#include <ostream>

namespace weft {

void Device::synchronize() const { backend_->synchronize(); }
void Device::empty_cache() const { backend_->empty_cache(); }

std::string to_string(Device device) { return device.backend().name(); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace weft
