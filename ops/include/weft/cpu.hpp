// The CPU as a device: its threads and its instruction set.
#pragma once

#include <weft/device.hpp>

#include <string>

namespace weft {

/// The device that tensors are made on unless another is named.
Device cpu_device();

/// The most threads that a CPU kernel uses when this thread calls it.
int num_threads();

/// Sets `num_threads()` for the whole process. It starts as `OMP_NUM_THREADS`, or else as the number of CPUs
/// that the process may use, within its container's quota. A build without OpenMP starts at 1, and runs on
/// the calling thread whatever the number.
void set_num_threads(int count);

/// Lowers `num_threads()` to at most `count` until the end of the scope, on this thread alone. With
/// `ThreadLimit{1}` every kernel runs on the calling thread, which never waits for another.
class ThreadLimit {
 public:
  [[nodiscard]] explicit ThreadLimit(int count);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

/// The vector instructions in use: "avx512", "avx2" or "baseline". The best that the processor has is
/// chosen, unless the environment variable `WEFT_CPU_TARGET` names another.
std::string cpu_target();

/// OpenBLAS's name for the kernels that it chose, or "none" in a build without it.
std::string blas_kernel();

}  // namespace weft
