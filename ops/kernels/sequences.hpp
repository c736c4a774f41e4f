// The contracts of the kernels that treat each sequence of a packed batch alone.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

struct Sequences {
  std::int64_t count;           // B
  std::int64_t tokens;          // N
  const std::int64_t* offsets;  // [B + 1], in the device's memory
};

// NaN wins in `max`, where ties share the gradient and no sequence is empty. Only `max` has a backward
// kernel.
enum class Pooling : std::uint8_t { sum, max };

struct SequencePooling {
  Pooling kind;
  DType dtype;
  Sequences sequences;
  std::int64_t width;
  const void* input;  // [N, width]
  void* output;       // [B, width]
};

// h[t] = a[t] * h[t - 1] + b[t], over B sequences of N tokens that lie one after another.
struct LinearScan {
  DType dtype;
  std::int64_t sequences;
  std::int64_t tokens;
  std::int64_t width;
  const std::int64_t* offsets;  // [B + 1], each sequence's first token; null where the lengths are equal
  bool reverse;
  const void* a;        // [N, width]
  const void* b;        // [N, width]; unused by backward
  const void* initial;  // [B, width], or null for zeros
  void* h;              // [N, width], written by forward

  constexpr std::int64_t start(std::int64_t sequence) const {
    return offsets != nullptr ? offsets[sequence] : tokens / sequences * sequence;
  }
};

struct LinearScanGradients {
  const void* h;
  // None of these is null.
  void* a;
  void* b;
  void* initial;
};

}  // namespace weft::detail
