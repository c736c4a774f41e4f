// What `./run bench ops` times: single ops, written once for Weft and once for PyTorch. An op needs no case.
#pragma once

#include <weft/weft.hpp>

namespace weft::bench {

// Matrices are [rows, columns]. The first five have the dtype under test, and gradients if it is floating.
struct Inputs {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Tensor a{};                                             // normal; the one that is transposed
  Tensor b{};                                             // normal; the one that is broadcast
  Tensor p{};                                             // positive, and laid out like a
  Tensor v{};                                             // [columns]
  Tensor w{};                                             // [16, columns]
  Tensor d{};                                             // to write into
  Tensor q{};                                             // probabilities
  Tensor m{};                                             // booleans, laid out like b
  Tensor i{};                                             // a column number for each element
  Tensor r{};                                             // [rows] row numbers
  Tensor k{};                                             // [columns] column numbers
  Tensor t{};                                             // [rows] column numbers
  SequenceLayout sequences{std::vector<std::int64_t>()};  // a quarter of the rows, and the rest
  TensorOptions options{};

  Shape shape() const { return {rows, columns}; }
  PackedSequence packed() const { return {a, sequences}; }
};

struct Case {
  const char* op;
  const char* dtypes;  // those that are usual: f for float32, d for float64, i for int64, b for booleans
  const char* in_pytorch;
  Tensor (*run)(const Inputs&);
};

std::vector<Case> op_cases();

}  // namespace weft::bench
