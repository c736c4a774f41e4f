#include "ops/src/scan/merge_calls.hpp"

#include <weft/cpu.hpp>

#include "ops/kernels/formulas/elementwise.hpp"
#include "ops/kernels/fused_kernels.hpp"
#include "ops/src/scan/trace.hpp"

#include <cstring>

namespace weft::detail::loops {
namespace {

bool lies_in_order(const View& view) {
  std::int64_t stride = 1;
  for (std::int64_t dim = view.shape.size() - 1; dim >= 0; --dim) {
    if (view.shape[dim] != 1 && view.strides[dim] != stride) return false;
    stride *= view.shape[dim];
  }
  return true;
}

bool has_one_dtype(const KernelCall& call) {
  const DType dtype = call.views[0].dtype;
  const bool computes_in_it = call.name != "map" || call.settings[1] == static_cast<double>(dtype);
  return is_floating_point(dtype) && computes_in_it && std::ranges::all_of(call.views, [&](const View& view) {
           return view.data == nullptr || view.dtype == dtype;
         });
}

bool is_map(const KernelCall& call, FormulaId formula) {
  return call.name == "map" && call.settings[0] == formula;
}

// Where the first of two factors is among the views of a call that only multiplies them, element by element.
std::optional<std::size_t> first_factor(const KernelCall& call) {
  if (is_map(call, formula::id<formula::Mul>) || is_map(call, formula::id<formula::Weighted>)) return 1;
  const bool is_outer_product = call.name == "product" && call.views[2].shape[2] == 1 &&
                                call.views[1].data == nullptr && call.views[4].data == nullptr;
  return is_outer_product ? std::optional(2) : std::nullopt;
}

// A factor's stride along the product's last dim that is longer than 1.
std::int64_t inner_stride(const View& product, const View& factor) {
  std::int64_t axis = 1;
  while (!runs_along(product, axis)) ++axis;
  return runs_along(factor, axis) ? factor.strides[factor.shape.size() - axis] : 0;
}

bool suits_kernel(const View& product, const View& a, const View& b) {
  const auto [least, most] = std::minmax({inner_stride(product, a), inner_stride(product, b)});
  return lies_in_order(product) && broadcast_shapes(a.shape, b.shape) == product.shape && least >= 0 &&
         most == 1;
}

// The GEMM kernel is made for many rows, and is slow on a vector times a matrix.
void use_sums_for_one_row(KernelCall& call, std::int64_t least_bytes) {
  const View& out = call.views[0];
  const View& matrix = call.views[3];
  const bool is_bare = call.views[1].data == nullptr && call.views[4].data == nullptr && !call.adds;
  const bool has_one_row = out.shape[0] > 1 && out.shape[1] == 1 && out.shape[3] > 1 && lies_in_order(out);
  if (!is_bare || !has_one_row || matrix.strides[3] != 1 || bytes_of(matrix) < least_bytes) return;
  call.kernel = [kernels = cpu_device().backend().fused()](const View* views) {
    std::memset(views[0].data, 0, bytes_of(views[0]));
    kernels->add_products({views[0], views[2], views[3], views[0]});
  };
}

// The product's shape with 1 for the dims that a reduction sums. That may see several of them as one.
std::optional<Shape> summed_shape(const View& product, const View& in, std::int64_t dim) {
  const std::int64_t inner = in.strides[dim];
  const std::int64_t outer = inner * in.shape[dim];
  Shape shape = product.shape;
  for (std::int64_t own = 0; own < shape.size(); ++own) {
    if (product.strides[own] >= inner && product.strides[own] * shape[own] <= outer) shape[own] = 1;
  }
  return shape.numel() * in.shape[dim] == product.numel ? std::optional(shape) : std::nullopt;
}

// Its views are those of a `ProductSum`. Without an addend it adds to its output.
KernelCall product_sum(const KernelCall& product, std::size_t factor, const View& out, BufferId out_buffer,
                       const View& addend = {}, BufferId addend_buffer = no_buffer) {
  const bool zero_wins = is_map(product, formula::id<formula::Weighted>);
  const bool adds = addend.data == nullptr;
  auto kernel = [kernels = cpu_device().backend().fused(), zero_wins, adds](const View* views) {
    kernels->add_products({views[0], views[1], views[2], views[adds ? 0 : 3],
                           views[4].data != nullptr ? &views[4] : nullptr, zero_wins});
  };
  return {
      .name = "product_sum",
      .views = {out, product.views[factor], product.views[factor + 1], addend, View{}},
      .kernel = kernel,
      .adds = adds,
      .may_sum_rows = adds,
      .caller = product.caller,
      .buffers = {out_buffer, product.buffers[factor], product.buffers[factor + 1], addend_buffer, no_buffer},
      .growing_axes = product.growing_axes};
}

// Which calls read or write each buffer.
class Users {
 public:
  Users(const Recording& recording, const Recording* later)
      : calls_(recording.calls), by_buffer_(recording.buffer_count()) {
    for (std::size_t k = 0; k < calls_.size(); ++k) note(calls_[k], k);
    if (later == nullptr) return;
    for (const KernelCall& call : later->calls) note(call, calls_.size() - 1);  // as if they were results
  }

  const pool::Vector<std::size_t>& of(BufferId id) const { return by_buffer_[id]; }

  // The one call that uses the result of call k, if k could as well run in its place.
  std::optional<std::size_t> only_taker(std::size_t k) const {
    const KernelCall& call = calls_[k];
    const pool::Vector<std::size_t>& users = of(call.buffers[0]);
    const auto next = std::ranges::upper_bound(users, k);
    if (next == users.end()) return std::nullopt;
    const KernelCall& taker = calls_[*next];
    const bool overwrites = taker.outputs > 0 && taker.buffers[0] == call.buffers[0];
    if (next + 1 != users.end() && !overwrites) return std::nullopt;
    for (const BufferId input : std::span(call.buffers).subspan(call.outputs)) {
      if (is_written(input, k + 1, *next)) return std::nullopt;
    }
    return *next;
  }

 private:
  void note(const KernelCall& call, std::size_t k) {
    for (const BufferId id : call.buffers) {
      if (id < by_buffer_.size() && (of(id).empty() || of(id).back() != k)) by_buffer_[id].push_back(k);
    }
  }

  // By any of the calls from `first` to `last`.
  bool is_written(BufferId id, std::size_t first, std::size_t last) const {
    if (id == no_buffer) return false;
    for (auto k = std::ranges::lower_bound(of(id), first); k != of(id).end() && *k <= last; ++k) {
      if (std::ranges::count(std::span(calls_[*k].buffers).first(calls_[*k].outputs), id) > 0) return true;
    }
    return false;
  }

  const KernelCalls& calls_;
  pool::Vector<pool::Vector<std::size_t>> by_buffer_;
};

class ProductMerger {
 public:
  ProductMerger(Recording& recording, const Recording* later)
      : recording_(recording), calls_(recording.calls), users_(recording, later) {}

  void merge(std::size_t k) {
    KernelCall& call = calls_[k];
    const std::optional<std::size_t> factor = first_factor(call);
    if (!factor || (call.name == "map" && !has_one_dtype(call)) || !recording_.is_whole(call, 0)) return;
    if (!suits_kernel(call.views[0], call.views[*factor], call.views[*factor + 1])) return;
    if (call.adds) {
      call = product_sum(call, *factor, call.views[0], call.buffers[0]);
      return;
    }

    const std::optional<std::size_t> next = users_.only_taker(k);
    if (!next || calls_[*next].outputs != 1 || !has_one_dtype(calls_[*next])) return;
    KernelCall& taker = calls_[*next];
    if (taker.name == "product_sum") return merge_into_addend(call, taker);
    if (!recording_.is_whole(taker, 0) || !std::ranges::all_of(taker.views, lies_in_order)) return;

    if (is_map(taker, formula::id<formula::Add>)) merge_into_sum(call, *factor, taker);
    if (taker.name == "reduce" && taker.may_sum_rows) merge_into_reduction(call, *factor, taker);
  }

 private:
  static void merge_into_sum(KernelCall& call, std::size_t factor, KernelCall& sum) {
    const View& product = call.views[0];
    const std::size_t other = sum.buffers[1] == call.buffers[0] ? 2 : 1;
    const bool is_alike =
        std::ranges::all_of(sum.views, [&](const View& view) { return view.numel == product.numel; });
    if (!is_alike || sum.buffers[other] == call.buffers[0]) return;
    sum = product_sum(call, factor, contiguous_view(sum.views[0].data, product.dtype, product.shape),
                      sum.buffers[0], contiguous_view(sum.views[other].data, product.dtype, product.shape),
                      sum.buffers[other]);
    call.name = {};
  }

  // The second of two products that are added, as the decayed state is in a gated cell.
  static void merge_into_addend(KernelCall& call, KernelCall& sum) {
    const View& product = call.views[0];
    const bool is_addend = sum.buffers[3] == call.buffers[0] && sum.views[4].data == nullptr &&
                           std::ranges::count(std::span(sum.buffers).subspan(1), call.buffers[0]) == 1;
    if (!is_map(call, formula::id<formula::Mul>) || !is_addend || sum.views[3].shape != product.shape) return;
    const std::size_t addend = inner_stride(product, call.views[1]) == 1 ? 1 : 2;
    for (const auto& [to, from] : {std::pair(3, addend), std::pair(4, 3 - addend)}) {
      sum.views[to] = call.views[from];
      sum.buffers[to] = call.buffers[from];
    }
    call.name = {};
  }

  // The reduction becomes a call that adds products to its result, and the product's call one that clears
  // that result first.
  static void merge_into_reduction(KernelCall& call, std::size_t factor, KernelCall& reduction) {
    const View& product = call.views[0];
    const View& in = reduction.views[1];
    const std::optional<Shape> shape =
        summed_shape(product, in, static_cast<std::int64_t>(reduction.settings[1]));
    if (in.numel != product.numel || !shape) return;
    const View out = contiguous_view(reduction.views[0].data, product.dtype, *shape);
    reduction = product_sum(call, factor, out, reduction.buffers[0]);
    call = clearing(out, reduction.buffers[0]);
  }

  const Recording& recording_;
  KernelCalls& calls_;
  Users users_;
};

bool is_clearing(const Recording& recording, const KernelCall& call) {
  return call.name == "copy" && is_immediate_zero(call.views[1]) && recording.is_whole(call, 0);
}

// Where in each row of its buffer a call writes: the first byte, and the one after the last.
using ByteRange = std::pair<std::int64_t, std::int64_t>;

std::optional<ByteRange> bytes_added_to(const Recording& recording, const KernelCall& call, BufferId buffer) {
  if (!is_map(call, formula::id<formula::Add>) || call.buffers[0] != buffer || call.buffers[2] == buffer) {
    return std::nullopt;
  }
  const View& part = call.views[0];
  const std::int64_t row_bytes = recording.buffer(buffer).bytes / recording.rows;
  const std::int64_t element = element_size(part.dtype);
  if (call.views[1].data != part.data || part.shape.empty() || part.strides[0] * element != row_bytes) {
    return std::nullopt;
  }
  ByteRange bytes(recording.offset_of(call, 0), recording.offset_of(call, 0) + element);
  for (std::int64_t dim = 1; dim < part.shape.size(); ++dim) {
    bytes.second += (part.shape[dim] - 1) * part.strides[dim] * element;
  }
  return bytes.second <= row_bytes ? std::optional(bytes) : std::nullopt;
}

// Call k adds a term to a part of a buffer that still holds zeros. If an element-wise call made the term for
// it alone, that call writes into the part instead, and call k goes.
void merge_term(Recording& recording, const Users& users, std::size_t k) {
  KernelCall& sum = recording.calls[k];
  if (sum.buffers[2] == no_buffer || !has_one_dtype(sum) || !lies_in_order(sum.views[2])) return;
  const pool::Vector<std::size_t>& earlier = users.of(sum.buffers[2]);
  if (earlier.size() < 2 || earlier.back() != k) return;
  const std::size_t maker = earlier[earlier.size() - 2];
  KernelCall& term = recording.calls[maker];
  const bool makes_it =
      term.name == "map" && term.buffers[0] == sum.buffers[2] && recording.is_whole(term, 0);
  if (!makes_it || term.views[0].shape != sum.views[0].shape || sum.views[2].shape != sum.views[0].shape) {
    return;
  }
  if (!lies_in_order(term.views[0]) || users.only_taker(maker) != k) return;
  term.views[0] = sum.views[0];
  term.buffers[0] = sum.buffers[0];
  std::swap(term, sum);
  term.name = {};
  term.outputs = 0;
}

void drop_merged_calls(Recording& recording) {
  std::erase_if(recording.calls, [](const KernelCall& call) { return call.name.empty(); });
}

}  // namespace

void merge_parts(Recording& derivative) {
  const Users users(derivative, nullptr);
  for (BufferId id = derivative.inherited; id < derivative.buffer_count(); ++id) {
    if (users.of(id).empty() || !is_clearing(derivative, derivative.calls[users.of(id)[0]])) continue;
    pool::Vector<ByteRange> taken;
    for (const std::size_t k : std::span(users.of(id)).subspan(1)) {
      const std::optional<ByteRange> own = bytes_added_to(derivative, derivative.calls[k], id);
      auto overlaps = [&](ByteRange other) { return own->first < other.second && other.first < own->second; };
      if (!own || std::ranges::any_of(taken, overlaps)) break;
      taken.push_back(*own);
      merge_term(derivative, users, k);
    }
  }
  drop_merged_calls(derivative);
}

void merge_products(Recording& recording, std::int64_t large_row_bytes, const Recording* later) {
  const std::int64_t large_bytes = large_row_bytes * recording.rows;
  std::optional<ProductMerger> merger;
  for (std::size_t k = 0; k + 1 < recording.calls.size(); ++k) {
    KernelCall& call = recording.calls[k];
    if (call.name == "product") use_sums_for_one_row(call, large_bytes);
    if (bytes_of(call.views[0]) < large_bytes) continue;
    if (!merger) merger.emplace(recording, later);
    merger->merge(k);
  }
  drop_merged_calls(recording);
}

}  // namespace weft::detail::loops
