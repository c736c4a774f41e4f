#include "cuda/src/columns.cuh"
#include "cuda/src/offsets.cuh"

namespace weft::detail::cuda {
namespace {

// A block works on several lines at once, `count` of them, with `members` threads for each.
struct LineSharing {
  int count;
  int members;
  bool interleaved;  // neighbouring threads take neighbouring lines, so that their reads are side by side

  __device__ int line() const { return interleaved ? threadIdx.x % count : threadIdx.x / members; }
  __device__ int member() const { return interleaved ? threadIdx.x / count : threadIdx.x % members; }
  __device__ int thread_of(int member) const {
    return interleaved ? member * count + line() : line() * members + member;
  }
};

LineSharing sharing_for(const Lines& lines) {
  const bool interleaved = lines.are_side_by_side();
  const int fewest = interleaved ? power_of_two(lines.count(), 1, warp_threads) : 1;
  const int members = power_of_two(lines.size / 4, 1, block_threads / fewest);
  return {.count = power_of_two(lines.count(), fewest, block_threads / members),
          .members = members,
          .interleaved = interleaved};
}

// A fold so far. For max and min, `position` is where the value was found.
template <class T>
struct Partial {
  static constexpr std::int64_t nowhere = -1;

  T value;
  std::int64_t position;
};

template <class T>
__device__ Partial<T> combine(Fold fold, Partial<T> a, Partial<T> b) {
  if constexpr (!std::same_as<T, bool>) {
    if (fold == Fold::sum) return {a.value + b.value, 0};
  }
  if (a.position == a.nowhere) return b;
  if (b.position == b.nowhere) return a;
  if constexpr (!std::same_as<T, bool>) {
    if (fold == Fold::prod) return {a.value * b.value, 0};
  }
  const bool a_is_nan = is_nan(a.value);
  const bool b_is_nan = is_nan(b.value);
  if (a_is_nan != b_is_nan) return a_is_nan ? a : b;
  if (a_is_nan || a.value == b.value) return a.position < b.position ? a : b;
  return (a.value > b.value) == (fold == Fold::max) ? a : b;
}

// Either array may be null in an output. In an input, null positions are 0, 1, 2 ...
template <class T>
struct Partials {
  T* values;
  std::int64_t* positions = nullptr;
};

// Cuts each line into `pieces`, and folds them into [pieces, lines].
template <class T, class In>
__global__ void fold_kernel(Fold fold, const __grid_constant__ Lines lines, std::int64_t pieces,
                            LineSharing sharing, Partials<T> out, Partials<const In> in) {
  Partial<T>* partials = shared<Partial<T>>();
  const int member = sharing.member();
  for (const std::int64_t task : block_share(divide_up(lines.count(), sharing.count) * pieces)) {
    const auto [group, piece] = divide(task, pieces);
    const std::int64_t line = group * sharing.count + sharing.line();
    const std::int64_t start = lines.start(line);
    const std::int64_t size = line < lines.count() ? lines.size : 0;

    Partial<T> own{static_cast<T>(fold == Fold::prod), Partial<T>::nowhere};
    for (const std::int64_t i : Steps{piece * sharing.members + member, pieces * sharing.members, size}) {
      const std::int64_t at = start + i * lines.step;
      own = combine(fold, own, {in.values[at], in.positions != nullptr ? in.positions[at] : i});
    }
    for (int half = sharing.members / 2; half > 0; half /= 2) {
      if (member >= half && member < 2 * half) partials[threadIdx.x] = own;
      __syncthreads();  // the upper half has written
      if (member < half) own = combine(fold, own, partials[sharing.thread_of(member + half)]);
    }
    __syncthreads();  // before the next task writes

    if (member != 0 || line >= lines.count()) continue;
    if (out.values != nullptr) out.values[piece * lines.count() + line] = own.value;
    if (out.positions != nullptr) out.positions[piece * lines.count() + line] = own.position;
  }
}

template <class T>
__global__ void column_sums_kernel(ColumnSums<T> sums, T* out, const T* in, std::int64_t row_stride) {
  sums.run([&](std::int64_t row, std::int64_t column) { return in[row * row_stride + column]; },
           [&](std::int64_t column, T sum) { out[column] = sum; });
}

template <class T, class In>
void fold_lines(Stream& stream, Fold fold, const Lines& lines, Partials<T> out, Partials<const In> in) {
  if (lines.count() == 0) return;
  if constexpr (std::is_floating_point_v<T>) {
    constexpr std::int64_t fewest_columns = 8;  // below that, most lanes would be idle
    if (fold == Fold::sum && lines.starts.rank == 1 && lines.are_side_by_side() &&
        lines.count() >= fewest_columns) {
      return with_column_sums<T>(stream, lines.size, lines.count(), [&](const ColumnSums<T>& sums) {
        launch(stream, sums.grid(), column_sums_kernel<T>, sums, out.values, in.values, lines.step);
      });
    }
  }
  const LineSharing sharing = sharing_for(lines);
  const std::int64_t groups = divide_up(lines.count(), sharing.count);
  const int threads = sharing.count * sharing.members;

  // A few long lines would leave most of the device idle, so they are folded in pieces first.
  constexpr std::int64_t items_per_thread = 64;
  const std::int64_t most_pieces =
      std::min(lines.size / (items_per_thread * sharing.members), stream.max_blocks() / groups);
  const std::int64_t pieces = std::max<std::int64_t>(most_pieces, 1);
  const Grid grid{
      .blocks = groups * pieces, .threads = threads, .shared_bytes = threads * sizeof(Partial<T>)};
  if (pieces == 1) {
    launch(stream, grid, fold_kernel<T, In>, fold, lines, pieces, sharing, out, in);
    return;
  }

  const Scratch<T> values(stream, pieces * lines.count());
  const Scratch<std::int64_t> positions(stream, out.positions != nullptr ? pieces * lines.count() : 0);
  launch(stream, grid, fold_kernel<T, In>, fold, lines, pieces, sharing,
         Partials<T>{values.data(), positions.data()}, in);
  const Lines rest = lines_of({.size = pieces, .inner = lines.count()});
  fold_lines<T, T>(stream, fold, rest, out, {values.data(), positions.data()});
}

template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

// Each member takes one piece of its line, and starts from the totals of the pieces before.
template <class T>
__global__ void cumsum_kernel(const __grid_constant__ Lines lines, LineSharing sharing, T* out, const T* in) {
  Total<T>* totals = shared<Total<T>>();
  const std::int64_t piece = divide_up(lines.size, sharing.members);
  for (const std::int64_t group : block_share(divide_up(lines.count(), sharing.count))) {
    const std::int64_t line = group * sharing.count + sharing.line();
    const std::int64_t start = lines.start(line);
    const std::int64_t first = sharing.member() * piece;
    const Steps own{first, 1, line < lines.count() ? std::min(first + piece, lines.size) : 0};

    Total<T> total = 0;
    for (const std::int64_t i : own) total += in[start + i * lines.step];
    totals[threadIdx.x] = total;
    __syncthreads();
    total = 0;
    for (int member = 0; member < sharing.member(); ++member) total += totals[sharing.thread_of(member)];
    __syncthreads();

    for (const std::int64_t i : own) {
      total += in[start + i * lines.step];
      out[start + i * lines.step] = static_cast<T>(total);
    }
  }
}

}  // namespace

void CudaBackend::reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  const Lines lines = lines_along(in, dim);
  if (in.dtype != out.dtype) {
    return fold_lines<std::int64_t, bool>(stream_, fold, lines, {out.as<std::int64_t>()}, {in.as<bool>()});
  }
  with_type(in.dtype,
            [&]<class T>(T) { fold_lines<T, T>(stream_, fold, lines, {out.as<T>()}, {in.as<T>()}); });
}

void CudaBackend::arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  with_type(in.dtype, [&]<class T>(T) {
    fold_lines<T, T>(stream_, fold, lines_along(in, dim), {nullptr, out.as<std::int64_t>()}, {in.as<T>()});
  });
}

void CudaBackend::cumsum(DType dtype, Extent extent, void* out, const void* in) {
  const Lines lines = lines_of(extent);
  const LineSharing sharing = sharing_for(lines);
  const int threads = sharing.count * sharing.members;
  const Grid grid{divide_up(lines.count(), sharing.count), threads, threads * sizeof(double)};
  with_type(dtype, [&]<class T>(T) {
    if constexpr (!std::same_as<T, bool>) launch(stream_, grid, cumsum_kernel<T>, lines, sharing, out, in);
  });
}

}  // namespace weft::detail::cuda
