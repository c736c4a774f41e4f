// Softmax, the norms and cross-entropy, with a block for each row.
#include "cuda/src/columns.cuh"

namespace weft::detail::cuda {
namespace {

// The sum of `term(column)` over a row, for every thread of the block.
template <class Term>
__device__ auto row_sum(std::int64_t width, Term term) {
  decltype(term(0)) sum = 0;
  for (const std::int64_t column : thread_share(width)) sum += term(column);
  return block_reduce(sum, Sum{});
}

// A row's logsumexp is `peak + log(sum)`. The two stay apart, as a large peak would swallow the rest.
template <class T>
struct Exponentials {
  T peak;
  T sum;
};

template <class T>
__device__ Exponentials<T> exponentials_of(const T* x, std::int64_t width) {
  T peak = -infinity<T>;
  for (const std::int64_t column : thread_share(width)) peak = Largest{}(peak, x[column]);
  peak = block_reduce(peak, Largest{});
  return {peak, row_sum(width, [&](std::int64_t column) { return std::exp(x[column] - peak); })};
}

template <class T>
__global__ void softmax_kernel(Rows rows, bool log, T* output, const T* input) {
  for (const std::int64_t row : block_share(rows.count)) {
    const T* x = input + row * rows.width;
    const auto [peak, sum] = exponentials_of(x, rows.width);
    const T log_sum = std::log(sum);
    for (const std::int64_t column : thread_share(rows.width)) {
      const T shifted = x[column] - peak;
      output[row * rows.width + column] = log ? shifted - log_sum : std::exp(shifted) / sum;
    }
  }
}

template <class T>
__global__ void softmax_backward_kernel(Rows rows, bool log, T* grad_input, const T* grad_output,
                                        const T* output) {
  for (const std::int64_t row : block_share(rows.count)) {
    const T* g = grad_output + row * rows.width;
    const T* y = output + row * rows.width;
    const T sum =
        row_sum(rows.width, [&](std::int64_t column) { return log ? g[column] : g[column] * y[column]; });
    for (const std::int64_t column : thread_share(rows.width)) {
      grad_input[row * rows.width + column] =
          log ? g[column] - std::exp(y[column]) * sum : y[column] * (g[column] - sum);
    }
  }
}

// A row's mean, and the reciprocal of its deviation.
template <class T>
struct Statistics {
  T mean;
  T scale;

  // Halves of finite numbers have a finite difference.
  __device__ T standardized(T x) const { return (x / 2 - mean / 2) * (2 * scale); }
};

template <class T>
__device__ Statistics<T> statistics_of(const Norm& norm, const T* x) {
  const std::int64_t width = norm.rows.width;
  const T mean = norm.centered ? row_sum(width, [&](std::int64_t column) { return x[column]; }) / width : 0;
  const T squares =
      row_sum(width, [&](std::int64_t column) { return (x[column] - mean) * (x[column] - mean); });
  const Statistics<T> quick{mean, 1 / std::sqrt(squares / width + static_cast<T>(norm.eps))};
  if (quick.scale > 0) return quick;

  // The sums overflowed, so again with the values times a small power of two.
  constexpr double shrink = sizeof(T) == sizeof(float) ? 0x1p-80 : 0x1p-600;
  const double first = x[0] * shrink;
  const double excess = row_sum(width, [&](std::int64_t column) { return x[column] * shrink - first; });
  const double centre = norm.centered ? first + excess / width : 0;
  const double spread = row_sum(width, [&](std::int64_t column) {
    return (x[column] * shrink - centre) * (x[column] * shrink - centre);
  });
  if (!(spread < infinity<double>)) return quick;  // the row holds an infinity or a NaN
  const double deviation = std::hypot(std::sqrt(spread / width) / shrink, std::sqrt(norm.eps));
  return {static_cast<T>(centre / shrink), static_cast<T>(1 / deviation)};
}

template <class T>
__global__ void norm_kernel(Norm norm, T* output) {
  const std::int64_t width = norm.rows.width;
  for (const std::int64_t row : block_share(norm.rows.count)) {
    const T* x = typed<T>(norm.input) + row * width;
    const Statistics<T> statistics = statistics_of(norm, x);
    for (const std::int64_t column : thread_share(width)) {
      output[row * width + column] =
          statistics.standardized(x[column]) * element_or<T>(norm.weight, column, 1) +
          element_or<T>(norm.bias, column, 0);
    }
    if (threadIdx.x == 0 && norm.statistics != nullptr) {
      static_cast<T*>(norm.statistics)[2 * row] = statistics.mean;
      static_cast<T*>(norm.statistics)[2 * row + 1] = statistics.scale;
    }
  }
}

// A warp takes each row for the input's gradient. The columns of `sums` are the weight's, then the bias's.
template <class T>
__global__ void norm_backward_kernel(Norm norm, NormGradients gradients, ColumnSums<T> sums) {
  const std::int64_t width = norm.rows.width;
  const T* statistics = typed<T>(norm.statistics);
  const auto normal = [&](std::int64_t row, std::int64_t column) {
    const Statistics<T> of_row{statistics[2 * row], statistics[2 * row + 1]};
    return of_row.standardized(typed<T>(norm.input)[row * width + column]);
  };
  const auto grad = [&](std::int64_t row, std::int64_t column) {
    return typed<T>(gradients.output)[row * width + column];
  };

  for (const std::int64_t row : warp_share(norm.rows.count)) {
    const auto weighted = [&](std::int64_t column) {
      return grad(row, column) * element_or<T>(norm.weight, column, 1);
    };
    T shift = 0;
    T slope = 0;
    for (const std::int64_t column : lane_share(width)) {
      shift += weighted(column);
      slope += weighted(column) * normal(row, column);
    }
    shift = norm.centered ? warp_reduce(shift, Sum{}) / width : 0;
    slope = warp_reduce(slope, Sum{}) / width;
    T* out = static_cast<T*>(gradients.input) + row * width;
    for (const std::int64_t column : lane_share(width)) {
      const T own = statistics[2 * row + 1] * (weighted(column) - shift - normal(row, column) * slope);
      out[column] = gradients.adds_to_input ? out[column] + own : own;
    }
  }

  const std::int64_t weights = gradients.weight != nullptr ? width : 0;
  sums.run(
      [&](std::int64_t row, std::int64_t column) {
        return column < weights ? grad(row, column) * normal(row, column) : grad(row, column - weights);
      },
      [&](std::int64_t column, T sum) {
        if (column < weights) {
          static_cast<T*>(gradients.weight)[column] = sum;
        } else {
          static_cast<T*>(gradients.bias)[column - weights] = sum;
        }
      });
}

// A row's loss is the sum over the classes of `share(class) * -log_softmax(class)`.
template <class T>
struct Target {
  const void* class_weights;
  std::int64_t index;
  T own_share;     // before the weights
  T common_share;  // of every class

  __device__ Target(const CrossEntropy& problem, std::int64_t row)
      : class_weights(problem.class_weights),
        index(problem.targets[row]),
        own_share(1 - static_cast<T>(problem.label_smoothing)),
        common_share(static_cast<T>(problem.label_smoothing) / problem.rows.width) {}

  __device__ T weight(std::int64_t column) const { return element_or<T>(class_weights, column, 1); }
  __device__ T share(std::int64_t column) const {
    return weight(column) * (common_share + (column == index ? own_share : 0));
  }
};

__device__ bool counts(const CrossEntropy& problem, std::int64_t row, IndexFault* fault) {
  const std::int64_t target = problem.targets[row];
  return target != problem.ignore_index && in_range(target, problem.rows.width, fault, true);
}

template <class T>
__global__ void cross_entropy_kernel(CrossEntropy problem, T* losses, IndexFault* fault) {
  const std::int64_t width = problem.rows.width;
  for (const std::int64_t row : block_share(problem.rows.count)) {
    T loss = 0;
    T peak = 0;
    if (counts(problem, row, fault)) {
      const Target<T> target(problem, row);
      const T* x = typed<T>(problem.logits) + row * width;
      const Exponentials<T> exponentials = exponentials_of(x, width);
      const T log_sum = std::log(exponentials.sum);
      const auto term = [&](std::int64_t column) {
        return target.share(column) * (exponentials.peak - x[column] + log_sum);
      };
      loss = problem.label_smoothing == 0 ? term(target.index) : row_sum(width, term);
      peak = exponentials.peak;
    }
    if (threadIdx.x == 0) {
      losses[row] = loss;
      static_cast<T*>(problem.statistics)[row] = peak;
    }
  }
}

// One block.
template <class T>
__global__ void total_loss_kernel(CrossEntropy problem, T* loss, const T* losses, IndexFault* fault) {
  const std::int64_t count = problem.rows.count;
  const double total = row_sum(count, [&](std::int64_t row) -> double { return losses[row]; });
  const double weight = row_sum(count, [&](std::int64_t row) -> double {
    return counts(problem, row, fault) ? element_or<T>(problem.class_weights, problem.targets[row], 1) : 0;
  });
  if (threadIdx.x != 0) return;
  static_cast<T*>(problem.statistics)[count] = static_cast<T>(weight);
  const double mean = weight == 0 ? 0 : total / weight;
  *loss = static_cast<T>(problem.reduction == LossReduction::mean ? mean : total);
}

template <class T>
__device__ T gradient_of_row(const CrossEntropy& problem, const T* grad_loss, std::int64_t row) {
  if (problem.reduction == LossReduction::none) return grad_loss[row];
  if (problem.reduction == LossReduction::sum) return *grad_loss;
  const T weight = typed<T>(problem.statistics)[problem.rows.count];
  return weight == 0 ? 0 : *grad_loss / weight;
}

template <class T>
__global__ void cross_entropy_backward_kernel(CrossEntropy problem, T* grad_logits, const T* grad_loss,
                                              IndexFault* fault) {
  const std::int64_t width = problem.rows.width;
  for (const std::int64_t row : block_share(problem.rows.count)) {
    const Target<T> target(problem, row);
    T* out = grad_logits + row * width;
    if (!counts(problem, row, fault)) {
      for (const std::int64_t column : thread_share(width)) out[column] = 0;
      continue;
    }

    const T* x = typed<T>(problem.logits) + row * width;
    const T peak = typed<T>(problem.statistics)[row];
    const auto power = [&](std::int64_t column) { return std::exp(x[column] - peak); };
    const T sum = row_sum(width, power);
    const T g = gradient_of_row(problem, grad_loss, row);
    const auto share = [&](std::int64_t column) { return target.share(column); };
    const T shares = problem.label_smoothing == 0 ? share(target.index) : row_sum(width, share);
    for (const std::int64_t column : thread_share(width)) {
      out[column] = g * (power(column) / sum * shares - share(column));
    }
  }
}

Grid grid_for(Rows rows) { return reducing_grid(rows.count, rows.width); }

}  // namespace

bool CudaBackend::softmax(Rows rows, bool log, void* output, const void* input) {
  if (rows.width == 0) return true;
  with_float_type(rows.dtype, [&]<class T>(T) {
    launch(stream_, grid_for(rows), softmax_kernel<T>, rows, log, output, input);
  });
  return true;
}

void CudaBackend::softmax_backward(Rows rows, bool log, void* grad_input, const void* grad_output,
                                   const void* output) {
  if (rows.width == 0) return;
  with_float_type(rows.dtype, [&]<class T>(T) {
    launch(stream_, grid_for(rows), softmax_backward_kernel<T>, rows, log, grad_input, grad_output, output);
  });
}

bool CudaBackend::norm(const Norm& norm, void* output) {
  with_float_type(norm.rows.dtype,
                  [&]<class T>(T) { launch(stream_, grid_for(norm.rows), norm_kernel<T>, norm, output); });
  return true;
}

void CudaBackend::norm_backward(const Norm& norm, const NormGradients& gradients) {
  const Rows rows = norm.rows;
  const int parameters = (gradients.weight != nullptr ? 1 : 0) + (gradients.bias != nullptr ? 1 : 0);
  with_float_type(rows.dtype, [&]<class T>(T) {
    with_column_sums<T>(stream_, rows.count, parameters * rows.width, [&](const ColumnSums<T>& sums) {
      Grid grid = sums.grid();
      grid.blocks = std::max(grid.blocks, divide_up(rows.count, sums.warps));
      launch(stream_, grid, norm_backward_kernel<T>, norm, gradients, sums);
    });
  });
}

bool CudaBackend::cross_entropy(const CrossEntropy& problem, void* loss) {
  const Rows rows = problem.rows;
  const bool is_reduced = problem.reduction != LossReduction::none;
  with_float_type(rows.dtype, [&]<class T>(T) {
    const Scratch<T> losses(stream_, is_reduced ? rows.count : 0);
    launch(stream_, grid_for(rows), cross_entropy_kernel<T>, problem, is_reduced ? losses.data() : loss,
           stream_.fault());
    if (!is_reduced) return;
    launch(stream_, reducing_grid(1, rows.count), total_loss_kernel<T>, problem, loss, losses.data(),
           stream_.fault());
  });
  return true;
}

void CudaBackend::cross_entropy_backward(const CrossEntropy& problem, void* grad_logits,
                                         const void* grad_loss) {
  with_float_type(problem.rows.dtype, [&]<class T>(T) {
    launch(stream_, grid_for(problem.rows), cross_entropy_backward_kernel<T>, problem, grad_logits, grad_loss,
           stream_.fault());
  });
}

}  // namespace weft::detail::cuda
