// The generic tests, for any row on any device. They need no test framework.
#pragma once

#include "tests/ops/table/table.hpp"

namespace weft::table {

// Runs every check on every sample of a row, and gives a line for each that failed, or "" where none did.
// One of the checks holds the device's values and gradients to the CPU's.
std::string failures(const Row& row, Device device);

// Builds a graph from samples of the table, chosen by the seed, and checks its first and second derivatives.
std::string random_graph_failure(std::uint32_t seed, Device device);

// A fresh, contiguous tensor. The same seed gives the same values in both float types and on all devices.
Tensor make(const Input& input, DType dtype, Device device, std::uint32_t seed);

}  // namespace weft::table
