// Each kernel covers all parameters, whose elements are cut into chunks that are numbered straight through.
#include "cuda/src/kernel.cuh"
#include "ops/kernels/formulas/updates.hpp"

#include <cfloat>
#include <vector>

namespace weft::detail::cuda {
namespace {

constexpr std::int64_t chunk_size = std::int64_t{4} * block_threads;

struct NoUpdate {};

template <class Update>
struct Entry {
  ParameterSlot slot;
  Update update;
  std::int64_t first_chunk;
};

// On the device.
template <class Update>
struct Table {
  const Entry<Update>* entries;
  std::int64_t size;
  std::int64_t chunks;

  // Calls `function(entry, element)` for this thread's share of all elements.
  template <class Function>
  __device__ void for_share(Function function) const {
    for (const std::int64_t chunk : block_share(chunks)) {
      const Entry<Update> entry = entries[owner_of(chunk)];
      const std::int64_t first = (chunk - entry.first_chunk) * chunk_size;
      const std::int64_t count = std::min(entry.slot.count - first, std::int64_t{chunk_size});
      for (const std::int64_t i : thread_share(count)) function(entry, first + i);
    }
  }

  __device__ std::int64_t owner_of(std::int64_t chunk) const {
    std::int64_t low = 0;
    for (std::int64_t high = size; high - low > 1;) {
      const std::int64_t middle = (low + high) / 2;
      if (entries[middle].first_chunk <= chunk) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// Uploads the slots, each with `update_for(slot)`, and calls `function(table)`.
template <class UpdateFor, class Function>
void with_table(Stream& stream, std::span<const ParameterSlot> slots, UpdateFor update_for,
                Function function) {
  using Update = decltype(update_for(slots[0]));
  std::vector<Entry<Update>> entries;
  entries.reserve(slots.size());
  std::int64_t chunks = 0;
  for (const ParameterSlot& slot : slots) {
    entries.push_back({slot, update_for(slot), chunks});
    chunks += divide_up(slot.count, chunk_size);
  }
  const Scratch<Entry<Update>> on_device(stream, entries);
  function(Table<Update>{on_device.data(), std::ssize(entries), chunks});
}

template <class T>
__device__ T& element(void* data, std::int64_t at) {
  return static_cast<T*>(data)[at];
}

template <class T, class Update>
__global__ void update_kernel(Table<Update> table) {
  table.for_share([](const Entry<Update>& entry, std::int64_t at) {
    const ParameterSlot& slot = entry.slot;
    Single<T> parameter = element<T>(slot.parameter, at);
    Single<T> moments[most_moments];
    for (int i = 0; i < most_moments; ++i) {
      moments[i] = slot.moments[i] != nullptr ? element<T>(slot.moments[i], at) : 0;
    }
    entry.update(parameter, Single<T>(element<T>(slot.gradient, at)), moments[0], moments[1], moments[2]);
    element<T>(slot.parameter, at) = parameter.value;
    for (int i = 0; i < most_moments; ++i) {
      if (slot.moments[i] != nullptr) element<T>(slot.moments[i], at) = moments[i].value;
    }
  });
}

template <template <class> class Formula, class Step>
bool update_all(Stream& stream, DType dtype, const Step& step, std::span<const ParameterSlot> slots) {
  with_float_type(dtype, [&]<class T>(T) {
    const auto update_for = [&](const ParameterSlot& slot) { return Formula<T>(step, slot.step); };
    with_table(stream, slots, update_for,
               [&](auto table) { launch(stream, {table.chunks}, update_kernel<T, Formula<T>>, table); });
  });
  return true;
}

// Of the gradients, and of the gradients times `Clipping::shrink` in case that overflows.
struct Squares {
  double plain;
  double shrunk;
};

template <class T>
__global__ void squares_kernel(Table<NoUpdate> table, Squares* block_sums) {
  Squares sum{0, 0};
  table.for_share([&](const Entry<NoUpdate>& entry, std::int64_t at) {
    const double gradient = element<T>(entry.slot.gradient, at);
    sum.plain += gradient * gradient;
    // The squares of floats cannot overflow a double.
    if constexpr (sizeof(T) == sizeof(double)) {
      const double shrunk = gradient * formula::Clipping<T>::shrink;
      sum.shrunk += shrunk * shrunk;
    }
  });
  sum = {block_reduce(sum.plain, Sum{}), block_reduce(sum.shrunk, Sum{})};
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

// On the grid of `squares_kernel`. Every block adds up the norm for itself, which saves a launch.
template <class T>
__global__ void clip_kernel(Table<NoUpdate> table, const Squares* block_sums, double max_norm, T* norm) {
  Squares sum{0, 0};
  for (const std::int64_t block : thread_share(gridDim.x)) {
    sum.plain += block_sums[block].plain;
    sum.shrunk += block_sums[block].shrunk;
  }
  sum = {block_reduce(sum.plain, Sum{}), block_reduce(sum.shrunk, Sum{})};
  const bool overflows = sizeof(T) == sizeof(double) && sum.plain > DBL_MAX;
  const formula::Clipping<T> clipping(overflows ? sum.shrunk : sum.plain, overflows, max_norm);
  if (blockIdx.x == 0 && threadIdx.x == 0) *norm = clipping.norm;
  if (clipping.changes_nothing) return;
  table.for_share([&](const Entry<NoUpdate>& entry, std::int64_t at) {
    T& gradient = element<T>(entry.slot.gradient, at);
    gradient = clipping(gradient);
  });
}

}  // namespace

bool CudaBackend::sgd(DType dtype, const SgdStep& step, std::span<const ParameterSlot> slots) {
  return update_all<formula::SgdUpdate>(stream_, dtype, step, slots);
}

bool CudaBackend::adam(DType dtype, const AdamStep& step, std::span<const ParameterSlot> slots) {
  return update_all<formula::AdamUpdate>(stream_, dtype, step, slots);
}

bool CudaBackend::rmsprop(DType dtype, const RmspropStep& step, std::span<const ParameterSlot> slots) {
  return update_all<formula::RmspropUpdate>(stream_, dtype, step, slots);
}

bool CudaBackend::clip_gradients(DType dtype, double max_norm, std::span<const ParameterSlot> slots,
                                 void* norm) {
  constexpr std::int64_t most_blocks = 1024;
  const auto no_update = [](const ParameterSlot& /*slot*/) { return NoUpdate{}; };
  with_table(stream_, slots, no_update, [&](Table<NoUpdate> table) {
    const Grid grid = reducing_grid(std::clamp<std::int64_t>(table.chunks, 1, most_blocks), chunk_size);
    const Scratch<Squares> block_sums(stream_, grid.blocks);
    with_float_type(dtype, [&]<class T>(T) {
      launch(stream_, grid, squares_kernel<T>, table, block_sums.data());
      launch(stream_, grid, clip_kernel<T>, table, block_sums.data(), max_norm, norm);
    });
  });
  return true;
}

}  // namespace weft::detail::cuda
