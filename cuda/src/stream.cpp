#include "cuda/src/stream.hpp"

#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <vector>

namespace weft::detail::cuda {
namespace {

// Pinned memory cannot be swapped out, so larger uploads wait for the device rather than take a copy.
constexpr std::size_t max_pinned_upload = std::size_t{64} << 20;
constexpr std::size_t max_pinned_cache = 4 * max_pinned_upload;

// Null when memory has run out, which is an error that CUDA recovers from.
void* unless_exhausted(cudaError_t status, void* data, const char* call) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check_call(status, call);
  return data;
}

void* obtain_pinned(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMallocHost(&data, bytes);
  return unless_exhausted(status, data, "cudaMallocHost");
}

}  // namespace

void check_call(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later call would be blamed as well
  refuse("CUDA failed in {}: {}", call, cudaGetErrorString(status));
}

Stream::Stream(int device)
    : device_(device),
      exact_(std::getenv("WEFT_CUDA_NO_CACHE") != nullptr),
      memory_([this](std::size_t bytes) { return obtain(bytes); }, [this](Block block) { give_back(block); },
              std::numeric_limits<std::size_t>::max()),
      pinned_(obtain_pinned, [](Block block) { cudaFreeHost(block.data); }, max_pinned_cache) {
  enter();
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check_call(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
    return value;
  };
  check(attribute(cudaDevAttrMemoryPoolsSupported) != 0,
        "expected a GPU with memory pools, which some virtual GPUs lack");
  multiprocessors_ = attribute(cudaDevAttrMultiProcessorCount);
  max_blocks_ = std::int64_t{multiprocessors_} * attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
  can_cooperate_ = attribute(cudaDevAttrCooperativeLaunch) != 0;
  max_shared_bytes_ = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  check_call(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");

  const IndexFault none;
  fault_ = static_cast<IndexFault*>(allocate(sizeof none).data);
  upload(fault_, &none, sizeof none);
  const std::vector<unsigned> zeros(max_blocks_);
  counters_ = static_cast<unsigned*>(allocate(std::span(zeros).size_bytes()).data);
  upload(counters_, zeros.data(), std::span(zeros).size_bytes());
}

cudaStream_t Stream::enter() const {
  check_call(cudaSetDevice(device_), "cudaSetDevice");
  return stream_;
}

void* Stream::obtain(std::size_t bytes) const {
  void* data = nullptr;
  cudaError_t status = cudaMallocAsync(&data, bytes, enter());
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    // CUDA's pool gives up what was freed only at a wait.
    check_call(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
    status = cudaMallocAsync(&data, bytes, stream_);
  }
  return unless_exhausted(status, data, "cudaMallocAsync");
}

// Destructors cannot throw. These calls fail only once the device is lost, which the next call reports, or
// as the process ends.
void Stream::give_back(Block block) const noexcept {
  if (cudaSetDevice(device_) == cudaSuccess) cudaFreeAsync(block.data, stream_);
}

Block Stream::allocate(std::size_t bytes) {
  if (!exact_) return memory_.allocate(bytes);
  void* data = obtain(std::max<std::size_t>(bytes, 1));
  check(data != nullptr, "out of memory: could not allocate {} bytes", bytes);
  return {.data = data, .bytes = bytes};
}

void Stream::release(Block block) noexcept { exact_ ? give_back(block) : memory_.release(block); }

void Stream::empty_cache() {
  memory_.clear();
  // CUDA's own pool returns its free memory when the stream is waited for.
  check_call(cudaStreamSynchronize(enter()), "cudaStreamSynchronize");
  const std::lock_guard lock(transfer_mutex_);
  reclaim_transfers();
  pinned_.clear();
}

// A copy from ordinary memory may wait for the stream; one from pinned memory does not.
void Stream::upload(void* device, const void* host, std::size_t bytes) {
  if (bytes == 0) return;
  enter();
  if (bytes > max_pinned_upload) {
    check_call(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream_), "cudaMemcpyAsync");
    return check_call(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  }

  const std::lock_guard lock(transfer_mutex_);
  reclaim_transfers();
  Transfer transfer{.pinned = pinned_.allocate(bytes), .done = nullptr};
  std::memcpy(transfer.pinned.data, host, bytes);
  check_call(cudaEventCreateWithFlags(&transfer.done, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  transfers_.push_back(transfer);
  check_call(cudaMemcpyAsync(device, transfer.pinned.data, bytes, cudaMemcpyHostToDevice, stream_),
             "cudaMemcpyAsync");
  check_call(cudaEventRecord(transfer.done, stream_), "cudaEventRecord");
}

void Stream::reclaim_transfers() {
  while (!transfers_.empty()) {
    const Transfer oldest = transfers_.front();
    const cudaError_t status = cudaEventQuery(oldest.done);
    if (status == cudaErrorNotReady) return;
    check_call(status, "cudaEventQuery");
    transfers_.pop_front();
    pinned_.release(oldest.pinned);
    check_call(cudaEventDestroy(oldest.done), "cudaEventDestroy");
  }
}

void Stream::download(void* host, const void* device, std::size_t bytes) {
  if (bytes > 0) {
    check_call(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, enter()), "cudaMemcpyAsync");
  }
  synchronize();
}

void Stream::synchronize() {
  IndexFault fault;
  check_call(cudaMemcpyAsync(&fault, fault_, sizeof fault, cudaMemcpyDeviceToHost, enter()),
             "cudaMemcpyAsync");
  check_call(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  if (fault.raised == 0) return;

  const IndexFault none;
  upload(fault_, &none, sizeof none);
  refuse("{} out of range in an earlier op on cuda:{}: expected one in [0, {}), but got {}",
         fault.is_target ? "target" : "index", device_, fault.size, fault.index);
}

}  // namespace weft::detail::cuda
