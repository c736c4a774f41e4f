// MPI's calls are not checked: by its default, an error in one ends the job with MPI's own message.
#include <weft/autograd.hpp>
#include <weft/cpu.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/mpi.hpp>

#include "engine/src/graph/leaf.hpp"

#include <mpi.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <thread>
#include <unordered_set>

// NOLINTBEGIN(bugprone-casting-through-void): Open MPI's constants are such casts
namespace weft::mpi {

using namespace detail;

namespace {

constexpr std::int64_t bucket_bytes = 1 << 22;
constexpr std::int64_t max_message = 1 << 28;  // MPI counts in ints

enum class Call : std::uint8_t { broadcast_parameters, average_gradients, sum, leave };

const char* describe(Call call) {
  constexpr std::array names{"is in broadcast_parameters", "is in average_gradients", "is in sum",
                             "has left"};
  return names[static_cast<std::size_t>(call)];
}

// Every call starts with each rank saying what it is about to do, so that a disagreement is an error on all
// of them and not a hang.
struct Announcement {
  Call call;
  std::uint64_t layout = 0;
  double value = 0;
  std::uint64_t weights = 0;  // their hash, or 0 where it was not taken
};

std::vector<Announcement> exchange_announcements(const Announcement& own) {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  std::vector<Announcement> all(size);
  MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
  return all;
}

// Gives the sum of the ranks' values, added in one order everywhere.
double agree(const Announcement& own, bool& out_of_step) {
  check(!out_of_step, "expected ranks that make the same calls, but they disagreed earlier");
  const std::vector<Announcement> all = exchange_announcements(own);
  double total = 0;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const Announcement& other = all[rank];
    out_of_step = other.call != own.call || other.layout != own.layout;
    check(other.call == own.call, "expected every rank to make this call, but rank {} {}", rank,
          describe(other.call));
    check(other.layout == own.layout,
          "expected the same shapes and dtypes on every rank, but rank {} has others", rank);
    total += other.value;
  }
  // Every rank compares the same hashes, so all of them refuse or none.
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    check(all[rank].weights == all[0].weights || all[rank].weights == 0 || all[0].weights == 0,
          "expected the same weights on every rank, but rank {} has others than rank 0; call "
          "broadcast_parameters first",
          rank);
  }
  return total;
}

// FNV-1a, a number at a time.
struct Hash {
  void mix(std::uint64_t number) { value = (value ^ number) * 0x100000001B3; }

  std::uint64_t value = 0xCBF29CE484222325;
};

// Of the dtypes and shapes.
std::uint64_t layout_of(const std::vector<Tensor>& tensors) {
  Hash hash;
  for (const Tensor& x : tensors) {
    hash.mix(static_cast<std::uint64_t>(x.dtype()));
    hash.mix(x.dim());
    for (const std::int64_t size : x.shape()) hash.mix(size);
  }
  return hash.value;
}

// In two halves, or any two changes of sign would cancel in the top bit.
std::uint64_t hash_of_values(const std::vector<Tensor>& tensors) {
  Hash hash;
  for (const Tensor& x : tensors) {
    for (const double value : x.to_vector<double>()) {
      const auto bits = std::bit_cast<std::uint64_t>(value);
      hash.mix(bits >> 32U);
      hash.mix(bits & 0xFFFFFFFFU);
    }
  }
  return hash.value;
}

// Neighbouring tensors of one dtype, which travel together.
using Bucket = std::vector<Tensor>;

std::vector<Bucket> in_buckets(const std::vector<Tensor>& tensors) {
  std::vector<Bucket> buckets;
  std::int64_t room = 0;
  for (const Tensor& x : tensors) {
    const std::int64_t bytes = x.numel() * element_size(x.dtype());
    if (buckets.empty() || bytes > room || x.dtype() != buckets.back().front().dtype()) {
      buckets.emplace_back();
      room = bucket_bytes;
    }
    buckets.back().push_back(x);
    room -= bytes;
  }
  return buckets;
}

// Host memory for a bucket, so that MPI need know nothing of devices, and a view of it for each tensor.
struct Staging {
  explicit Staging(const Bucket& bucket) {
    std::int64_t count = 0;
    for (const Tensor& x : bucket) count += x.numel();
    flat = allocate({count}, bucket.front().dtype(), cpu_device());
    std::int64_t offset = 0;
    for (const Tensor& x : bucket) {
      parts.push_back(alias(flat, x.shape(), contiguous_strides(x.shape()), offset));
      offset += x.numel();
    }
  }

  Tensor flat;
  std::vector<Tensor> parts;
};

template <class Send>
void in_messages(const Tensor& flat, const Send& send) {
  for (std::int64_t done = 0; done < flat.numel(); done += max_message) {
    send(view_of(flat).as<std::byte>() + done * element_size(flat.dtype()),
         static_cast<int>(std::min(max_message, flat.numel() - done)));
  }
}

MPI_Datatype mpi_type(DType dtype) {
  if (is_floating_point(dtype)) return dtype == DType::float32 ? MPI_FLOAT : MPI_DOUBLE;
  return dtype == DType::int64 ? MPI_INT64_T : MPI_BYTE;
}

void abort_job() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::cout.flush();
  std::cerr << fmt::format("weft-mpi: rank {} failed, so the job ends\n", rank);
  // MPICH's launcher drops the output that it has not yet passed on.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

}  // namespace

World::World() : exceptions_at_start_(std::uncaught_exceptions()) {
  const Op op("mpi::World");
  int initialized = 0;
  MPI_Initialized(&initialized);
  check(initialized == 0, "expected to be made once, but MPI was started before");
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  MPI_Comm machine{};
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &local_rank_);
  MPI_Comm_size(machine, &local_size_);
  MPI_Comm_free(&machine);
}

World::~World() {
  if (size_ > 1 && std::uncaught_exceptions() > exceptions_at_start_) {
    // Not at once: the handler that is about to run has the reason to print.
    if (std::atexit(abort_job) != 0) abort_job();
    return;
  }
  if (!out_of_step_) exchange_announcements({Call::leave});
  MPI_Finalize();
}

void World::broadcast_parameters(nn::Module& model) {
  const Op op("broadcast_parameters");
  std::vector<Tensor> tensors = model.parameters();
  for (const auto& [name, buffer] : model.named_buffers()) tensors.push_back(buffer);
  agree({Call::broadcast_parameters, layout_of(tensors)}, out_of_step_);

  const NoGrad no_grad;
  for (const Bucket& bucket : in_buckets(tensors)) {
    const Staging staging(bucket);
    for (std::size_t i = 0; rank_ == 0 && i < bucket.size(); ++i) copy_(staging.parts[i], bucket[i]);
    in_messages(staging.flat, [&](void* data, int count) {
      MPI_Bcast(data, count, mpi_type(staging.flat.dtype()), 0, MPI_COMM_WORLD);
    });
    for (std::size_t i = 0; rank_ != 0 && i < bucket.size(); ++i) copy_(bucket[i], staging.parts[i]);
  }
}

std::int64_t World::average_gradients(const std::vector<Tensor>& parameters, std::int64_t tokens) {
  const Op op("average_gradients");
  check(tokens >= 0, "expected tokens of at least 0, but got {}", tokens);
  for (const Tensor& parameter : parameters) check_floating(parameter, "a parameter");
  const auto weight = static_cast<double>(tokens);
  // Weights that start alike stay alike, as they get the same gradients.
  auto is_compared = [&](const Tensor& parameter) { return compared_.contains(record_of(parameter).birth); };
  const bool has_new_weights = size_ > 1 && !std::ranges::all_of(parameters, is_compared);
  const std::uint64_t weights = has_new_weights ? hash_of_values(parameters) : 0;
  const double total = agree({Call::average_gradients, layout_of(parameters), weight, weights}, out_of_step_);
  if (has_new_weights) {
    for (const Tensor& parameter : parameters) compared_.insert(record_of(parameter).birth);
  }

  // A gradient that no rank has stays undefined, so that optimizers pass it over as they do in one process.
  auto contributes = [&](const Tensor& parameter) { return tokens > 0 && parameter.grad().defined(); };
  std::vector<int> holders(parameters.size());
  std::ranges::transform(parameters, holders.begin(), contributes);
  MPI_Allreduce(MPI_IN_PLACE, holders.data(), static_cast<int>(holders.size()), MPI_INT, MPI_SUM,
                MPI_COMM_WORLD);
  std::vector<Tensor> trained;
  std::unordered_set<const TensorImpl*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (holders[i] == 0) parameters[i].set_grad({});
    if (holders[i] > 0 && seen.insert(&parameters[i].impl()).second) trained.push_back(parameters[i]);
  }

  const NoGrad no_grad;
  for (const Bucket& bucket : in_buckets(trained)) {
    const Staging staging(bucket);
    for (std::size_t i = 0; i < bucket.size(); ++i) {
      if (contributes(bucket[i])) {
        copy_(staging.parts[i], bucket[i].grad());
      } else {
        zero_(staging.parts[i]);
      }
    }
    mul_(staging.flat, weight / total);
    in_messages(staging.flat, [&](void* data, int count) {
      MPI_Allreduce(MPI_IN_PLACE, data, count, mpi_type(staging.flat.dtype()), MPI_SUM, MPI_COMM_WORLD);
    });
    for (std::size_t i = 0; i < bucket.size(); ++i) {
      substitute_gradient(bucket[i], to(staging.parts[i], bucket[i].device()));
    }
  }
  return static_cast<std::int64_t>(total);
}

double World::sum(double value) {
  const Op op("mpi::World::sum");
  return agree({.call = Call::sum, .value = value}, out_of_step_);
}

}  // namespace weft::mpi
// NOLINTEND(bugprone-casting-through-void)
