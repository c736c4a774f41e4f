#include "ops/cpu/backend.hpp"
#include "ops/cpu/walk.hpp"
#include "ops/kernels/formulas/single.hpp"

namespace weft::detail::cpu {
namespace {

constexpr std::int64_t patch_elements = 4096;

void check_indices(const View& index, std::int64_t size) {
  if (index.numel == 0) return;
  auto check_line = [size](const std::int64_t* line, std::int64_t count, std::int64_t stride) {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) {
      if (static_cast<std::uint64_t>(line[i * stride]) < static_cast<std::uint64_t>(size)) continue;
      refuse("index out of range (expected to be in range of [0, {}], but got {})", size - 1,
             line[i * stride]);
    }
  };
  if (index.contiguous && index.numel < grain) return check_line(index.as<std::int64_t>(), index.numel, 1);

  Shape distinct = index.shape;
  for (std::int64_t dim = 0; dim < distinct.size(); ++dim) {
    if (index.strides[dim] == 0) distinct[dim] = 1;
  }
  const std::array arrays{&index};
  Walk walk(distinct, arrays);
  walk.cut_into_rows(patch_elements);
  walk.visit_in_parallel(1, [&](const Walk::Patches& at, PatchSize patch) {
    for (std::int64_t row = 0; row < patch.rows; ++row) {
      check_line(at[0].row<std::int64_t>(row), patch.width, at[0].stride);
    }
  });
}

// Blocks of a known length are unrolled, which makes up for the narrow vectors of this file.
template <int Block = 16, class T, class Move>
void move_row(T* __restrict dense, T* __restrict table, std::int64_t width, const Move& move) {
  for (; width >= Block; width -= Block, dense += Block, table += Block) {
#pragma GCC unroll 16
    for (int i = 0; i < Block; ++i) move(dense[i], table[i]);
  }
  if constexpr (Block > 1) move_row<Block / 4>(dense, table, width, move);
}

// Calls `move(in_dense, in_table)` on each pair of elements. The table's patch is of its first slice.
template <class T, class Move>
void pair_elements(Patch dense, Patch index, Patch table, PatchSize size, std::int64_t step,
                   const Move& move) {
  constexpr std::int64_t narrow = 8;  // such rows are not worth a loop, so it runs down the columns
  const bool moves_rows = index.stride == 0 && dense.stride == 1 && table.stride == 1;
  if (!moves_rows && size.width < narrow && size.width < size.rows) {
    for (Patch* patch : {&dense, &index, &table}) *patch = patch->transposed();
    size = {size.width, size.rows};
  }
  for (std::int64_t row = 0; row < size.rows; ++row) {
    T* in_dense = dense.row<T>(row);
    T* in_table = table.row<T>(row);
    const std::int64_t* positions = index.row<std::int64_t>(row);
    if (moves_rows) {
      in_table += *positions * step;
      move_row(in_dense, in_table, size.width, move);
    } else {
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < size.width; ++i) {
        move(in_dense[i * dense.stride], in_table[i * table.stride + positions[i * index.stride] * step]);
      }
    }
  }
}

void write(const Indexing& indexing, bool add) {
  const std::array arrays{&indexing.first, &indexing.index, &indexing.dense};  // in the table's order
  Walk walk(indexing.dense.shape, arrays);
  walk.cut_for_cache(patch_elements);
  with_type(indexing.dense.dtype, [&]<class T>(T) {
    walk.visit({0, walk.patch_count()}, [&](const Walk::Patches& at, PatchSize size) {
      auto pair = [&, table = at[0], index = at[1], dense = at[2]](const auto& move) {
        pair_elements<T>(dense, index, table, size, indexing.step, move);
      };
      if (!add) return pair([](T dense, T& table) { table = dense; });
      pair([](T dense, T& table) { table = (Single<T>(table) + dense).value; });
    });
  });
}

// The same pairs, in a range along a dim that is counted from the end.
Indexing part_of(Indexing indexing, std::int64_t from_end, Range range) {
  for (View* view : {&indexing.dense, &indexing.index, &indexing.first}) {
    const std::int64_t dim = view->shape.size() - from_end;
    if (dim >= 0 && view->shape[dim] != 1) *view = narrowed(*view, dim, range);
  }
  return indexing;
}

}  // namespace

void CpuBackend::gather(const Indexing& indexing) {
  check_indices(indexing.index, indexing.size);
  if (indexing.dense.numel == 0) return;
  const std::array arrays{&indexing.dense, &indexing.index, &indexing.first};
  Walk walk(indexing.dense.shape, arrays);
  walk.cut_for_cache(patch_elements);
  with_type(indexing.dense.dtype, [&]<class Value>(Value) {
    using T = Stored<Value>;
    walk.visit_in_parallel(1, [&](const Walk::Patches& at, PatchSize size) {
      pair_elements<T>(at[0], at[1], at[2], size, indexing.step, [](T& dense, T table) { dense = table; });
    });
  });
}

void CpuBackend::scatter(const Indexing& indexing, bool add) {
  check_indices(indexing.index, indexing.size);
  if (indexing.dense.numel == 0) return;
  // Tasks share out a dim that the index does not choose along, so that none writes where another does and
  // sums keep their order. Each gets a few cache lines at least.
  constexpr std::int64_t least_elements = 64;
  const View& first = indexing.first;
  for (std::int64_t dim = 0; dim < first.shape.size(); ++dim) {
    const std::int64_t from_end = first.shape.size() - dim;
    const std::int64_t size = first.shape[dim];
    const std::int64_t tasks =
        std::min({task_count(indexing.dense.numel), size, size * first.strides[dim] / least_elements});
    if (tasks < 2) continue;
    return run_tasks(
        tasks, [&](std::int64_t task) { write(part_of(indexing, from_end, share(size, task, tasks)), add); });
  }
  write(indexing, add);
}

}  // namespace weft::detail::cpu
