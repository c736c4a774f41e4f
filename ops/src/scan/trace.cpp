#include "ops/src/scan/trace.hpp"

#include <weft/cpu.hpp>

#include "ops/src/scan/recorder.hpp"

#include <bit>
#include <cstring>

namespace weft::detail::loops {
namespace {

using Kind = Buffer::Kind;

constexpr const char* mixes_rows = "mixes rows";
constexpr const char* moves_rows = "indexes the rows, or moves them out of the first dim";

// The first rows of a buffer, in the widest elements that fit.
View whole_rows(const Buffer& buffer, std::int64_t rows) {
  DType dtype = DType::boolean;
  if (buffer.row_bytes % sizeof(float) == 0) dtype = DType::float32;
  if (buffer.row_bytes % sizeof(std::int64_t) == 0) dtype = DType::int64;
  return contiguous_view(buffer.data, dtype, {rows, buffer.row_bytes / element_size(dtype)});
}

void copy_kernel(const View* views) { cpu_device().backend().copy(views[0], views[1]); }

void add_kernel(const View* views) { cpu_device().backend().accumulate(views[0], views[1]); }

// A constant may have a row for each row of the step, as `zeros_like(tokens)` has. It may depend on their
// number in no other way, as real steps have other numbers of rows.
void require_same_for_any_rows(const KernelCall& call) {
  if (call.growing_axes == 0 || call.outputs == 0) return;
  const bool is_by_rows = std::has_single_bit(call.growing_axes) &&
                          (call.growing_axes & call.mixed_axes) == 0 &&
                          runs_along(call.views[0], std::countr_zero(call.growing_axes));
  if (!is_by_rows) call.refuse("depends on the number of rows");
}

}  // namespace

KernelCall clearing(const View& out, BufferId buffer) {
  static constexpr std::int64_t zero = 0;
  View zeros = contiguous_view(&zero, out.dtype, {});
  zeros.immediate = true;
  return {.name = "copy", .views = {out, zeros}, .kernel = copy_kernel, .buffers = {buffer, no_buffer}};
}

Trace::Trace(Recording& recording, std::size_t row_results, std::int64_t large_row_bytes,
             const Trace* earlier)
    : recording_(recording), large_row_bytes_(large_row_bytes) {
  buffers.reserve(recording.buffer_count());
  if (earlier != nullptr) buffers = earlier->buffers;
  for (BufferId id = recording.inherited; id < recording.buffer_count(); ++id) {
    const Recording::Memory& memory = recording.buffer(id);
    buffers.push_back({static_cast<std::byte*>(memory.block.data), memory.bytes,
                       memory.bytes / recording.rows, memory.is_input ? Kind::per_row : Kind::constant});
  }

  in_loop.reserve(recording.calls.size());
  for (KernelCall& call : std::span(recording.calls).first(recording.calls.size() - 1)) add(std::move(call));
  if (earlier == nullptr && !after_loop.empty()) after_loop.front().refuse(mixes_rows);

  const KernelCall& given = recording.results();
  results.assign(given.buffers.begin(), given.buffers.end());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (given.views[i].data == nullptr) continue;
    if (i >= row_results) {
      if (is(Kind::per_row, results[i])) given.refuse("gives a captured tensor a gradient for each row");
      continue;
    }
    if (!recording.is_whole(given, i)) given.refuse(moves_rows);
    give_rows(given, i);
  }
}

void Trace::prepack_weights() {
  FusedKernels* kernels = cpu_device().backend().fused();
  for (KernelCall& call : in_loop) {
    if (call.name != "product") continue;
    const Product product = recorded_product(call.views.data(), call.adds);
    const bool has_weight = product.batch == 1 && product.a.column_stride == 1 &&
                            std::ranges::count(call.bindings, 3U, &KernelCall::Binding::view) == 0;
    if (!has_weight) continue;
    void* prepacked = data_of(prepacked_weights_.emplace_back(
        allocate({kernels->prepacked_size(product)}, product.dtype, cpu_device())));
    kernels->prepack(product, prepacked);
    call.kernel = [kernels, prepacked, adds = call.adds](const View* views) {
      kernels->prepacked_product(recorded_product(views, adds), prepacked);
    };
  }
}

void Trace::add(KernelCall call) {
  if (call.draw) {
    if (recording_.inherited > 0) call.refuse("draws random numbers");
    if (call.growing_axes == 0) call.refuse("draws numbers that do not belong to a row");
    give_rows(call, 0);
  }
  auto is_total = [&](BufferId id) { return is(Kind::total, id); };
  Kind kind = std::ranges::any_of(call.buffers, is_total) ? Kind::total : Kind::constant;
  if (const std::optional<std::int64_t> axis = row_axis(call)) {
    kind = kind_along(call, *axis);
    bind(call, *axis);
  } else {
    require_same_for_any_rows(call);
  }
  for (std::size_t i = 0; i < call.outputs; ++i) note_write(call, i, kind);
  if (kind == Kind::constant) return call.kernel(call.views.data());

  for (const BufferId id : call.buffers) {
    if (is(Kind::constant, id)) buffers[id].is_read_later = true;
  }
  if (kind == Kind::per_row) return in_loop.push_back(std::move(call));
  if (has_large_terms(call)) return sum_in_loop(std::move(call));
  after_loop.push_back(std::move(call));
  for (const KernelCall::Binding& binding : after_loop.back().bindings) {
    if (binding.buffer != no_buffer) keep_for_sums(binding.buffer);
  }
}

// The dim that steps through a buffer's rows, perhaps with several steps to a row. The others must stay
// inside a row.
std::int64_t Trace::row_dim(const KernelCall& call, std::size_t i) const {
  if (call.buffers[i] == no_buffer) call.refuse("uses a captured tensor with a row for each sequence");
  const View& view = call.views[i];
  const Buffer& buffer = buffers[call.buffers[i]];
  std::optional<std::int64_t> found;
  std::int64_t lowest = recording_.offset_of(call, i);
  std::int64_t highest = lowest;
  for (std::int64_t dim = 0; dim < view.shape.size(); ++dim) {
    std::int64_t size = view.shape[dim];
    const std::int64_t stride = view.strides[dim] * element_size(view.dtype);
    if (!found && size * stride == buffer.bytes && size % recording_.rows == 0) {
      found = dim;
      size /= recording_.rows;
    }
    lowest += (size - 1) * std::min<std::int64_t>(stride, 0);
    highest += (size - 1) * std::max<std::int64_t>(stride, 0);
  }
  if (!found || lowest < 0 || highest >= buffer.row_bytes) call.refuse(moves_rows);
  return *found;
}

std::optional<std::int64_t> Trace::row_axis(const KernelCall& call) const {
  std::optional<std::int64_t> axis;
  for (std::size_t i = 0; i < call.views.size(); ++i) {
    if (!is(Kind::per_row, call.buffers[i])) continue;
    const std::int64_t own = call.views[i].shape.size() - row_dim(call, i);
    if (axis.value_or(own) != own) call.refuse(mixes_rows);
    axis = own;
  }
  return axis;
}

// Of a call that reads rows along this axis.
Kind Trace::kind_along(const KernelCall& call, std::int64_t axis) const {
  const bool is_by_rows = call.outputs == 0 || runs_along(call.views[0], axis);
  if (!is_by_rows && !call.may_sum_rows) call.refuse(mixes_rows);
  if ((call.mixed_axes & bits(axis)) != 0 || (call.growing_axes & ~bits(axis)) != 0) call.refuse(mixes_rows);
  for (std::size_t i = 0; i < call.views.size(); ++i) {
    if (i >= call.outputs && is(Kind::total, call.buffers[i])) after_loop.front().refuse(mixes_rows);
    const bool is_output = i < call.outputs && call.views[i].data != nullptr;
    if (is_output && runs_along(call.views[i], axis) != is_by_rows) call.refuse(mixes_rows);
  }
  return is_by_rows ? Kind::per_row : Kind::total;
}

void Trace::bind(KernelCall& call, std::int64_t axis) {
  call.bindings.reserve(call.views.size());
  for (std::size_t i = 0; i < call.views.size(); ++i) {
    const View& view = call.views[i];
    if (!runs_along(view, axis)) continue;
    const std::int64_t dim = view.shape.size() - axis;
    KernelCall::Binding binding{i, dim, view.shape[dim] / recording_.rows, view.numel / recording_.rows};
    if (view.strides[dim] != 0) {
      if (!is(Kind::per_row, call.buffers[i])) {
        if (row_dim(call, i) != dim) call.refuse(moves_rows);
        give_rows(call, i);
      }
      binding.buffer = call.buffers[i];
      binding.offset = recording_.offset_of(call, i);
    }
    call.bindings.push_back(binding);
  }
}

// What began as a constant, such as `zeros({rows, 8})`, may go on row by row if all its rows are alike.
void Trace::give_rows(const KernelCall& call, std::size_t view) {
  row_dim(call, view);
  const BufferId id = call.buffers[view];
  Buffer& buffer = buffers[id];
  if (buffer.kind == Kind::total) after_loop.front().refuse(mixes_rows);
  if (std::exchange(buffer.kind, Kind::per_row) == Kind::per_row || !buffer.is_written) return;
  if (std::memcmp(buffer.data, buffer.data + buffer.row_bytes, buffer.bytes - buffer.row_bytes) != 0) {
    call.refuse("treats rows differently by their places");
  }
  buffer.is_read_later = false;  // the loop works on memory of its own, so the constant stays as it is
  copy_rows(id, id, true);
}

void Trace::copy_rows(BufferId to, BufferId from, bool repeats_first) {
  const View out = whole_rows(buffers[to], recording_.rows);
  KernelCall& call = in_loop.emplace_back(
      KernelCall{.name = "copy",
                 .views = {out, whole_rows(buffers[from], repeats_first ? 1 : recording_.rows)},
                 .kernel = copy_kernel,
                 .buffers = {to, from},
                 .bindings = {{0, 0, 1, out.shape[1], to}}});
  if (!repeats_first) call.bindings.push_back({1, 0, 1, out.shape[1], from});
}

bool Trace::has_large_terms(const KernelCall& sum) const {
  std::int64_t row_bytes = 0;
  for (const KernelCall::Binding& binding : sum.bindings) {
    if (binding.buffer == no_buffer || buffers[binding.buffer].home == Home::token) continue;
    row_bytes = std::max(row_bytes, buffers[binding.buffer].row_bytes);
  }
  for (std::size_t i = 0; i < sum.outputs; ++i) {
    if (sum.buffers[i] == no_buffer) continue;
    const bool can_add = (sum.adds && i == 0) || recording_.is_whole(sum, i);
    if (!can_add || buffers[sum.buffers[i]].bytes > rows_worth_a_weight * row_bytes) return false;
  }
  return row_bytes >= large_row_bytes_;
}

// Each thread adds to a total of its own, and those are added to the sum's outputs after the loop.
void Trace::sum_in_loop(KernelCall sum) {
  KernelCalls additions;
  for (std::size_t i = 0; i < sum.outputs; ++i) {
    const BufferId out = sum.buffers[i];
    if (out == no_buffer) continue;
    const DType dtype = sum.views[i].dtype;
    const View whole = contiguous_view(buffers[out].data, dtype, {buffers[out].bytes / element_size(dtype)});
    const KernelCall addition{
        .name = "add", .views = {whole, whole}, .kernel = add_kernel, .caller = sum.caller};
    const BufferId total = add_thread_buffer(out);
    BufferId written = total;
    if (!sum.adds || i > 0) {
      written = add_thread_buffer(out);
      additions.emplace_back(addition).bindings = {{0, 0, 0, 0, total}, {1, 0, 0, 0, written}};
      after_loop.emplace_back(clearing(whole, out)).caller = sum.caller;
    }
    sum.bindings.push_back({i, 0, 0, 0, written, recording_.offset_of(sum, i)});
    KernelCall& last = after_loop.emplace_back(addition);
    last.name = adds_each_thread;
    last.bindings = {{1, 0, 0, 0, total}};
  }
  in_loop.push_back(std::move(sum));
  std::ranges::move(additions, std::back_inserter(in_loop));
}

BufferId Trace::add_thread_buffer(BufferId like) {
  buffers.push_back(buffers[like]);
  buffers.back().home = Home::thread;
  return buffers.size() - 1;
}

// The calls after the loop read this buffer's rows of every step.
void Trace::keep_for_sums(BufferId id) {
  if (id < recording_.inherited && buffers[id].home != Home::token) return snapshot(id);
  buffers[id].home = Home::token;
  buffers[id].is_read_later = true;
}

// Has the calls after the loop read a copy of the buffer as it is now.
void Trace::snapshot(BufferId id) {
  const BufferId copy = buffers.size();
  buffers.push_back(buffers[id]);
  buffers[copy].home = Home::token;
  copy_rows(copy, id, false);
  for (KernelCall& call : after_loop) {
    for (KernelCall::Binding& binding : call.bindings) {
      if (binding.buffer == id) binding.buffer = copy;
    }
  }
  if (buffers[id].home == Home::token) buffers[id].home = Home::step;
  buffers[id].is_read_later = false;
}

void Trace::note_write(const KernelCall& call, std::size_t view, Kind kind) {
  const BufferId id = call.buffers[view];
  if (id == no_buffer) return;
  if (kind == Kind::per_row && buffers[id].is_read_later) snapshot(id);

  Buffer& buffer = buffers[id];
  if (buffer.is_read_later) call.refuse("overwrites a tensor that all steps share");
  if (buffer.kind != kind && kind != Kind::total) call.refuse(moves_rows);
  // `give_rows` compares a constant's rows byte by byte, so the parts that no call writes must be alike too.
  if (kind == Kind::constant && !buffer.is_written && !recording_.is_whole(call, view)) {
    std::memset(buffer.data, 0, buffer.bytes);
  }
  buffer.kind = kind;
  buffer.is_written = true;
}

}  // namespace weft::detail::loops
