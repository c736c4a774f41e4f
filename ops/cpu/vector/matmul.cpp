// Shares a GEMM out among threads.
#include "ops/cpu/bfloat16.hpp"
#include "ops/cpu/flush_subnormals.hpp"
#include "ops/cpu/vector/gemm.hpp"
#include "ops/cpu/vector/kernels.hpp"
#include "ops/cpu/vector/tiny_products.hpp"

namespace weft::detail::cpu::WEFT_TARGET {
namespace {

template <class T>
Strided<T> operand(const Matrix& matrix, std::int64_t batch) {
  return {static_cast<const T*>(matrix.data) + batch * matrix.batch_stride, matrix.row_stride,
          matrix.column_stride};
}

template <class T>
Gemm<T> one_of(const Product& product, std::int64_t batch) {
  return {.rows = product.rows,
          .columns = product.columns,
          .depth = product.depth,
          .a = operand<T>(product.a, batch),
          .b = operand<T>(product.b, batch),
          .out = static_cast<T*>(product.out.data) + batch * product.out.batch_stride,
          .out_stride = product.out.row_stride,
          .bias = static_cast<const T*>(product.bias),
          .accumulate = product.accumulate,
          .row_sums = static_cast<T*>(product.row_sums),
          .rounded = rounds_operands(product.dtype)};
}

// Every group of rows packs b anew, so rows are cut only while the groups stay tall, or when there are too
// few columns to cut. Cutting rows is preferred because the ops around a product cut rows too.
template <class T>
std::int64_t row_groups(const Gemm<T>& gemm, std::int64_t tasks) {
  constexpr std::int64_t tall = 96;
  std::int64_t groups = std::clamp<std::int64_t>(gemm.rows / tall, 1, tasks);
  while (tasks % groups != 0) --groups;
  const bool too_narrow = gemm.columns * groups < tasks * panel_width<T> && gemm.rows > gemm.columns;
  return too_narrow ? tasks : groups;
}

// A weight's gradient is a sum over tokens, which the ops around it share out among the threads. Where the
// weight is smaller than a thread's tokens, it is cheaper to pass partial sums between cores than tokens.
template <class T>
bool suits_partial_sums(const Gemm<T>& gemm, std::int64_t tasks) {
  const bool over_tokens = gemm.a.column_stride != 1 && gemm.b.column_stride == 1;
  const std::int64_t operands = (gemm.rows + gemm.columns) * (gemm.depth / tasks);
  const bool is_bare = gemm.bias == nullptr && gemm.epilogue == nullptr;
  return tasks > 1 && over_tokens && is_bare && 2 * gemm.rows * gemm.columns <= operands;
}

template <class T>
void multiply_by_partial_sums(const Gemm<T>& gemm, std::int64_t tasks) {
  const std::int64_t size = round_up(gemm.rows * (gemm.columns + 1), 1024);
  const Scratch<T> partials((tasks - 1) * size);
  auto partial = [&](std::int64_t task) {
    Gemm<T> part = gemm.only_depth(share(gemm.depth, task, tasks));
    if (task == 0) return part;
    part.out = partials.data() + (task - 1) * size;
    part.out_stride = gemm.columns;
    part.accumulate = false;
    if (part.row_sums != nullptr) part.row_sums = part.out + gemm.rows * gemm.columns;
    return part;
  };
  run_tasks(tasks, [&](std::int64_t task) {
    const FlushSubnormals flush;
    Panels<T>::multiply(partial(task));
  });
  parallel_for(gemm.rows, 4 * gemm.columns * tasks, [&](Range rows) {
    for (std::int64_t task = 1; task < tasks; ++task) {
      Panels<T>::add(gemm.only_rows(rows), partial(task).only_rows(rows));
    }
  });
}

template <class T>
void multiply_in_parallel(const Gemm<T>& gemm, std::int64_t tasks) {
  if (suits_partial_sums(gemm, tasks)) return multiply_by_partial_sums(gemm, tasks);
  const std::int64_t down = row_groups(gemm, tasks);
  const std::int64_t across = tasks / down;
  run_tasks(tasks, [&](std::int64_t task) {
    const FlushSubnormals flush;
    const Range rows = share(gemm.rows, task / across, down);
    const Range columns = share(gemm.columns, task % across, across, lane_count<T>);
    if (columns.size() > 0) Panels<T>::multiply(gemm.only_rows(rows).only_columns(columns));
  });
}

std::int64_t work_of_one(const Product& product) {
  return (product.rows + 2) * product.columns * product.depth / 8;
}

template <class T>
void multiply_batch(const Product& product) {
  const std::int64_t work = work_of_one(product);
  const std::int64_t tasks = task_count(work);
  if (tasks > product.batch) {
    for (std::int64_t i = 0; i < product.batch; ++i) multiply_in_parallel(one_of<T>(product, i), tasks);
    return;
  }
  if (product.batch > 1 && TinyProducts<T>::takes(one_of<T>(product, 0))) {
    const BatchStrides strides{product.a.batch_stride, product.b.batch_stride, product.out.batch_stride};
    return parallel_for(product.batch, work + 10, [&](Range range) {
      const FlushSubnormals flush;
      TinyProducts<T>::multiply(one_of<T>(product, range.begin), strides, range.size());
    });
  }
  constexpr std::int64_t work_to_start = 100;
  parallel_for(product.batch, work + work_to_start, [&](Range range) {
    const FlushSubnormals flush;
    for (std::int64_t i = range.begin; i < range.end; ++i) Panels<T>::multiply(one_of<T>(product, i));
  });
}

// Calls `body(gemm, offset)` on a share of the columns for each thread, with where its panels start.
template <class T, class Body>
void for_panels(const Product& product, const Body& body) {
  const Gemm<T> gemm = one_of<T>(product, 0);
  const std::int64_t tasks =
      std::min(task_count(work_of_one(product)), divide_up(gemm.columns, panel_width<T>));
  run_tasks(tasks, [&](std::int64_t task) {
    const FlushSubnormals flush;
    const Range columns = share(gemm.columns, task, tasks, panel_width<T>);
    body(gemm.only_columns(columns), columns.begin * gemm.depth);
  });
}

}  // namespace

// The element after the panels says whether they are rounded, as the precision may change while they are
// kept.
std::int64_t Kernels::prepacked_size(const Product& product) {
  return with_float_type(product.dtype,
                         [&]<class T>(T) { return packed_size<T>(product.depth, product.columns) + 1; });
}

void Kernels::prepack(const Product& product, void* prepacked) {
  with_float_type(product.dtype, [&]<class T>(T) {
    const bool rounded = rounds_operands(product.dtype);
    static_cast<T*>(prepacked)[packed_size<T>(product.depth, product.columns)] = rounded;
    for_panels<T>(product, [&](const Gemm<T>& gemm, std::int64_t offset) {
      Panels<T>::pack(static_cast<T*>(prepacked) + offset, gemm.b, gemm.depth, gemm.columns, rounded);
    });
  });
}

void Kernels::prepacked_product(const Product& product, const void* prepacked) {
  with_float_type(product.dtype, [&]<class T>(T) {
    for_panels<T>(product, [&](Gemm<T> gemm, std::int64_t offset) {
      gemm.rounded = static_cast<const T*>(prepacked)[packed_size<T>(product.depth, product.columns)] != 0;
      Panels<T>::multiply_packed(gemm, static_cast<const T*>(prepacked) + offset);
    });
  });
}

void Kernels::product_with(const Product& product, const Epilogue& epilogue) {
  with_float_type(product.dtype, [&]<class T>(T) {
    Gemm<T> gemm = one_of<T>(product, 0);
    gemm.epilogue = &epilogue;
    multiply_in_parallel(gemm, task_count(work_of_one(product)));
  });
}

void Kernels::matmul(const Product& product) {
  with_float_type(product.dtype, [&]<class T>(T) { multiply_batch<T>(product); });
}

}  // namespace weft::detail::cpu::WEFT_TARGET
