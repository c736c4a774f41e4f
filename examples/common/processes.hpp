#pragma once

#include <weft/nn/module.hpp>

#include <cstdlib>
#include <optional>
#include <stdexcept>

#ifdef WEFT_WITH_MPI
#include <weft/mpi.hpp>
#endif

namespace examples {

#ifdef WEFT_WITH_MPI
using weft::mpi::World;
#else
/// Stands in for `mpi::World`, and refuses to be made.
struct World {
  World() { throw std::runtime_error("this build has no MPI; configure it with -Dmpi=enabled"); }
  static int rank() { return 0; }
  static int size() { return 1; }
  static int local_rank() { return 0; }
  static int local_size() { return 1; }
  static double sum(double value) { return value; }
  static void broadcast_parameters(weft::nn::Module& /*model*/) {}
  static std::int64_t average_gradients(const std::vector<weft::Tensor>& /*all*/, std::int64_t tokens) {
    return tokens;
  }
};
#endif

/// The processes that mpirun started. A lone process has no `world`, as MPI is slow to start.
struct Processes {
  Processes() {
    if (std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr) world.emplace();
  }
  int rank() const { return world ? world->rank() : 0; }
  int size() const { return world ? world->size() : 1; }
  double sum(double value) { return world ? world->sum(value) : value; }

  std::optional<World> world;
};

}  // namespace examples
