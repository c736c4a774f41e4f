// The CPU or a GPU, as a value.
#pragma once

#include <iosfwd>
#include <string>

namespace weft {

namespace detail {
class Backend;
}

/// Where a tensor lives and is computed on. `cpu_device()` and `cuda_device()` give one.
class Device {
 public:
  /// For Weft's own use.
  explicit Device(detail::Backend& backend) : backend_(&backend) {}

  /// Waits until all the work queued on the device is done.
  void synchronize() const;

  /// Returns the device's cached, unused memory to the system.
  void empty_cache() const;

  bool operator==(const Device&) const = default;

  /// For Weft's own use.
  detail::Backend& backend() const { return *backend_; }

 private:
  detail::Backend* backend_;
};

/// Such as `cpu` or `cuda:0`.
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace weft
