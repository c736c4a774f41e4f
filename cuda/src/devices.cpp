#include <weft/cuda.hpp>

#include "cuda/src/backend.hpp"
#include "engine/src/tensor/op.hpp"

#include <map>
#include <mutex>
#include <sstream>

namespace weft {

using namespace detail;

namespace {

// Machine code runs on later GPUs of its own generation, and the last architecture's PTX on all later ones.
void check_architecture(int index) {
  int major = 0;
  int minor = 0;
  cuda::check_call(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index),
                   "cudaDeviceGetAttribute");
  cuda::check_call(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index),
                   "cudaDeviceGetAttribute");
  const int found = 10 * major + minor;
  std::istringstream architectures(WEFT_GPU_ARCHITECTURES);
  for (std::string name; std::getline(architectures, name, ',');) {
    const int built = std::stoi(name);
    if (built <= found && (built / 10 == major || architectures.eof())) return;
  }
  refuse(
      "expected a GPU that weft-cuda was built for ({}), but got compute capability {}.{}; build it with "
      "-Dgpu_architectures={}",
      WEFT_GPU_ARCHITECTURES, major, minor, found);
}

}  // namespace

std::string cuda::CudaBackend::name() const { return fmt::format("cuda:{}", stream_.device()); }

int cuda_device_count() {
  const Op op("cuda_device_count");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary ||
      status == cudaErrorNoDevice) {
    return 0;
  }
  cuda::check_call(status, "cudaGetDeviceCount");
  return count;
}

Device cuda_device(int index) {
  const Op op("cuda_device");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  check(status != cudaErrorInsufficientDriver && status != cudaErrorStubLibrary,
        "expected an NVIDIA driver for CUDA {}, but found no driver or an older one", CUDART_VERSION / 1000);
  check(status != cudaErrorNoDevice, "expected a CUDA device, but found no device");
  cuda::check_call(status, "cudaGetDeviceCount");
  check(index >= 0 && index < count, "expected a device index in [0, {}), but got {}", count, index);
  check_architecture(index);

  // Never destroyed, as tensors with static lifetime may outlive anything.
  static auto& backends = *new std::map<int, cuda::CudaBackend>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return Device(backends.try_emplace(index, index).first->second);
}

}  // namespace weft
