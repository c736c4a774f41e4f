// Barriers among the blocks of one kernel. Each group of blocks uses one of the stream's counters, and all
// threads of a block call these together. What any of them wrote before a barrier can be read after it, with
// `__ldcg`: the block's barrier orders the writes before its first thread's release, and that thread's
// acquire before the reads.
//
// A counter's low 31 bits are 0 between barriers, so that it never has to be cleared.
#pragma once

#include "cuda/src/kernel.cuh"

#include <cuda/atomic>

namespace weft::detail::cuda {

using Counter = ::cuda::atomic_ref<unsigned, ::cuda::thread_scope_device>;

inline constexpr unsigned top_bit = 1U << 31;

// What a block adds to the counter. All together add the top bit, which so flips when the last has come.
__device__ inline unsigned share_of_count(std::int64_t member, std::int64_t members) {
  return member == 0 ? top_bit - static_cast<unsigned>(members - 1) : 1;
}

// Whether this block is the last of its group to come here. It does not wait. `flag` is in shared memory.
__device__ inline bool comes_last(unsigned& counter, std::int64_t member, std::int64_t members, bool& flag) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const unsigned share = share_of_count(member, members);
    const unsigned before = Counter(counter).fetch_add(share, ::cuda::memory_order_acq_rel);
    flag = ((before ^ (before + share)) & top_bit) != 0;
  }
  __syncthreads();
  return flag;
}

// Waits for all blocks of the group. Only for a kernel of `launch_cooperative`.
__device__ inline void wait_for_all(unsigned& counter, std::int64_t member, std::int64_t members) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const Counter count(counter);
    const unsigned before = count.fetch_add(share_of_count(member, members), ::cuda::memory_order_release);
    while (((count.load(::cuda::memory_order_acquire) ^ before) & top_bit) == 0) continue;
  }
  __syncthreads();
}

// Queues a kernel whose blocks all run at once, with up to `max_shared_bytes()` each. Gives false, with
// nothing queued, where the device cannot hold them all, as when it is shared between processes.
template <class... Parameters, class... Arguments>
bool launch_cooperative(const Stream& stream, Grid grid, void (*kernel)(Parameters...),
                        const Arguments&... arguments) {
  if (!stream.can_cooperate() || grid.blocks > stream.max_blocks()) return false;
  cudaLaunchAttribute cooperative{};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  cudaLaunchConfig_t config = config_for(stream, grid);
  config.attrs = &cooperative;
  config.numAttrs = 1;
  // Always the same, so that no host thread lowers it under another's launch.
  check_call(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, stream.max_shared_bytes()),
      "cudaFuncSetAttribute");

  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...);
  if (status == cudaErrorCooperativeLaunchTooLarge) {
    cudaGetLastError();
    return false;
  }
  check_call(status, "a cooperative launch");
  return true;
}

}  // namespace weft::detail::cuda
