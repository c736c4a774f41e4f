// One GPU's queue of work, and the memory that is ordered by it.
#pragma once

#include "engine/src/memory/block_cache.hpp"

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <span>

namespace weft::detail::cuda {

// Throws unless the call succeeded.
void check_call(cudaError_t status, const char* call);

// A kernel cannot throw, so it leaves the first bad index here for the next wait to report.
struct IndexFault {
  int raised = 0;
  bool is_target = false;  // a class, not a position
  std::int64_t index = 0;
  std::int64_t size = 0;
};

// All host threads share the stream, so memory can be handed out again as soon as its last use is queued.
class Stream {
 public:
  explicit Stream(int device);

  int device() const { return device_; }

  // Makes the device this thread's current one, as each call on the stream needs.
  cudaStream_t enter() const;

  // Enough blocks to keep the device full. Kernels loop over whatever is beyond.
  std::int64_t max_blocks() const { return max_blocks_; }

  int multiprocessors() const { return multiprocessors_; }
  // Whether a launch can ask that all its blocks run at once, and the shared memory that each may then have.
  bool can_cooperate() const { return can_cooperate_; }
  int max_shared_bytes() const { return max_shared_bytes_; }

  IndexFault* fault() const { return fault_; }

  // `max_blocks()` counters for barriers among the blocks of a kernel. See barrier.cuh.
  unsigned* counters() const { return counters_; }

  Block allocate(std::size_t bytes);
  void release(Block block) noexcept;
  void empty_cache();

  // Does not wait, and leaves `host` free to change at once.
  void upload(void* device, const void* host, std::size_t bytes);
  void download(void* host, const void* device, std::size_t bytes);
  void synchronize();

 private:
  struct Transfer {
    Block pinned;
    cudaEvent_t done;
  };

  void* obtain(std::size_t bytes) const;
  void give_back(Block block) const noexcept;
  void reclaim_transfers();

  int device_;
  cudaStream_t stream_ = nullptr;
  std::int64_t max_blocks_ = 0;
  int multiprocessors_ = 0;
  bool can_cooperate_ = false;
  int max_shared_bytes_ = 0;
  bool exact_;  // no cache, so that a memory checker knows where each tensor ends
  BlockCache memory_;
  IndexFault* fault_ = nullptr;
  unsigned* counters_ = nullptr;

  std::mutex transfer_mutex_;
  BlockCache pinned_;
  std::deque<Transfer> transfers_;  // oldest first
};

// Device memory for the work that is queued while it lives.
template <class T>
class Scratch {
 public:
  Scratch(Stream& stream, std::int64_t count)
      : stream_(stream), block_(count == 0 ? Block{} : stream.allocate(count * sizeof(T))) {}
  Scratch(Stream& stream, std::span<const T> host) : Scratch(stream, std::ssize(host)) {
    stream.upload(block_.data, host.data(), host.size_bytes());
  }
  ~Scratch() {
    if (block_.data != nullptr) stream_.release(block_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Null when empty.
  T* data() const { return static_cast<T*>(block_.data); }

 private:
  Stream& stream_;
  Block block_;
};

}  // namespace weft::detail::cuda
