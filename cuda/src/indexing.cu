#include "cuda/src/offsets.cuh"

namespace weft::detail::cuda {
namespace {

// An `Indexing`, as kernels read it.
template <class T>
struct Pairs {
  OffsetCalculator<3> offsets;  // in the dense array, the index and the table's first slice
  T* dense;                     // null where there are only indices to check
  const std::int64_t* index;
  T* table;
  std::int64_t size;
  std::int64_t step;
};

template <class T>
Pairs<T> pairs_of(const Indexing& at) {
  // Indices into a table of empty rows pair no elements, but may still be out of range.
  const bool is_empty = at.dense.numel == 0;
  return {
      .offsets = offsets_in<3>(is_empty ? at.index.shape : at.dense.shape, {&at.dense, &at.index, &at.first}),
      .dense = is_empty ? nullptr : at.dense.as<T>(),
      .index = at.index.as<std::int64_t>(),
      .table = at.first.as<T>(),
      .size = at.size,
      .step = at.step};
}

// Calls `move(in_dense, in_table)` on this thread's pairs. An index out of range has null for the second.
template <class T, class Move>
__device__ void for_each_pair(const Pairs<T>& pairs, IndexFault* fault, Move move) {
  for (const std::int64_t element : grid_share(pairs.offsets.count)) {
    const auto at = pairs.offsets.of(element);
    const std::int64_t index = pairs.index[at[1]];
    const bool is_valid = in_range(index, pairs.size, fault);
    if (pairs.dense != nullptr) {
      move(pairs.dense + at[0], is_valid ? pairs.table + at[2] + index * pairs.step : nullptr);
    }
  }
}

template <class T>
__global__ void gather_kernel(const __grid_constant__ Pairs<T> pairs, IndexFault* fault) {
  for_each_pair(pairs, fault, [](T* dense, const T* table) { *dense = table != nullptr ? *table : T{}; });
}

template <class T>
__device__ void add_atomically(T* place, T value) {
  if constexpr (std::same_as<T, bool>) {
    if (value) *place = true;
  } else if constexpr (std::same_as<T, std::int64_t>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(place), static_cast<unsigned long long>(value));
  } else {
    atomicAdd(place, value);
  }
}

template <class T>
__global__ void scatter_kernel(const __grid_constant__ Pairs<T> pairs, bool add, IndexFault* fault) {
  for_each_pair(pairs, fault, [add](const T* dense, T* table) {
    if (table == nullptr) return;
    if (add) {
      add_atomically(table, *dense);
    } else {
      *table = *dense;
    }
  });
}

// One line's order. Ties go by position, which makes it total and the sort stable.
template <class T>
struct Order {
  const T* values;
  std::int64_t step;
  bool descending;

  __device__ bool precedes(std::int64_t i, std::int64_t j) const {
    const T a = values[i * step];
    const T b = values[j * step];
    const bool a_is_nan = is_nan(a);
    const bool b_is_nan = is_nan(b);
    if (a == b || (a_is_nan && b_is_nan)) return i < j;
    return (a < b || b_is_nan) != descending;
  }
};

// One pass of a merge sort, from sorted runs of positions to runs `ways` times as long. An element's new
// place is the number of elements before it, which a binary search of each run finds.
template <class T>
__global__ void merge_kernel(const __grid_constant__ Lines lines, bool descending, std::int64_t run,
                             std::int64_t ways, std::int64_t* merged, const std::int64_t* runs,
                             const T* values) {
  for (const std::int64_t item : grid_share(lines.count() * lines.size)) {
    const auto [line, place] = divide(item, lines.size);
    const std::int64_t start = lines.start(line);
    const Order<T> order{values + start, lines.step, descending};
    const auto position_at = [&](std::int64_t i) {
      return runs != nullptr ? runs[start + i * lines.step] : i;
    };

    const std::int64_t own = position_at(place);
    const std::int64_t first = place - divide(place, run * ways).remainder;
    std::int64_t new_place = first;
    for (const std::int64_t begin : Steps{first, run, std::min(first + run * ways, lines.size)}) {
      std::int64_t low = begin;
      std::int64_t high = std::min(begin + run, lines.size);
      while (low < high) {
        const std::int64_t middle = (low + high) / 2;
        if (order.precedes(position_at(middle), own)) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      new_place += low - begin;
    }
    merged[start + new_place * lines.step] = own;
  }
}

}  // namespace

void CudaBackend::gather(const Indexing& indexing) {
  with_type(indexing.dense.dtype, [&]<class T>(T) {
    const Pairs<T> pairs = pairs_of<T>(indexing);
    launch(stream_, grid_over(pairs.offsets.count), gather_kernel<T>, pairs, stream_.fault());
  });
}

void CudaBackend::scatter(const Indexing& indexing, bool add) {
  with_type(indexing.dense.dtype, [&]<class T>(T) {
    const Pairs<T> pairs = pairs_of<T>(indexing);
    launch(stream_, grid_over(pairs.offsets.count), scatter_kernel<T>, pairs, add, stream_.fault());
  });
}

void CudaBackend::argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
                          const void* in) {
  if (count < extent.size) {
    const std::int64_t pitch = extent.size * extent.inner;
    const Scratch<std::int64_t> all(stream_, extent.outer * pitch);
    argsort(dtype, extent, descending, extent.size, all.data(), in);
    const Shape shape{extent.outer, count * extent.inner};
    return copy(strided(out, DType::int64, shape, {shape[1], 1}),
                strided(all.data(), DType::int64, shape, {pitch, 1}));
  }
  constexpr std::int64_t ways = 8;
  const Lines lines = lines_of(extent);
  const std::int64_t total = lines.count() * lines.size;
  int passes = 1;
  for (std::int64_t sorted = ways; sorted < lines.size; sorted *= ways) ++passes;

  // The passes write to two arrays in turn, the last of them to `out`.
  const Scratch<std::int64_t> spare(stream_, passes > 1 ? total : 0);
  const std::int64_t* runs = nullptr;
  for (std::int64_t run = 1; passes > 0; run *= ways, --passes) {
    std::int64_t* merged = passes % 2 == 1 ? out : spare.data();
    with_type(dtype, [&]<class T>(T) {
      launch(stream_, grid_over(total), merge_kernel<T>, lines, descending, run, ways, merged, runs, in);
    });
    runs = merged;
  }
}

}  // namespace weft::detail::cuda
