// Weft's side of bench.py: `workloads LENGTHS_FILE [cpu|cuda]` answers each line of its input with one line.
//   about                                               the vector target and the BLAS kernel
//   peak                                                FLOP/s
//   tf32 0|1                                            on a GPU, forbids or allows it
//   precision highest|medium                            sets that of float32 products
//   time|profile NAME WIDTH LAYERS BATCH LENGTH TRAIN STEPS   seconds a step
#include <weft/cpu.hpp>
#include <weft/error.hpp>
#include <weft/precision.hpp>
#include <weft/profiler.hpp>
#ifdef WEFT_WITH_CUDA
#include <weft/cuda.hpp>
#endif

#include "tests/benchmarks/workloads.hpp"

#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <optional>

namespace {

weft::Device device_named(const std::string& name) {
#ifdef WEFT_WITH_CUDA
  if (name == "cuda") return weft::cuda_device();
#endif
  if (name != "cpu") throw weft::Error("this build has no device called " + name);
  return weft::cpu_device();
}

void serve(const std::vector<std::int64_t>& lengths, weft::Device device) {
  bench::Spec current;
  bench::Step step;
  for (std::string request; std::cin >> request; std::cout << '\n' << std::flush) {
    if (request == "about") {
      std::cout << "vector target " << weft::cpu_target() << ", OpenBLAS kernel " << weft::blas_kernel();
      continue;
    }
    if (request == "peak") {
      std::cout << bench::fma_peak();
      continue;
    }
    if (request == "precision") {
      std::string name;
      std::cin >> name;
      weft::set_float32_matmul_precision(name == "medium" ? weft::Precision::medium
                                                          : weft::Precision::highest);
      std::cout << "set";
      continue;
    }
#ifdef WEFT_WITH_CUDA
    if (request == "tf32") {
      bool allowed = false;
      std::cin >> allowed;
      weft::set_float32_matmul_precision(allowed ? weft::Precision::high : weft::Precision::highest);
      std::cout << "set";
      continue;
    }
#endif

    bench::Spec spec;
    std::int64_t steps = 0;
    std::cin >> spec.name >> spec.width >> spec.layers >> spec.batch >> spec.length >> spec.train >> steps;
    if (spec != current) {
      current = spec;
      step = nullptr;
      step = spec.name.starts_with("product") ? bench::product_step(spec)
                                              : bench::model_step(spec, lengths, device);
    }

    std::optional<weft::Profiler> profiler;
    if (request == "profile") profiler.emplace();
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < steps; ++i) step(i);
    device.synchronize();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << taken.count() / static_cast<double>(steps);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::ifstream file(arguments.empty() ? "" : arguments[0]);
  const std::vector<std::int64_t> lengths(std::istream_iterator<std::int64_t>(file), {});
  if (lengths.empty()) throw weft::Error("expected a file of sentence lengths as the first argument");
  serve(lengths, device_named(arguments.size() > 1 ? arguments[1] : "cpu"));
} catch (const std::exception& error) {
  std::cerr << "workloads: " << error.what() << '\n';
  return 1;
}
