#include "ops/src/tensor/loop_products.hpp"

#include <weft/cpu.hpp>

#include "ops/src/twin.hpp"

#include <algorithm>

namespace weft::detail {
namespace {

constexpr std::int64_t few_rows = 64;
constexpr std::int64_t least_weight_size = 4096;  // a smaller one stays in the first-level cache
constexpr std::size_t most_cached_weights = 32;

constinit thread_local WeightCache* current_cache = nullptr;

bool have_same_b(const Product& one, const Product& other) {
  return one.b.data == other.b.data && one.b.row_stride == other.b.row_stride &&
         one.b.column_stride == other.b.column_stride && one.depth == other.depth &&
         one.columns == other.columns;
}

// The rows of both factors, step under step.
class DeferredProduct final : public Deferred {
 public:
  DeferredProduct(const Tensor& like, const Factor& a, const Factor& b)
      : a_(allocate_like(like, {capacity, a.columns()})), b_(allocate_like(like, {capacity, b.columns()})) {}

  bool has_room_for(const Factor& a) const { return rows_ + a.rows() <= capacity; }

  void append(const Factor& a, const Factor& b) {
    copy_below(a_, a.plain());
    copy_below(b_, b.plain());
    rows_ += a.rows();
  }

  void add_to(const Tensor& total) override {
    auto filled_part = [&](const Tensor& x) { return alias(x, {rows_, x.size(1)}, x.strides()); };
    multiply(total, Factor(filled_part(a_)).transposed(), Factor(filled_part(b_)).plain(),
             {.accumulate = true});
    rows_ = 0;
  }

 private:
  static constexpr std::int64_t capacity = 2 * few_rows;

  void copy_below(const Tensor& stack, const Factor::Side& rows) const {
    const View from{.data = rows.matrix.data,
                    .numel = rows.rows * rows.columns,
                    .dtype = stack.dtype(),
                    .contiguous = rows.matrix.row_stride == rows.columns && rows.matrix.column_stride == 1,
                    .shape = {rows.rows, rows.columns},
                    .strides = {rows.matrix.row_stride, rows.matrix.column_stride}};
    View to = from;
    to.data = view_of(stack).as<std::byte>() + rows_ * rows.columns * element_size(to.dtype);
    to.contiguous = true;
    to.strides = stack.strides();
    backend_of(stack).copy(to, from);
  }

  Tensor a_;
  Tensor b_;
  std::int64_t rows_ = 0;
};

}  // namespace

bool WeightCache::suits(const Product& product) {
  return product.rows <= few_rows && product.depth * product.columns >= least_weight_size &&
         product.row_sums == nullptr;
}

bool WeightCache::multiply(const Product& product, Storage& weight, const Tensor& out) {
  FusedKernels* kernels = fused_kernels(out);
  if (kernels == nullptr || weight.is_borrowed()) return false;  // a borrowed buffer changes unseen

  auto entry =
      std::ranges::find_if(entries_, [&](const Entry& old) { return have_same_b(old.product, product); });
  if (entry == entries_.end() || entry->version != weight.version()) {
    if (kernels->prepacked_size(product) == 0) return false;
    const Entry fresh{.weight = Ref<Storage>::share(weight),
                      .version = weight.version(),
                      .product = product,
                      .last_use = ++uses_};
    if (entry == entries_.end() && entries_.size() == most_cached_weights) {
      entry = std::ranges::min_element(entries_, {}, &Entry::last_use);
    }
    if (entry == entries_.end()) {
      entries_.push_back(fresh);
    } else {
      *entry = fresh;
    }
    return false;
  }

  entry->last_use = ++uses_;
  if (!entry->prepacked.defined()) {
    entry->prepacked = allocate_like(out, {kernels->prepacked_size(product)});
    kernels->prepack(product, data_of(entry->prepacked));
  }
  kernels->prepacked_product(product, data_of(entry->prepacked));
  return true;
}

WeightCache& WeightCache::of(Backward& back) {
  std::shared_ptr<void>& cache = back.cache();
  if (!cache) cache = std::allocate_shared<WeightCache>(pool::Allocator<WeightCache>());
  return *static_cast<WeightCache*>(cache.get());
}

WeightCache* WeightCache::current() { return current_cache; }
WeightCache::Scope::Scope() : installed_(current_cache, &cache_) {}

bool defer_weight_gradient(Backward& back, std::size_t weight, const Factor& a, const Factor& b) {
  // On a GPU the two copies would cost more launches than the product that they save.
  const bool gains = a.rows() <= few_rows && a.columns() * b.columns() >= least_weight_size &&
                     back.grad().device() == cpu_device() && !this_thread.detect_anomaly &&
                     !is_traced(back.grad());
  const Tensor* total = gains ? back.partial(weight) : nullptr;
  if (total == nullptr) return false;

  std::unique_ptr<Deferred>& deferred = back.deferred(weight);
  if (!deferred) deferred = std::make_unique<DeferredProduct>(*total, a, b);
  auto& product = static_cast<DeferredProduct&>(*deferred);
  if (!product.has_room_for(a)) product.add_to(*total);
  product.append(a, b);
  return true;
}

}  // namespace weft::detail
