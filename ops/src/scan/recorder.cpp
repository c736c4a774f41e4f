#include "ops/src/scan/recorder.hpp"

#include <weft/cpu.hpp>

#include "engine/src/tensor/op.hpp"
#include "ops/kernels/formulas/elementwise.hpp"

#include <algorithm>
#include <cstring>

namespace weft::detail::loops {
namespace {

Caller current_caller() {
  const Op* op = this_thread.op;
  if (op == nullptr) return {};
  while (op->outer() != nullptr) op = op->outer();
  return {op->name(), op->is_backward()};
}

Extent extent_of(const View& view) { return {view.shape[0], view.shape[1], view.shape[2]}; }

template <class Formula>
constexpr bool is_gradient = false;
template <class Formula>
constexpr bool is_gradient<formula::Gradient<Formula>> = true;

template <class... Formulas>
bool is_gradient_formula(FormulaId id, formula::List<Formulas...> /*list*/) {
  static constexpr std::array flags{is_gradient<Formulas>...};
  return flags[id];
}

// A formula's operands are its call's views from 1.
std::array<BitSet, 2> linear_operands(FormulaId id) {
  switch (id) {
    case formula::id<formula::Add>:
    case formula::id<formula::Sub>: return {bits(1, 2)};
    case formula::id<formula::Mul>:
    case formula::id<formula::Weighted>: return {bits(1), bits(2)};
    case formula::id<formula::Where>: return {bits(2, 3)};
    case formula::id<formula::Div>:
    case formula::id<formula::Neg>:
    case formula::id<formula::Dropout>:
    case formula::id<formula::ScaledReluGradient>: return {bits(1)};
    default: return {is_gradient_formula(id, formula::All{}) ? bits(1) : 0};
  }
}

// A product's views have the dims [batch, rows, depth, columns]: out, the row sums, a, b and the bias.
pool::Vector<View> views_of(const Product& product) {
  const auto& [dtype, batch, rows, columns, depth, a, b, out, bias, accumulate, row_sums] = product;
  return {
      strided(out.data, dtype, {batch, rows, 1, columns}, {out.batch_stride, out.row_stride, 0, 1}),
      contiguous_view(row_sums, dtype, {rows, 1, 1}),
      strided(a.data, dtype, {batch, rows, depth, 1}, {a.batch_stride, a.row_stride, a.column_stride, 0}),
      strided(b.data, dtype, {batch, 1, depth, columns}, {b.batch_stride, 0, b.row_stride, b.column_stride}),
      contiguous_view(bias, dtype, {columns})};
}

}  // namespace

Product recorded_product(const View* views, bool accumulate) {
  const View& out = views[0];
  const View& a = views[2];
  const View& b = views[3];
  Product product{.dtype = out.dtype,
                  .batch = out.shape[0],
                  .rows = out.shape[1],
                  .columns = out.shape[3],
                  .depth = a.shape[2],
                  .a = {a.data, a.strides[1], a.strides[2], a.strides[0]},
                  .b = {b.data, b.strides[2], b.strides[3], b.strides[0]},
                  .out = {out.data, out.strides[1], 1, out.strides[0]},
                  .bias = views[4].data,
                  .accumulate = accumulate,
                  .row_sums = views[1].data};
  // A single line's other stride must still reach past it.
  if (product.rows == 1 && product.a.column_stride == 1) product.a.row_stride = product.depth;
  if (product.columns == 1 && product.b.row_stride == 1) product.b.column_stride = product.depth;
  return product;
}

Recorder::Recorder(Recording& recording, RowValues values)
    : cpu_(cpu_device().backend()),
      recording_(recording),
      values_(values),
      installed_(current_tracer, this) {}

void Recorder::note_obstacle(const char* reason) noexcept {
  if (recording_.obstacle.empty()) recording_.obstacle = current_caller().that(reason);
}

void Recorder::end(const char* reason) {
  note_obstacle(reason);
  if (values_ == RowValues::dummy) throw Untraceable{recording_.obstacle};
}

Backend& Recorder::in_place_of(Backend& backend) noexcept {
  if (&backend != &cpu_) {
    note_obstacle("uses another device");
    return backend;
  }
  // The rest of a real call that cannot be traced runs as in the plain loop.
  return values_ == RowValues::real && !recording_.obstacle.empty() ? cpu_ : *this;
}

void Recorder::add(KernelCall call) {
  if (values_ == RowValues::real) call.kernel(call.views.data());
  call.caller = current_caller();
  recording_.add(std::move(call));
  const KernelCall& added = recording_.calls.back();
  for (std::size_t i = 0; i < added.outputs; ++i) {
    if (added.views[i].data == nullptr) continue;
    const BufferId id = added.buffers[i];
    // A derivative may overwrite the gradient that it is given.
    const bool is_own = id != no_buffer && id >= recording_.inherited &&
                        (recording_.inherited > 0 || !recording_.buffer(id).is_input);
    if (!is_own) note_obstacle("writes to a tensor that the step did not make");
  }
}

void Recorder::add_results(const std::vector<Tensor>& results, Caller caller) {
  KernelCall call{.name = "results", .views = {}, .outputs = 0, .caller = caller};
  call.views.reserve(results.size());
  for (const Tensor& result : results) call.views.push_back(result.defined() ? view_of(result) : View{});
  recording_.add(std::move(call));
}

void Recorder::note_saved(const Tensor& x) {
  if (values_ == RowValues::real || recording_.find(data_of(x)) != no_buffer) return;
  recording_.saved_captures.push_back({x, x.impl().storage->version()});
}

Block Recorder::allocate(std::size_t bytes) {
  const Block block = cpu_.allocate(bytes);
  if (bytes == 0) {
    note_obstacle("makes a tensor with no elements");  // which has no address to be known by
  } else {
    recording_.add_buffer(block, bytes);
  }
  return block;
}

void Recorder::release(Block block) noexcept {
  const BufferId id = recording_.find(block.data);
  const bool is_own = id != no_buffer && id >= recording_.inherited;
  const bool holds = is_own && values_ == RowValues::dummy;
  if (is_own) {
    recording_.drop_buffer(id, holds);
  } else {
    ++recording_.replaced_buffers;
    note_obstacle("replaces a tensor that the step did not make");
  }
  if (!holds) cpu_.release(block);
}

void Recorder::upload(void* device, const void* host, std::size_t bytes) {
  const Shape shape{static_cast<std::int64_t>(bytes)};
  View values = contiguous_view(host, DType::boolean, shape);
  values.immediate = true;
  add({.name = "upload",
       .views = {contiguous_view(device, DType::boolean, shape), values},
       .kernel = [&cpu = cpu_](const View* views) {
         cpu.upload(views[0].data, views[1].data, views[0].numel);
       }});
}

void Recorder::download(void* host, const void* device, std::size_t bytes) {
  end("looks at a tensor's values");
  cpu_.download(host, device, bytes);
}

void Recorder::iota(const View& out, Scalar first, Scalar step) {
  add({.name = "iota",
       .settings = {first.to<double>(), step.to<double>()},
       .views = {out},
       .kernel = [&cpu = cpu_, first, step](const View* views) { cpu.iota(views[0], first, step); },
       .mixed_axes = bits(1)});
}

void Recorder::copy(const View& out, const View& in) {
  add({.name = "copy",
       .views = {out, in},
       .kernel = [&cpu = cpu_](const View* views) { cpu.copy(views[0], views[1]); },
       .linear_in = {bits(1)}});
}

void Recorder::accumulate(const View& out, const View& in) {
  map(formula::id<formula::Add>, out.dtype, out, std::array{&out, &in});
}

void Recorder::map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) {
  pool::Vector<View> views;
  views.reserve(1 + inputs.size());
  views.push_back(out);
  for (const View* in : inputs) views.push_back(*in);
  const auto count = static_cast<std::uint8_t>(inputs.size());
  auto kernel = [&cpu = cpu_, formula, dtype, count](const View* given) {
    std::array<const View*, max_operands> operands{};
    for (std::size_t i = 0; i < count; ++i) operands[i] = given + 1 + i;
    cpu.map(formula, dtype, given[0], std::span(operands).first(count));
  };
  add({.name = "map",
       .settings = settings_of(formula, dtype),
       .views = std::move(views),
       .kernel = kernel,
       .linear_in = linear_operands(formula)});
}

void Recorder::reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  const auto own_dim = static_cast<int>(dim);
  add({.name = "reduce",
       .settings = settings_of(fold, dim),
       .views = {out, in},
       .kernel = [&cpu = cpu_, fold,
                  own_dim](const View* views) { cpu.reduce(fold, views[0], views[1], own_dim); },
       .may_sum_rows = fold == Fold::sum,
       .linear_in = {fold == Fold::sum ? bits(1) : 0}});
}

void Recorder::arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  add({.name = "arg_reduce",
       .settings = settings_of(fold, dim),
       .views = {out, in},
       .kernel = [&cpu = cpu_, fold, dim](const View* views) {
         cpu.arg_reduce(fold, views[0], views[1], dim);
       }});
}

void Recorder::cumsum(DType dtype, Extent extent, void* out, const void* in) {
  const Shape shape{extent.outer, extent.size, extent.inner};
  auto kernel = [&cpu = cpu_](const View* views) {
    cpu.cumsum(views[1].dtype, extent_of(views[1]), views[0].data, views[1].data);
  };
  add({.name = "cumsum",
       .views = {contiguous_view(out, dtype, shape), contiguous_view(in, dtype, shape)},
       .kernel = kernel,
       .mixed_axes = bits(2),
       .linear_in = {bits(1)}});
}

void Recorder::argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
                       const void* in) {
  auto kernel = [&cpu = cpu_, descending](const View* views) {
    cpu.argsort(views[1].dtype, extent_of(views[1]), descending, views[0].shape[1],
                views[0].as<std::int64_t>(), views[1].data);
  };
  add({.name = "argsort",
       .settings = settings_of(descending),
       .views = {contiguous_view(out, DType::int64, {extent.outer, count, extent.inner}),
                 contiguous_view(in, dtype, {extent.outer, extent.size, extent.inner})},
       .kernel = kernel,
       .mixed_axes = bits(2)});
}

void Recorder::gather(const Indexing& indexing) {
  auto kernel = [&cpu = cpu_, size = indexing.size, step = indexing.step](const View* views) {
    cpu.gather({views[0], views[1], views[2], size, step});
  };
  add({.name = "gather",
       .settings = settings_of(indexing.size, indexing.step),
       .views = {indexing.dense, indexing.index, indexing.first},
       .kernel = kernel,
       .linear_in = {bits(2)}});
}

void Recorder::scatter(const Indexing& indexing, bool adds) {
  auto kernel = [&cpu = cpu_, size = indexing.size, step = indexing.step, adds](const View* views) {
    cpu.scatter({views[1], views[2], views[0], size, step}, adds);
  };
  add({.name = "scatter",
       .settings = settings_of(indexing.size, indexing.step, adds),
       .views = {indexing.first, indexing.dense, indexing.index},
       .kernel = kernel,
       .adds = true,  // or at least keeps the rest
       .may_sum_rows = adds,
       .linear_in = {bits(1)}});
}

void Recorder::random(const Draw& draw, const View& out) {
  add({.name = "random",
       .settings = settings_of(draw.distribution, draw.bound, draw.drop),
       .views = {out},
       .kernel = [&cpu = cpu_, draw](const View* views) { cpu.random(draw, views[0]); },
       .draw = draw});
}

void Recorder::matmul(const Product& product) {
  auto kernel = [&cpu = cpu_, accumulate = product.accumulate](const View* views) {
    cpu.matmul(recorded_product(views, accumulate));
  };
  add({.name = "product",
       .views = views_of(product),
       .kernel = kernel,
       .outputs = 2,
       .adds = product.accumulate,
       .may_sum_rows = product.bias == nullptr,
       .linear_in = {bits(2, 4), product.row_sums == nullptr ? bits(3, 4) : 0}});
}

void Recorder::check_at_each_step(const View& conditions, const std::string& message) {
  auto kernel = [op = current_caller().name, message](const View* views) {
    const std::span values(views[0].as<bool>(), views[0].numel);
    if (std::ranges::count(values, false) > 0) throw Error(fmt::format("{}: {}", op, message));
  };
  add({.name = "check", .views = {conditions}, .kernel = kernel, .outputs = 0});
}

}  // namespace weft::detail::loops
