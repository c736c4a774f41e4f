#include "ops/src/scan/trace.hpp"

#include <weft/cpu.hpp>

#include <bit>
#include <cstring>

namespace weft::detail::loops {
namespace {

using Kind = Buffer::Kind;

// An axis is a dim that is counted from the end, as broadcasting pairs dims.
bool runs_along(const View& view, std::int64_t axis) {
  return view.data != nullptr && axis <= view.shape.size() && view.shape[view.shape.size() - axis] > 1;
}

// The dim that steps through a buffer's rows, perhaps with several steps to a row. The others must stay
// inside a row.
std::int64_t row_dim(const View& view, const Buffer& buffer) {
  std::optional<std::int64_t> found;
  std::int64_t lowest = view.as<std::byte>() - buffer.data();
  std::int64_t highest = lowest;
  for (std::int64_t dim = 0; dim < view.shape.size(); ++dim) {
    std::int64_t size = view.shape[dim];
    const std::int64_t stride = view.strides[dim] * element_size(view.dtype);
    if (!found && size % dummy_rows == 0 && size * stride == buffer.bytes) {
      found = dim;
      size /= dummy_rows;
    }
    (stride < 0 ? lowest : highest) += (size - 1) * stride;
  }
  require(found && lowest >= 0 && highest < buffer.row_bytes());
  return found.value_or(0);
}

// The first rows of a buffer, in the widest elements that fit.
View whole_rows(const Buffer& buffer, std::int64_t rows) {
  const DType dtype = buffer.row_bytes() % sizeof(std::int64_t) == 0 ? DType::int64
                      : buffer.row_bytes() % sizeof(float) == 0      ? DType::float32
                                                                     : DType::boolean;
  const std::int64_t width = buffer.row_bytes() / element_size(dtype);
  return {buffer.data(), rows * width, dtype, true, false, {rows, width}, {width, 1}};
}

void copy_kernel(const View* views) { cpu_device().backend().copy(views[0], views[1]); }

}  // namespace

Trace::Trace(const Trace* earlier)
    : buffers(earlier != nullptr ? earlier->buffers : std::vector<Buffer>()), inherited(buffers.size()) {}

Trace::~Trace() {
  for (const Buffer& buffer : std::span(buffers).subspan(inherited)) {
    if (buffer.is_released) cpu_device().backend().release(buffer.block);
  }
}

void Trace::allocated(Block block, std::size_t bytes) {
  buffers.push_back({block, static_cast<std::int64_t>(bytes)});
}

void Trace::note_owner(Storage& storage) {
  if (const std::optional<BufferId> id = find(storage.data())) buffers[*id].owner = &storage;
}

void Trace::hold_survivors() {
  for (const Buffer& buffer : buffers) {
    if (buffer.owner != nullptr) survivors_.push_back(Ref<Storage>::share(*buffer.owner));
  }
}

bool Trace::released(Block block) noexcept {
  const std::optional<BufferId> id = find(block.data);
  if (!id || *id < inherited) return false;
  buffers[*id].is_released = true;
  buffers[*id].owner = nullptr;
  return true;
}

std::optional<BufferId> Trace::find(const void* address) const {
  for (BufferId id = buffers.size(); id-- > 0;) {
    const auto offset =
        std::bit_cast<std::uintptr_t>(address) - std::bit_cast<std::uintptr_t>(buffers[id].data());
    if (offset < static_cast<std::uintptr_t>(buffers[id].bytes)) return id;
  }
  return std::nullopt;
}

Kind Trace::kind_at(const void* address) const {
  const std::optional<BufferId> id = find(address);
  return id ? buffers[*id].kind : Kind::constant;
}

BufferId Trace::by_rows(const View& whole) {
  const BufferId id = find(whole.data).value_or(buffers.size());
  require(id < buffers.size() && whole.numel * element_size(whole.dtype) == buffers[id].bytes);
  row_dim(whole, buffers[id]);
  spread_over_rows(id);
  return id;
}

void Trace::add(KernelCall call) {
  const std::span outputs = std::span(call.views).first(call.outputs);
  auto is_total = [&](const View& view) { return kind_at(view.data) == Kind::total; };
  const std::optional<std::int64_t> axis = row_axis(call);
  Kind kind = std::ranges::any_of(call.views, is_total) ? Kind::total : Kind::constant;
  if (axis) {
    kind = runs_along(outputs[0], *axis) ? Kind::per_row : Kind::total;
    require(kind == Kind::per_row || call.may_sum_rows);
    require(std::ranges::none_of(std::span(call.views).subspan(call.outputs), is_total));
    for (const View& out : outputs)
      require(out.data == nullptr || runs_along(out, *axis) == (kind == Kind::per_row));
    bind(call, *axis);
  }
  for (const View& out : outputs) note_write(out, kind);
  if (kind == Kind::constant) return call.kernel(call.views.data());

  note_later_reads(call);
  if (kind == Kind::per_row) return in_loop.push_back(std::move(call));
  after_loop.push_back(std::move(call));
  for (const KernelCall::Binding& binding : after_loop.back().bindings) {
    if (binding.buffer) keep_for_sums(*binding.buffer);
  }
}

std::optional<std::int64_t> Trace::row_axis(const KernelCall& call) const {
  std::optional<std::int64_t> axis;
  for (const View& view : call.views) {
    const std::optional<BufferId> id = find(view.data);
    if (!id || buffers[*id].kind != Kind::per_row) continue;
    const std::int64_t own = view.shape.size() - row_dim(view, buffers[*id]);
    require(axis.value_or(own) == own);
    axis = own;
  }
  return axis;
}

void Trace::bind(KernelCall& call, std::int64_t axis) {
  for (std::size_t i = 0; i < call.views.size(); ++i) {
    const View& view = call.views[i];
    if (!runs_along(view, axis)) continue;
    const std::int64_t dim = view.shape.size() - axis;
    KernelCall::Binding binding{i, dim, view.shape[dim] / dummy_rows, view.numel / dummy_rows};
    if (view.strides[dim] != 0) {
      binding.buffer = find(view.data);
      require(binding.buffer && row_dim(view, buffers[*binding.buffer]) == dim);
      spread_over_rows(*binding.buffer);
      binding.offset = view.as<std::byte>() - buffers[*binding.buffer].data();
    }
    call.bindings.push_back(binding);
  }
}

// What began as a constant, such as `zeros({rows, 8})`, may go on row by row if all its rows are alike.
void Trace::spread_over_rows(BufferId id) {
  Buffer& buffer = buffers[id];
  require(buffer.kind != Kind::total);
  if (std::exchange(buffer.kind, Kind::per_row) == Kind::per_row || !buffer.is_written) return;
  const std::int64_t row_bytes = buffer.row_bytes();
  require(std::memcmp(buffer.data(), buffer.data() + row_bytes, buffer.bytes - row_bytes) == 0);
  buffer.is_read_later = false;  // the loop works on memory of its own, so the constant stays as it is
  copy_rows(id, whole_rows(buffer, 1));
}

void Trace::copy_rows(BufferId to, const View& from) {
  const View out = whole_rows(buffers[to], dummy_rows);
  in_loop.push_back({.views = {out, from}, .kernel = copy_kernel, .bindings = {{0, 0, 1, out.shape[1], to}}});
}

// The calls after the loop read this buffer's rows of every step.
void Trace::keep_for_sums(BufferId id) {
  if (id < inherited && !buffers[id].is_kept) return snapshot(id);
  buffers[id].is_kept = buffers[id].is_read_later = true;
}

// Has the calls after the loop read a copy of the buffer as it is now.
void Trace::snapshot(BufferId id) {
  const BufferId copy = buffers.size();
  const Tensor& place = hold(allocate({buffers[id].bytes}, DType::boolean, cpu_device()));
  buffers.push_back(
      {.block = {data_of(place)}, .bytes = place.numel(), .kind = Kind::per_row, .is_kept = true});
  const View from = whole_rows(buffers[id], dummy_rows);
  copy_rows(copy, from);
  in_loop.back().bindings.push_back({1, 0, 1, from.shape[1], id});
  for (KernelCall& call : after_loop) {
    for (KernelCall::Binding& binding : call.bindings) {
      if (binding.buffer == id) binding.buffer = copy;
    }
  }
  buffers[id].is_kept = buffers[id].is_read_later = false;
}

void Trace::note_write(const View& out, Kind kind) {
  if (out.data == nullptr) return;
  const BufferId id = find(out.data).value_or(buffers.size());
  require(id >= inherited && id < buffers.size());  // anything else existed before the step
  if (kind == Kind::per_row && buffers[id].is_read_later) snapshot(id);

  Buffer& buffer = buffers[id];
  require(!buffer.is_read_later && (buffer.kind == kind || kind == Kind::total));
  // Rows are compared before they are spread, so none may hold leftovers.
  const bool is_partial = out.numel * element_size(out.dtype) < buffer.bytes;
  if (kind == Kind::constant && is_partial && !buffer.is_written) std::memset(buffer.data(), 0, buffer.bytes);
  buffer.kind = kind;
  buffer.is_written = true;
}

void Trace::note_later_reads(const KernelCall& call) {
  for (const View& view : call.views) {
    const std::optional<BufferId> id = find(view.data);
    if (id && buffers[*id].kind == Kind::constant) buffers[*id].is_read_later = true;
  }
}

}  // namespace weft::detail::loops
