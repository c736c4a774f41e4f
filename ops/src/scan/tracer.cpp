#include "ops/src/scan/tracer.hpp"

#include <weft/cpu.hpp>

#include "engine/src/tensor/op.hpp"
#include "ops/kernels/formulas/elementwise.hpp"

#include <algorithm>

namespace weft::detail::loops {
namespace {

constexpr RandomState dummy_draws{.seed = 0x7765'6674'7472'6163};

Extent extent_of(const View& view) { return {view.shape[0], view.shape[1], view.shape[2]}; }

// A product's views have the dims [batch, rows, depth, columns]: out, the row sums, a, b and the bias.
std::vector<View> views_of(const Product& product) {
  const auto& [dtype, batch, rows, columns, depth, a, b, out, bias, accumulate, row_sums] = product;
  return {
      strided(out.data, dtype, {batch, rows, 1, columns}, {out.batch_stride, out.row_stride, 0, 1}),
      packed(row_sums, dtype, {rows, 1, 1}),
      strided(a.data, dtype, {batch, rows, depth, 1}, {a.batch_stride, a.row_stride, a.column_stride, 0}),
      strided(b.data, dtype, {batch, 1, depth, columns}, {b.batch_stride, 0, b.row_stride, b.column_stride}),
      packed(bias, dtype, {columns})};
}

Product with_views(Product product, const View* views) {
  product.batch = views[0].shape[0];
  product.rows = views[0].shape[1];
  product.columns = views[0].shape[3];
  product.depth = views[2].shape[2];
  product.out.data = views[0].data;
  product.row_sums = views[1].data;
  product.a.data = views[2].data;
  product.b.data = views[3].data;
  product.bias = views[4].data;
  // A single line's other stride must still reach past it.
  if (product.rows == 1 && product.a.column_stride == 1) product.a.row_stride = product.depth;
  if (product.columns == 1 && product.b.row_stride == 1) product.b.column_stride = product.depth;
  return product;
}

}  // namespace

// Lets the real backend work, and notes a trace that ends meanwhile.
class Tracer::Pause {
 public:
  explicit Pause(Tracer& tracer) : tracer_(tracer), before_(std::exchange(this_thread.tracer, nullptr)) {}
  ~Pause() {
    this_thread.tracer = before_;
    if (std::uncaught_exceptions() > exceptions_) tracer_.has_failed_ = true;
  }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;

 private:
  Tracer& tracer_;
  Backend* before_;
  int exceptions_ = std::uncaught_exceptions();
};

Tracer::Tracer(Trace& trace)
    : cpu_(cpu_device().backend()), trace_(trace), dummy_generator_(dummy_draws), next_draw_(dummy_draws) {
  this_thread.tracer = this;
}

Tracer::~Tracer() { this_thread.tracer = nullptr; }

void Tracer::synchronize() {
  has_failed_ = true;
  throw Untraceable{};
}

void Tracer::add(KernelCall call) {
  const Pause pause(*this);
  trace_.add(std::move(call));
}

Block Tracer::allocate(std::size_t bytes) {
  if (bytes == 0) synchronize();  // it would have no address to be known by
  const Pause pause(*this);
  const Block block = cpu_.allocate(bytes);
  trace_.allocated(block, bytes);
  return block;
}

void Tracer::release(Block block) noexcept {
  if (trace_.released(block)) return;
  has_failed_ = true;  // a call may have read it
  const Pause pause(*this);
  cpu_.release(block);
}

void Tracer::upload(void* device, const void* host, std::size_t bytes) {
  add({{packed(device, DType::boolean, {static_cast<std::int64_t>(bytes)})},
       [&](const View*) { cpu_.upload(device, host, bytes); }});
}

void Tracer::iota(const View& out, Scalar first, Scalar step) {
  add({{out}, [&](const View*) { cpu_.iota(out, first, step); }});
}

// A number does not outlive its call, so it is copied into a tensor.
View Tracer::lasting(const View& in) {
  if (!in.immediate) return in;
  const Pause pause(*this);
  const View& copy = view_of(trace_.hold(detail::allocate({}, in.dtype, cpu_device())));
  cpu_.copy(copy, in);
  return copy;
}

void Tracer::copy(const View& out, const View& in) {
  add({{out, lasting(in)}, [&cpu = cpu_](const View* views) { cpu.copy(views[0], views[1]); }});
}

void Tracer::accumulate(const View& out, const View& in) {
  map(formula::id<formula::Add>, out.dtype, out, std::array{&out, &in});
}

void Tracer::map(FormulaId formula, DType dtype, const View& out, std::span<const View* const> inputs) {
  std::vector<View> views;
  views.reserve(1 + inputs.size());
  views.push_back(out);
  for (const View* in : inputs) views.push_back(lasting(*in));
  add({std::move(views), [&cpu = cpu_, formula, dtype, count = inputs.size()](const View* views) {
         std::array<const View*, max_operands> operands{};
         for (std::size_t i = 0; i < count; ++i) operands[i] = views + 1 + i;
         cpu.map(formula, dtype, views[0], std::span(operands).first(count));
       }});
}

void Tracer::reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  add({.views = {out, in},
       .kernel = [&cpu = cpu_, fold, dim](const View* views) { cpu.reduce(fold, views[0], views[1], dim); },
       .may_sum_rows = fold == Fold::sum});
}

void Tracer::arg_reduce(Fold fold, const View& out, const View& in, std::int64_t dim) {
  add({{out, in},
       [&cpu = cpu_, fold, dim](const View* views) { cpu.arg_reduce(fold, views[0], views[1], dim); }});
}

void Tracer::cumsum(DType dtype, Extent extent, void* out, const void* in) {
  const Shape shape{extent.outer, extent.size, extent.inner};
  add({{packed(out, dtype, shape), packed(in, dtype, shape)}, [&cpu = cpu_](const View* views) {
         cpu.cumsum(views[1].dtype, extent_of(views[1]), views[0].data, views[1].data);
       }});
}

void Tracer::argsort(DType dtype, Extent extent, bool descending, std::int64_t count, std::int64_t* out,
                     const void* in) {
  add({{packed(out, DType::int64, {extent.outer, count, extent.inner}),
        packed(in, dtype, {extent.outer, extent.size, extent.inner})},
       [&cpu = cpu_, descending](const View* views) {
         cpu.argsort(views[1].dtype, extent_of(views[1]), descending, views[0].shape[1],
                     views[0].as<std::int64_t>(), views[1].data);
       }});
}

void Tracer::gather(const Indexing& indexing) {
  add({{indexing.dense, indexing.index, indexing.first},
       [&cpu = cpu_, size = indexing.size, step = indexing.step](const View* views) {
         cpu.gather({views[0], views[1], views[2], size, step});
       }});
}

void Tracer::scatter(const Indexing& indexing, bool adds) {
  add({.views = {indexing.first, indexing.dense, indexing.index},
       .kernel = [&cpu = cpu_, size = indexing.size, step = indexing.step,
                  adds](const View* views) { cpu.scatter({views[1], views[2], views[0], size, step}, adds); },
       .may_sum_rows = adds});
}

// Each repeat takes a stream of its own, as the op would have. A stream that the step chose cannot be
// repeated.
void Tracer::random(const Draw& draw, const View& out) {
  if (draw.stream != next_draw_ || trace_.inherited > 0) synchronize();
  ++next_draw_.stream;
  const Pause pause(*this);
  trace_.by_rows(out);
  add({{out}, [&cpu = cpu_, draw](const View* views) {
         cpu.random({draw.distribution, next_random_stream(), draw.bound, draw.drop}, views[0]);
       }});
}

void Tracer::matmul(const Product& product) {
  const bool has_weight = product.batch == 1 && trace_.kind_at(product.a.data) == Buffer::Kind::per_row &&
                          trace_.kind_at(product.b.data) == Buffer::Kind::constant &&
                          product.a.column_stride == 1 && product.rows % dummy_rows == 0;
  if (!has_weight) {
    return add(
        {.views = views_of(product),
         .kernel = [&cpu = cpu_, product](const View* views) { cpu.matmul(with_views(product, views)); },
         .outputs = 2,
         .may_sum_rows = product.bias == nullptr});
  }

  const Pause pause(*this);
  FusedKernels* kernels = cpu_.fused();
  void* layout =
      data_of(trace_.hold(detail::allocate({kernels->laid_out_size(product)}, product.dtype, cpu_device())));
  kernels->lay_out(product, layout);
  add({views_of(product),
       [=](const View* views) { kernels->product_with_layout(with_views(product, views), layout); }});
}

void Tracer::check_later(const View& conditions, const std::string& message) {
  add({{conditions}, [op = this_thread.op->name(), message](const View* views) {
         const std::span values(views[0].as<bool>(), views[0].numel);
         check(std::ranges::count(values, false) == 0, "{}: {}", op, message);
       }});
}

}  // namespace weft::detail::loops
