#include "ops/src/scan/recording.hpp"

#include <weft/cpu.hpp>

#include <fmt/core.h>

#include <bit>
#include <cstring>

namespace weft::detail::loops {
namespace {

bool is_same_immediate(const View& x, const View& y) {
  if (!x.immediate || !y.immediate) return x.immediate == y.immediate;
  return bytes_of(x) == bytes_of(y) && std::memcmp(x.data, y.data, bytes_of(x)) == 0;
}

bool is_same_arithmetic(const KernelCall& one, const KernelCall& other) {
  return one.name == other.name && one.settings == other.settings && one.adds == other.adds &&
         std::ranges::equal(one.views, other.views, is_same_immediate);
}

using OpCalls = pool::Vector<const KernelCall*>;

// All calls but copies. Neighbours from ops of one name go together.
pool::Vector<OpCalls> calls_by_op(const Recording& recording) {
  pool::Vector<OpCalls> ops;
  for (const KernelCall& call : recording.calls) {
    if (call.name == "copy") continue;
    if (ops.empty() || std::string_view(ops.back()[0]->caller.name) != call.caller.name) ops.emplace_back();
    ops.back().push_back(&call);
  }
  return ops;
}

// Only an element-wise op is sure to use the same kernels for any number of rows.
bool is_same_op(const OpCalls& one, const OpCalls& other) {
  if (std::string_view(one[0]->caller.name) != other[0]->caller.name) return false;
  auto is_map = [](const KernelCall* call) { return call->name == "map"; };
  if (!std::ranges::all_of(one, is_map) || !std::ranges::all_of(other, is_map)) return true;
  return std::ranges::equal(one, other, [](auto* x, auto* y) { return is_same_arithmetic(*x, *y); });
}

// Compares calls of two recordings. A size may be the same in both, or the same for each row.
struct CallMatcher {
  const Recording& a;
  const Recording& b;

  bool is_same_size(std::int64_t in_a, std::int64_t in_b) const {
    return in_a == in_b || in_a * b.rows == in_b * a.rows;
  }

  bool is_same_geometry(const View& x, const View& y) const {
    if (x.dtype != y.dtype || x.shape.size() != y.shape.size()) return false;
    for (std::int64_t dim = 0; dim < x.shape.size(); ++dim) {
      if (!is_same_size(x.shape[dim], y.shape[dim])) return false;
      if (x.shape[dim] > 1 && y.shape[dim] > 1 && !is_same_size(x.strides[dim], y.strides[dim])) return false;
    }
    return true;
  }

  bool is_same_view(const KernelCall& one, const KernelCall& other, std::size_t i) const {
    const View& x = one.views[i];
    const View& y = other.views[i];
    if (x.data == nullptr || y.data == nullptr) return x.data == y.data;
    if (one.buffers[i] != other.buffers[i] || !is_same_geometry(x, y)) return false;
    if (x.immediate) return true;
    return one.buffers[i] == no_buffer ? x.data == y.data : a.offset_of(one, i) == b.offset_of(other, i);
  }

  bool is_same_call(const KernelCall& one, const KernelCall& other) const {
    if (!is_same_arithmetic(one, other)) return false;
    for (std::size_t i = 0; i < one.views.size(); ++i) {
      if (!is_same_view(one, other, i)) return false;
    }
    return true;
  }
};

// How memory depends on the gradients that a derivative starts from.
enum class Content : std::uint8_t { unwritten, zeros, linear, independent };

constexpr const char* is_not_linear = "is not linear in the gradient";

class Linearity {
 public:
  explicit Linearity(const Recording& derivative)
      : derivative_(derivative), contents_(derivative.buffer_count(), Content::independent) {
    for (BufferId id = derivative.inherited; id < contents_.size(); ++id) {
      contents_[id] = derivative.buffer(id).is_input ? Content::linear : Content::unwritten;
    }
  }

  Content content_of(const KernelCall& call, std::size_t i) const {
    const View& view = call.views[i];
    if (view.data == nullptr) return Content::zeros;
    if (call.buffers[i] != no_buffer) return contents_[call.buffers[i]];
    return is_immediate_zero(view) ? Content::zeros : Content::independent;
  }

  void follow(const KernelCall& call) {
    const Content written = result_of(call);
    for (std::size_t i = 0; i < call.outputs; ++i) {
      if (call.buffers[i] == no_buffer) continue;
      Content& content = contents_[call.buffers[i]];
      const bool keeps_some = (call.adds && i == 0) || !derivative_.is_whole(call, i);
      if (!keeps_some || content == Content::unwritten || content == Content::zeros) {
        content = written;
      } else if (written != Content::zeros && written != content) {
        call.refuse(is_not_linear);
      }
    }
  }

 private:
  Content result_of(const KernelCall& call) const {
    BitSet linear = 0;
    BitSet zeros = 0;
    for (std::size_t i = call.outputs; i < call.views.size(); ++i) {
      if (content_of(call, i) == Content::linear) linear |= bits(i);
      if (content_of(call, i) == Content::zeros) zeros |= bits(i);
    }
    for (const BitSet terms : call.linear_in) {
      if (terms != 0 && (terms & ~zeros) == linear) return linear != 0 ? Content::linear : Content::zeros;
    }
    if (linear != 0) call.refuse(is_not_linear);
    return Content::independent;
  }

  const Recording& derivative_;
  std::vector<Content> contents_;
};

}  // namespace

std::string Caller::that(std::string_view does) const {
  return fmt::format("{}{} {}", is_backward ? "the backward of " : "", name, does);
}

Recording::Recording(std::int64_t row_count, const Recording* earlier)
    : rows(row_count), inherited(earlier != nullptr ? earlier->buffer_count() : 0), earlier_(earlier) {
  constexpr std::size_t usual_calls = 48;
  calls.reserve(usual_calls);
}

Recording::~Recording() {
  for (const Memory& memory : own_) {
    if (memory.is_held) cpu_device().backend().release(memory.block);
  }
}

void Recording::add_buffer(Block block, std::size_t bytes) {
  by_address_[std::bit_cast<Address>(block.data)] = buffer_count();
  own_.push_back({block, static_cast<std::int64_t>(bytes)});
}

void Recording::drop_buffer(BufferId id, bool holds) noexcept {
  Memory& memory = own_[id - inherited];
  memory.is_held = holds;
  by_address_.erase(std::bit_cast<Address>(memory.block.data));
}

BufferId Recording::find(const void* address) const {
  const auto place = std::bit_cast<Address>(address);
  if (auto after = by_address_.upper_bound(place); after != by_address_.begin()) {
    const auto [start, id] = *--after;
    if (place - start < static_cast<Address>(buffer(id).bytes)) return id;
  }
  return earlier_ != nullptr ? earlier_->find(address) : no_buffer;
}

BufferId Recording::add_input(const Tensor& rows) {
  if (find(data_of(rows)) == no_buffer) add_buffer({data_of(rows)}, bytes_of(view_of(rows)));
  const BufferId id = find(data_of(rows));
  own_[id - inherited].is_input = true;
  return id;
}

void Recording::add(KernelCall call) {
  call.buffers.reserve(call.views.size());
  for (View& view : call.views) {
    if (view.immediate) {
      const std::byte* first = view.as<std::byte>();
      view.data = immediates_.emplace_back(first, first + bytes_of(view)).data();
    }
    call.buffers.push_back(view.immediate ? no_buffer : find(view.data));
  }
  calls.push_back(std::move(call));
}

std::int64_t Recording::offset_of(const KernelCall& call, std::size_t view) const {
  return static_cast<std::int64_t>(std::bit_cast<Address>(call.views[view].data) -
                                   std::bit_cast<Address>(buffer(call.buffers[view]).block.data));
}

bool Recording::is_whole(const KernelCall& call, std::size_t view) const {
  return call.buffers[view] != no_buffer && bytes_of(call.views[view]) == buffer(call.buffers[view]).bytes;
}

std::optional<Caller> first_difference(const Recording& a, const Recording& b) {
  const auto [in_a, in_b] =
      std::ranges::mismatch(a.calls, b.calls, std::bind_front(&CallMatcher::is_same_call, CallMatcher{a, b}));
  if (in_a != a.calls.end()) return in_a->caller;
  return in_b != b.calls.end() ? std::optional(in_b->caller) : std::nullopt;
}

std::optional<Caller> first_other_op(const Recording& a, const Recording& b) {
  const pool::Vector<OpCalls> ops_of_a = calls_by_op(a);
  const pool::Vector<OpCalls> ops_of_b = calls_by_op(b);
  const auto [in_a, in_b] = std::ranges::mismatch(ops_of_a, ops_of_b, is_same_op);
  if (in_a != ops_of_a.end()) return in_a->front()->caller;
  return in_b != ops_of_b.end() ? std::optional(in_b->front()->caller) : std::nullopt;
}

void mark_growing_axes(Recording& recording, const Recording& other) {
  for (std::size_t k = 0; k < recording.calls.size(); ++k) {
    KernelCall& call = recording.calls[k];
    for (std::size_t i = 0; i < call.views.size(); ++i) {
      const Shape& shape = call.views[i].shape;
      for (std::int64_t dim = 0; dim < shape.size() && call.views[i].data != nullptr; ++dim) {
        if (shape[dim] != other.calls[k].views[i].shape[dim]) call.growing_axes |= bits(shape.size() - dim);
      }
    }
  }
}

void require_linear(const Recording& derivative) {
  Linearity linearity(derivative);
  for (const KernelCall& call : std::span(derivative.calls).first(derivative.calls.size() - 1)) {
    linearity.follow(call);
  }
  const KernelCall& results = derivative.results();
  for (std::size_t i = 0; i < results.views.size(); ++i) {
    if (linearity.content_of(results, i) == Content::independent) results.refuse(is_not_linear);
  }
}

}  // namespace weft::detail::loops
