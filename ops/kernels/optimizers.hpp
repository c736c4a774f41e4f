// The contracts of the optimizers' kernels.
#pragma once

#include "engine/src/tensor/backend.hpp"

namespace weft::detail {

inline constexpr int most_moments = 3;

// One parameter in an optimizer's step. Lists of these are in host memory.
struct ParameterSlot {
  std::int64_t count;
  void* parameter = nullptr;
  void* gradient = nullptr;
  void* moments[most_moments] = {};  // in the order of the rule's formula; null where it has no use for one
  std::int64_t step = 1;             // counted from 1
};

struct SgdStep {
  double lr;
  double momentum;
  double dampening;
  double weight_decay;
  bool nesterov;

  bool operator==(const SgdStep&) const = default;
};

struct AdamStep {
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  bool decoupled;  // AdamW

  bool operator==(const AdamStep&) const = default;
};

struct RmspropStep {
  double lr;
  double alpha;
  double eps;
  double weight_decay;
  double momentum;
  bool centered;

  bool operator==(const RmspropStep&) const = default;
};

}  // namespace weft::detail
