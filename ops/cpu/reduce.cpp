// Folds and running sums along one dimension.
#include "ops/cpu/backend.hpp"
#include "ops/cpu/scratch.hpp"
#include "ops/cpu/vector_kernels.hpp"
#include "ops/cpu/walk.hpp"

#include <cmath>

namespace weft::detail::cpu {
namespace {

// What sums and products are kept in: floats gain precision, and integers may wrap around.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

// Lines that are worked on together: `count` of them, `stride` apart, of `size` elements that are `step`
// apart.
struct Strip {
  static constexpr std::int64_t most_lines = 1024;
  static constexpr std::int64_t long_line = 8;

  std::int64_t count;
  std::int64_t stride;
  std::int64_t size;
  std::int64_t step;

  // Whether to finish one line before the next, rather than take an element from each in turn.
  bool goes_line_by_line() const { return count == 1 || (step < stride && size >= long_line); }
};

template <Fold F, class T>
T combined(T a, T b) {
  if constexpr (F == Fold::sum) return a + b;
  if constexpr (F == Fold::prod) return a * b;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return b;
  }
  if constexpr (F == Fold::max) return a < b ? b : a;
  return b < a ? b : a;
}

// Four elements are combined with each other first, as every change to the total waits for the one before.
template <Fold F, class Total, class T>
Total fold_line(const T* in, std::int64_t size, std::int64_t step) {
  auto pair_at = [=](std::int64_t i) { return combined<F, Total>(in[i * step], in[(i + 1) * step]); };
  auto total = identity_of<Total>(F);
  std::int64_t i = 0;
  for (; i + 4 <= size; i += 4) total = combined<F>(total, combined<F>(pair_at(i), pair_at(i + 2)));
  for (; i < size; ++i) total = combined<F, Total>(total, in[i * step]);
  return total;
}

template <Fold F, class Out, class T>
void fold_plainly(Out* out, const T* in, Strip strip) {
  using Total = std::conditional_t<F == Fold::sum || F == Fold::prod, Wide<T>, T>;
  if (strip.goes_line_by_line()) {
    for (std::int64_t line = 0; line < strip.count; ++line) {
      out[line] = static_cast<Out>(fold_line<F, Total>(in + line * strip.stride, strip.size, strip.step));
    }
    return;
  }
  std::array<Total, Strip::most_lines> totals;
  for (std::int64_t line = 0; line < strip.count; ++line) totals[line] = in[line * strip.stride];
  for (std::int64_t i = 1; i < strip.size; ++i) {
    const T* values = in + i * strip.step;
    auto fold_in = [&](auto stride) {
#pragma omp simd
      for (std::int64_t j = 0; j < strip.count; ++j) {
        totals[j] = combined<F, Total>(totals[j], values[j * stride]);
      }
    };
    if (strip.stride == 1) {
      fold_in(std::integral_constant<int, 1>());
    } else {
      fold_in(strip.stride);
    }
  }
  for (std::int64_t line = 0; line < strip.count; ++line) out[line] = static_cast<Out>(totals[line]);
}

template <Fold F, class Out, class T>
void fold_strip(VectorKernels& vector, Out* out, const T* in, Strip strip) {
  if (strip.step == 0 && F != Fold::prod) {
    const auto times = static_cast<Wide<T>>(strip.size);
    for (std::int64_t line = 0; line < strip.count; ++line) {
      const T value = in[line * strip.stride];
      out[line] = F == Fold::sum ? static_cast<Out>(value * times) : value;
    }
    return;
  }
  constexpr bool has_vectors = std::is_floating_point_v<T>;
  constexpr DType dtype = sizeof(T) == sizeof(float) ? DType::float32 : DType::float64;
  if (has_vectors && strip.step == 1 && strip.size >= Strip::long_line) {
    return vector.fold_rows(F, {dtype, strip.count, strip.size}, strip.stride, out, in);
  }

  // Narrow rows that follow one another are folded as wide ones first, and so is a long line of booleans.
  constexpr std::int64_t narrow = 32;
  const std::int64_t group = strip.count < 4 && strip.size >= 256 ? 64 : 16;
  if (sizeof(T) == 1 && strip.step == 1 && strip.count > 1 && strip.size >= 4 * narrow) {
    for (std::int64_t line = 0; line < strip.count; ++line) {
      fold_strip<F>(vector, out + line, in + line * strip.stride, {1, 1, strip.size, 1});
    }
  } else if (strip.count < narrow && strip.step == strip.count && (strip.stride == 1 || strip.count == 1) &&
             strip.size >= 2 * group) {
    const std::int64_t width = group * strip.count;
    const std::int64_t left_over = strip.size % group;
    std::array<Out, Strip::most_lines> parts;
    fold_strip<F>(vector, parts.data(), in, {width, 1, strip.size / group, width});
    std::copy_n(in + (strip.size - left_over) * strip.step, left_over * strip.count, parts.data() + width);
    fold_plainly<F>(out, parts.data(), {strip.count, 1, group + left_over, strip.count});
  } else if (has_vectors && strip.stride == 1 && strip.count >= 4) {
    vector.fold_columns(F, {dtype, strip.size, strip.count}, strip.step, out, in);
  } else {
    fold_plainly<F>(out, in, strip);
  }
}

// Calls `visit(patches, row, strip)` on strips that make up the lines along `dim` of the first array.
template <class Visit>
void for_each_strip(std::span<const View* const> arrays, std::int64_t dim, const Visit& visit) {
  const View& in = *arrays[0];
  const View& out = *arrays[1];
  const std::int64_t size = in.shape[dim];
  const std::int64_t work = in.strides[dim] == 0 ? 1 : divide_up(size, 2);
  Walk walk(out.shape, arrays);
  walk.cut_into_rows(std::min(Strip::most_lines, divide_up(out.numel, task_count(out.numel * work))));
  walk.visit_in_parallel(work, [&](Walk::Patches patches, PatchSize patch) {
    if (patch.width < patch.rows && patch.width * size < 64) {
      for (Patch& each : std::span(patches).first(arrays.size())) each = each.transposed();
      patch = {patch.width, patch.rows};
    }
    for (std::int64_t row = 0; row < patch.rows; ++row) {
      visit(patches, row, Strip{patch.width, patches[0].stride, size, in.strides[dim]});
    }
  });
}

template <Fold F, class T>
void fold_lines(VectorKernels& vector, const View& out, const View& in, std::int64_t dim) {
  constexpr bool counts = std::is_same_v<T, Stored<bool>> && (F == Fold::sum || F == Fold::prod);
  using Out = std::conditional_t<counts, std::int64_t, T>;
  if (in.numel == 0) {
    std::fill_n(out.as<Out>(), out.numel, identity_of<Out>(F));
    return;
  }
  for_each_strip(std::array{&in, &out}, dim, [&](const Walk::Patches& at, std::int64_t row, Strip strip) {
    std::array<Out, Strip::most_lines> results;
    Out* to = at[1].row<Out>(row);
    fold_strip<F>(vector, at[1].stride == 1 ? to : results.data(), at[0].row<T>(row), strip);
    for (std::int64_t j = 0; at[1].stride != 1 && j < strip.count; ++j) to[j * at[1].stride] = results[j];
  });
}

// Where a value that is known to be in a line first stands. Whole blocks are ruled out with one branch each.
template <class T>
std::int64_t first_position(T wanted, const T* values, std::int64_t size, std::int64_t step) {
  constexpr std::int64_t block = 32;
  std::int64_t position = 0;
  if (size < Strip::long_line) {  // as in pooling, where a branch would be mispredicted
    bool is_before = true;
    for (std::int64_t i = 0; i + 1 < size; ++i) {
      is_before &= values[i * step] != wanted;
      position += is_before;
    }
    return position;
  }
  for (; step == 1 && position + block <= size; position += block) {
    int matches = 0;
    for (std::int64_t i = 0; i < block; ++i) matches += values[position + i] == wanted;
    if (matches > 0) break;
  }
#pragma GCC unroll 4
  for (; position < size; ++position) {
    if (values[position * step] == wanted) break;
  }
  return position;
}

// Where each line's extreme first stands. The other two arrays are `stride` apart.
template <class T>
void find_extremes(std::int64_t* positions, const T* extremes, std::int64_t stride, const T* in,
                   Strip strip) {
  for (std::int64_t line = 0; line < strip.count; ++line) {
    const T extreme = extremes[line * stride];
    const T* values = in + line * strip.stride;
    std::int64_t position = 0;
    if (std::isnan(extreme)) {  // as it is for any line that holds a NaN
      while (!std::isnan(values[position * strip.step])) ++position;
    } else {
      position = first_position(extreme, values, strip.size, strip.step);
    }
    positions[line * stride] = position;
  }
}

template <class T>
void running_sums(T* out, const T* in, Strip strip) {
  if (strip.count == 1 || strip.step == 1) {
    for (std::int64_t line = 0; line < strip.count; ++line, in += strip.stride, out += strip.stride) {
      Wide<T> total = 0;
      for (std::int64_t i = 0; i < strip.size * strip.step; i += strip.step) {
        out[i] = static_cast<T>(total += in[i]);
      }
    }
    return;
  }
  std::array<Wide<T>, Strip::most_lines> totals;
  std::fill_n(totals.data(), strip.count, 0);
  for (std::int64_t i = 0; i < strip.size * strip.step; i += strip.step) {
#pragma omp simd
    for (std::int64_t j = 0; j < strip.count; ++j) out[i + j] = static_cast<T>(totals[j] += in[i + j]);
  }
}

}  // namespace

void CpuBackend::reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  if (out.numel == 0) return;
  const std::int64_t size = in.shape[dim];
  const std::int64_t tasks = in.strides[dim] == 0 ? 1 : task_count(in.numel / 4);
  const bool has_enough_lines = out.numel > (in.strides[dim] == 1 ? std::min(size, 4 * tasks) : size);
  if (tasks == 1 || has_enough_lines) {
    return with_type(in.dtype, [&]<class T>(T) {
      with_fold(fold, [&]<Fold F>() { fold_lines<F, Stored<T>>(vector_, out, in, dim); });
    });
  }

  // Each task folds a piece of every line.
  const std::int64_t bytes = out.numel * element_size(out.dtype);
  const Scratch<std::byte> pieces(tasks * bytes);
  run_tasks(tasks, [&](std::int64_t task) {
    View piece = out;
    piece.data = &pieces[task * bytes];
    reduce(fold, piece, narrowed(in, dim, share(size, task, tasks)), dim);
  });
  auto matrix = [&](void* data, std::int64_t rows) {
    return View{data, rows * out.numel, out.dtype, true, false, {rows, out.numel}, {out.numel, 1}};
  };
  reduce(fold, matrix(out.data, 1), matrix(pieces.data(), tasks), 0);
}

void CpuBackend::arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  if (out.numel == 0) return;
  const Scratch<std::byte> memory(out.numel * element_size(in.dtype));
  View extremes = out;
  extremes.data = memory.data();
  extremes.dtype = in.dtype;
  reduce(fold, extremes, in, dim);
  with_type(in.dtype, [&]<class T>(T) {
    const std::array<const View*, 3> arrays{&in, &out, &extremes};
    for_each_strip(arrays, dim, [](const Walk::Patches& at, std::int64_t row, Strip strip) {
      find_extremes(at[1].row<std::int64_t>(row), at[2].row<T>(row), at[1].stride, at[0].row<T>(row), strip);
    });
  });
}

void CpuBackend::cumsum(DType dtype, Extent extent, void* out, const void* in) {
  if (extent.size == 0) return;
  with_type(dtype, [&]<class T>(T) {
    parallel_for(extent.outer * extent.inner, 2 * extent.size, [&](Range lines) {
      auto sum_from = [&](std::int64_t first, Strip strip) {
        running_sums(static_cast<T*>(out) + first, static_cast<const T*>(in) + first, strip);
      };
      if (extent.inner == 1) {
        return sum_from(lines.begin * extent.size, {lines.size(), extent.size, extent.size, 1});
      }
      std::int64_t outer = lines.begin / extent.inner;
      std::int64_t column = lines.begin % extent.inner;
      for (std::int64_t left = lines.size(); left > 0;) {
        const std::int64_t count = std::min({left, extent.inner - column, Strip::most_lines});
        sum_from(outer * extent.size * extent.inner + column, {count, 1, extent.size, extent.inner});
        left -= count;
        column += count;
        if (column == extent.inner) {
          column = 0;
          ++outer;
        }
      }
    });
  });
}

}  // namespace weft::detail::cpu
