// The two ways to run a scan. They give the same results.
#pragma once

#include <weft/random.hpp>
#include <weft/scan.hpp>

#include "ops/kernels/formulas/philox.hpp"
#include "ops/src/scan/runs.hpp"

#include <optional>

namespace weft::detail::loops {

using Tensors = std::vector<Tensor>;

struct ScanInputs {
  PackedSequence tokens;
  Tensors state;
  Tensor numbers;                      // a `LayoutTable::loop`
  std::optional<RandomState> seeds{};  // set where the runs go side by side

  std::uint64_t seed_of_run(std::int64_t index) const {
    return philox::block(seeds.value_or(RandomState{}), index).first;
  }
};

ScanResult eager_scan(const ScanFunction& step, const ScanInputs& inputs, const Runs& runs);

// Gives nothing, and has changed nothing, where the step cannot be traced.
std::optional<ScanResult> traced_scan(const ScanFunction& step, const ScanInputs& inputs, const Runs& runs);

}  // namespace weft::detail::loops
