// Element-wise work. Only lines of one type reach a kernel, contiguous or of one repeated number. Any other
// operand passes through a small buffer, so strides, broadcasting and conversion are written once for all
// formulas.
#include "ops/cpu/backend.hpp"
#include "ops/cpu/walk.hpp"
#include "ops/kernels/formulas/elementwise.hpp"

#include <utility>

namespace weft::detail::cpu {
namespace {

constexpr std::int64_t buffer_bytes = 8192;

// Shorter rows with gaps between them are packed first, so that they fill vectors.
constexpr std::int64_t long_row = 16;

// A view that broadcasts to a matrix.
Patch patch_of(const View& view) {
  auto stride = [&](std::int64_t from_end) {
    const std::int64_t dim = view.shape.size() - from_end;
    return dim >= 0 && view.shape[dim] != 1 ? view.strides[dim] : 0;
  };
  return {view.as<std::byte>(), stride(2), stride(1), view.dtype};
}

// Whether a kernel can take the operands as they lie: as one line, or as the long rows of a matrix.
bool as_lines(Lines& lines, DType dtype, const View& out, std::span<const View* const> inputs) {
  bool is_one_line = out.contiguous;
  bool has_dtype = out.dtype == dtype;
  lines.data[0] = out.data;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    lines.repeats[1 + k] = inputs[k]->numel == 1 && is_floating_point(dtype);
    is_one_line =
        is_one_line && (lines.repeats[1 + k] || (inputs[k]->contiguous && inputs[k]->numel == out.numel));
    has_dtype = has_dtype && inputs[k]->dtype == dtype;
    lines.data[1 + k] = inputs[k]->data;
  }
  lines.size = {1, out.numel};
  if (is_one_line || !has_dtype) return has_dtype;

  if (out.shape.size() != 2 || out.shape[1] < long_row) return false;
  lines.size = {out.shape[0], out.shape[1]};
  for (std::size_t k = 0; k <= inputs.size(); ++k) {
    const Patch patch = patch_of(k == 0 ? out : *inputs[k - 1]);
    lines.repeats[k] = k > 0 && patch.stride == 0 && is_floating_point(dtype);
    if (patch.stride != 1 && !lines.repeats[k]) return false;
    lines.row_strides[k] = patch.row_stride;
  }
  return true;
}

// Runs a kernel on patch after patch, on one thread. Operand 0 is the output.
class PatchMapper {
 public:
  PatchMapper(VectorKernels& vector, LineKernel kernel, DType dtype, std::size_t operands)
      : vector_(vector), kernel_(kernel), dtype_(dtype), operands_(operands) {}

  void apply(const Walk::Patches& patches, PatchSize size) {
    auto repeats = [&](const Patch& patch) { return patch.stride == 0 && is_floating_point(dtype_); };
    auto has_gaps = [&](const Patch& patch) {
      return size.rows > 1 && patch.row_stride != (repeats(patch) ? 0 : size.width);
    };
    auto has_lines = [&](const Patch& patch) {
      return patch.dtype == dtype_ && (patch.stride == 1 || size.width == 1 || repeats(patch));
    };
    bool by_rows = false;
    for (std::size_t k = 0; k < operands_ && size.width >= long_row; ++k) {
      by_rows = by_rows || (has_lines(patches[k]) && has_gaps(patches[k]));
    }

    Lines lines{by_rows ? size : PatchSize{1, size.rows * size.width}};
    for (std::size_t k = 0; k < operands_; ++k) {
      const bool direct = has_lines(patches[k]) && (by_rows || !has_gaps(patches[k]));
      if (!direct && k > 0) load(k, patches[k], size);
      lines.data[k] = direct ? patches[k].data : buffers_[k].data();
      lines.row_strides[k] = direct ? patches[k].row_stride : size.width;
      lines.repeats[k] = direct && repeats(patches[k]);
    }
    kernel_(lines);
    if (lines.data[0] != patches[0].data) vector_.copy(patches[0], buffer(0, size), size);
  }

 private:
  Patch buffer(std::size_t k, PatchSize size) { return {buffers_[k].data(), size.width, 1, dtype_}; }

  // A broadcast operand gives the same patch again and again.
  void load(std::size_t k, const Patch& patch, PatchSize size) {
    if (held_[k] == std::pair(patch.data, size)) return;
    vector_.copy(buffer(k, size), patch, size);
    held_[k] = {patch.data, size};
  }

  alignas(64) std::array<std::array<std::byte, buffer_bytes>, Walk::most_arrays> buffers_;
  std::array<std::pair<std::byte*, PatchSize>, Walk::most_arrays> held_{};
  VectorKernels& vector_;
  LineKernel kernel_;
  DType dtype_;
  std::size_t operands_;
};

void map_strided(VectorKernels& vector, LineKernel kernel, DType dtype, const View& out,
                 std::span<const View* const> inputs) {
  if (out.numel == 0) return;
  std::array<const View*, Walk::most_arrays> arrays{&out};
  std::ranges::copy(inputs, arrays.begin() + 1);
  Walk walk(out.shape, std::span(arrays).first(inputs.size() + 1));
  walk.cut_for_cache(buffer_bytes / element_size(dtype));
  parallel_for(walk.patch_count(), walk.patch_elements(), [&](Range range) {
    PatchMapper mapper(vector, kernel, dtype, inputs.size() + 1);
    walk.visit(range, [&](const Walk::Patches& patches, PatchSize size) { mapper.apply(patches, size); });
  });
}

}  // namespace

void CpuBackend::map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) {
  auto is_boolean = [](const View* view) { return view->dtype == DType::boolean; };
  if (dtype == DType::int64 && is_boolean(&out) && std::ranges::all_of(inputs, is_boolean)) {
    dtype = DType::boolean;
  }
  const LineKernel kernel = vector_.line_kernel(formula, dtype);

  // Most ops of a small model end here.
  if (Lines lines; out.numel < 2 * grain && as_lines(lines, dtype, out, inputs)) return kernel(lines);
  map_strided(vector_, kernel, dtype, out, inputs);
}

void CpuBackend::copy(const View& out, const View& in) {
  if (out.numel == 0) return;
  if (out.numel < 2 * grain && out.contiguous && in.contiguous && (in.numel == out.numel || in.numel == 1)) {
    return vector_.copy({out.as<std::byte>(), 0, 1, out.dtype},
                        {in.as<std::byte>(), 0, in.numel == 1 ? 0 : 1, in.dtype}, {1, out.numel});
  }
  if (out.numel < 2 * grain && out.shape.size() == 2 && out.strides[1] == 1 && patch_of(in).stride == 1) {
    return vector_.copy(patch_of(out), patch_of(in), {out.shape[0], out.shape[1]});
  }
  const std::array arrays{&out, &in};
  Walk walk(out.shape, arrays);
  walk.cut_for_cache(grain / 2);
  walk.visit_in_parallel(
      1, [&](const Walk::Patches& patches, PatchSize size) { vector_.copy(patches[0], patches[1], size); });
}

void CpuBackend::accumulate(const View& out, const View& in) {
  map(formula::id<formula::Add>, out.dtype, out, std::array{&out, &in});
}

}  // namespace weft::detail::cpu
