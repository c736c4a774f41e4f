// Data-parallel training over MPI: the library weft-mpi.
#pragma once

#include <weft/nn/module.hpp>

#include <cstdint>
#include <set>
#include <vector>

namespace weft::mpi {

/// The processes that `mpirun` started, or this one alone. Make one, once, and use it on that thread.
/// Every rank must make the same calls in the same order. Where one does not, or leaves early, the others
/// get an `Error`; an exception that destroys the `World` ends the whole job when this process exits.
class World {
 public:
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  /// This process's number, from 0, and the number of processes.
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// As `rank` and `size`, among the processes on this machine: for choosing a GPU or a share of the cores.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  /// Gives every rank the parameters and buffers of rank 0.
  void broadcast_parameters(nn::Module& model);

  /// Replaces each gradient by the ranks' mean, weighted by `tokens`: the number of terms in this rank's mean
  /// loss. A rank with nothing to do passes 0. Gives the tokens of all ranks together. The first call refuses
  /// weights that differ between the ranks.
  std::int64_t average_gradients(const std::vector<Tensor>& parameters, std::int64_t tokens);

  /// The sum over the ranks, for a loss, a count or a vote to stop.
  double sum(double value);

 private:
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  int exceptions_at_start_ = 0;
  bool out_of_step_ = false;
  std::set<std::uint64_t> compared_;  // the weights that all ranks were found to share
};

}  // namespace weft::mpi
