// The processes that mpirun started, or this one alone.
#pragma once

#include <weft/cpu.hpp>
#include <weft/nn/module.hpp>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <stdexcept>

#ifdef __linux__
#include <sched.h>
#include <unistd.h>
#endif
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
  static void average_gradients(const std::vector<weft::Tensor>& /*parameters*/, std::int64_t /*tokens*/) {}
};
#endif

struct Processes {
  Processes() {
    if (std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr) world.emplace();
  }
  int rank() const { return world ? world->rank() : 0; }
  int size() const { return world ? world->size() : 1; }
  int local_rank() const { return world ? world->local_rank() : 0; }
  double sum(double value) { return world ? world->sum(value) : value; }

  /// The processes on a machine share its cores out, unless mpirun has bound each to cores of its own.
  int share_of_threads() const {
    if (!world || std::getenv("OMP_NUM_THREADS") != nullptr) return weft::num_threads();
#ifdef __linux__
    cpu_set_t own{}, parents{};
    sched_getaffinity(0, sizeof own, &own);
    sched_getaffinity(getppid(), sizeof parents, &parents);
    if (!CPU_EQUAL(&own, &parents)) return weft::num_threads();
#endif
    return std::max((weft::num_threads() + world->local_rank()) / world->local_size(), 1);
  }

  std::optional<World> world;  ///< a lone process has none, as MPI is slow to start
};

}  // namespace examples
