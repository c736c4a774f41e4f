// What a device must provide. Callers validate and allocate; a backend only computes. Every entry accepts
// empty tensors. Pointers are in the device's memory unless a comment says otherwise.
#pragma once

#include <weft/detail/tensor_impl.hpp>
#include <weft/random.hpp>

#include "engine/src/memory/block_cache.hpp"

#include <functional>
#include <span>
#include <string>

namespace weft::detail {

class FusedKernels;

// Calls `function(T{})` with the C++ type of a dtype.
template <class Function>
decltype(auto) with_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::boolean: return function(bool{});
    case DType::int64: return function(std::int64_t{});
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
  }
  refuse_dtype(dtype, "a dtype");
}

template <class Function>
decltype(auto) with_float_type(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::boolean:
    case DType::int64: break;
  }
  refuse_dtype(dtype, "float32 or float64");
}

// A kernel's argument as a view.
inline View strided(const void* data, DType dtype, const Shape& shape, const Shape& strides) {
  return {const_cast<void*>(data), shape.numel(), dtype, false, false, shape, strides};
}

// A contiguous tensor seen as [outer, size, inner] around one of its dimensions.
struct Extent {
  std::int64_t outer = 1;
  std::int64_t size = 1;
  std::int64_t inner = 1;
};

// `dim` is wrapped. A 0-d shape gives [1, 1, 1].
inline Extent extent_around(const Shape& shape, std::int64_t dim) {
  Extent extent;
  for (std::int64_t d = 0; d < shape.size(); ++d) {
    std::int64_t& part = d < dim ? extent.outer : (d == dim ? extent.size : extent.inner);
    part *= shape[d];
  }
  return extent;
}

// A position in the list of element-wise formulas, which `ops` owns.
using FormulaId = int;
inline constexpr std::size_t max_operands = 4;

enum class Fold : std::uint8_t { sum, max, min, prod };

// A gather or a scatter between `dense` and a table. The element at position p of `dense` goes with the one
// that lies `index[p] * step` elements after `first[p]`. All three views may have any strides.
struct Indexing {
  View dense;
  View index;         // broadcasts to `dense`; the backend refuses any outside [0, size)
  View first;         // the table's first slice; it broadcasts to `dense`, and has its dtype
  std::int64_t size;  // the number of slices
  std::int64_t step;  // from one slice to the next
};

enum class Distribution : std::uint8_t {
  uniform,  // floats in [0, 1)
  normal,   // floats
  integer,  // int64 in [0, bound), or any 64 bits where the bound is 0
  keep,     // booleans that are false with probability `drop`
};

struct Draw {
  Distribution distribution;
  RandomState stream;
  std::uint64_t bound = 0;
  double drop = 0;
  std::int64_t first = 0;  // the position in the stream of the first element
};

struct Matrix {
  void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t batch_stride = 0;
};

// A batched GEMM: out [rows, columns] = a [rows, depth] @ b [depth, columns], in a floating dtype. In `a` and
// `b` one stride is 1 and the other at least the length of a line, as in BLAS; in `out` the column stride
// is 1.
struct Product {
  DType dtype;
  std::int64_t batch = 1;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Matrix a;
  Matrix b;
  Matrix out;
  const void* bias = nullptr;  // [columns], added to each row; never together with `accumulate`
  bool accumulate = false;     // adds to `out`
  void* row_sums = nullptr;    // [rows], receives the sums of a's rows: a bias gradient. Needs a batch of 1.
};

using Task = std::function<void(std::int64_t index)>;

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string name() const = 0;

  virtual Block allocate(std::size_t bytes) = 0;
  virtual void release(Block block) noexcept = 0;
  virtual void empty_cache() = 0;
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void synchronize() = 0;

  // Element-wise. Views have any strides and dtypes, inputs broadcast to the output's shape and may be
  // immediate or have negative strides, and the output may be one of the inputs.
  virtual void copy(const View& out, const View& in) = 0;
  virtual void accumulate(const View& out, const View& in) = 0;  // out += in, both of one floating dtype
  // Converts the inputs to `dtype` (never boolean), applies the formula and converts to the output's dtype.
  virtual void map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) = 0;

  // Along one dim of a view of any strides and dtype. `out` is contiguous, with size 1 there, and int64 for a
  // sum or product of booleans. NaN wins in max, min and their positions, where ties go to the first.
  virtual void reduce(Fold fold, const View& out, const View& in, std::int64_t dim) = 0;
  virtual void arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) = 0;

  // Along the middle of a contiguous extent. Booleans are not summed.
  virtual void cumsum(DType dtype, Extent extent, void* out, const void* in) = 0;
  // The first `count` positions of a stable sort, in which NaN is the largest, as [outer, count, inner].
  virtual void argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
                       const void* in) = 0;

  virtual void gather(const Indexing& indexing) = 0;
  // Writes, or adds, `dense` into the table. Among writes to one place any may win.
  virtual void scatter(const Indexing& indexing, bool add) = 0;

  // Fill contiguous memory: with first + i * step, worked out in int64 for that dtype and otherwise in
  // float64, and with random numbers as ops/kernels/formulas/philox.hpp defines.
  virtual void iota(const View& out, Scalar first, Scalar step) = 0;
  virtual void random(const Draw& draw, const View& out) = 0;

  virtual void matmul(const Product& product) = 0;

  // Runs independent tasks on the host, on several threads if the device works that way.
  virtual void run_side_by_side(std::int64_t count, const Task& task) {
    for (std::int64_t index = 0; index < count; ++index) task(index);
  }

  // Null on a device without fused kernels, where every fused op runs its plain twin.
  virtual FusedKernels* fused() { return nullptr; }
};

}  // namespace weft::detail
