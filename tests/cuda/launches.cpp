// Counts the kernels, products and uploads of a training step of each benchmark workload, at its real size.
// Usage: launches LENGTHS_FILE [--check]. It fails if a step waits or allocates, and with --check also if a
// step makes more calls than are written here.
#include <weft/cuda.hpp>

#include "tests/benchmarks/workloads.hpp"
#include "tests/cuda/emulator/emulator.hpp"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <iterator>

namespace {

struct Workload {
  bench::Spec spec;
  std::int64_t most_calls;
};

// The steps go round 16 batches. This is the most calls of any one, and all that a round waits and allocates.
struct Round {
  std::int64_t calls = 0;
  std::int64_t waits = 0;
  std::int64_t allocations = 0;
};

Round count_round(const bench::Step& step) {
  Round round;
  for (int batch = 0; batch < 16; ++batch) {
    const weft::emulator::Counts counts = weft::emulator::counts_of([&] { step(batch); });
    round = {std::max(round.calls, counts.calls()), round.waits + counts.waits,
             round.allocations + counts.allocations};
    weft::cuda_device().synchronize();
  }
  return round;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::ifstream file(arguments.at(0));
  const std::vector<std::int64_t> lengths(std::istream_iterator<std::int64_t>(file), {});
  const bool checks = arguments.back() == "--check";
  const std::vector<Workload> workloads{{{"char_lstm", 256, 2, 32, 64}, 33},
                                        {{"tagger_lstm", 128, 2, 32}, 46},
                                        {{"tagger_gru", 128, 2, 32}, 44},
                                        {{"encoder", 128, 4, 32}, 118},
                                        {{"gpt", 128, 4, 12, 64}, 116}};

  weft::emulator::count_only();
  bool passes = true;
  for (const auto& [spec, most_calls] : workloads) {
    const bench::Step step = bench::model_step(spec, lengths, weft::cuda_device());
    for (int warm_up = 0; warm_up < 2; ++warm_up) count_round(step);
    const Round counts = count_round(step);
    std::cout << spec.name << ": " << counts.calls << '\n';
    if (counts.waits == 0 && counts.allocations == 0 && (!checks || counts.calls <= most_calls)) continue;
    std::cerr << spec.name << ": expected at most " << most_calls
              << " calls, no wait and no allocation, but got " << counts.calls << ", " << counts.waits
              << " and " << counts.allocations << '\n';
    passes = false;
  }
  return passes ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "launches: " << error.what() << '\n';
  return 1;
}
