#include "engine/src/graph/leaf.hpp"

#include "engine/src/graph/primitives.hpp"
#include "engine/src/system/fork.hpp"

#include <mutex>

namespace weft::detail {
namespace {

std::atomic<std::uint64_t> records_made = 0;

// Threads that train one model take turns at each `grad()`. Tensors share a few locks, by address.
std::array<std::mutex, 61> grad_locks;

// The child of a fork has none of the threads that held them.
const bool locks_survive_fork = call_at_fork(nullptr, nullptr, [] { std::construct_at(&grad_locks); });

std::mutex& lock_for_grad(const Tensor& owner) {
  return grad_locks[std::hash<const void*>{}(&owner.impl()) % grad_locks.size()];
}

std::uint64_t version_of(const Tensor& x) { return x.defined() ? x.impl().storage->version() : 0; }

Tensor added_to(const Tensor& total, const Tensor& gradient, bool is_recorded) {
  if (!total.defined()) return is_exclusive(gradient) ? gradient : recorded_copy(gradient, gradient.dtype());
  const bool is_writable = total.is_contiguous() && !total.impl().storage->is_read_only();
  if (is_recorded || total.requires_grad() || !is_writable) return added(total, gradient);
  mark_changed(total);
  backend_of(total).accumulate(view_of(total), view_of(gradient));
  return total;
}

// The leaves of a pass that no optimizer holds. Null where optimizers hold all of them, or none.
std::shared_ptr<const LeafRecord::List> unheld_among(std::span<const std::pair<Tensor, Tensor>> arrivals) {
  auto is_held = [](const auto& arrival) {
    const Ref<LeafRecord>& record = arrival.first.impl().record;
    return record && record->optimizers > 0;
  };
  if (std::ranges::none_of(arrivals, is_held)) {
    ++this_thread.passes_without_optimizer;
    return nullptr;
  }
  LeafRecord::List unheld;
  for (const auto& arrival : arrivals) {
    const Ref<LeafRecord>& record = arrival.first.impl().record;
    if (record && !is_held(arrival)) unheld.push_back(record);
  }
  return unheld.empty() ? nullptr : std::make_shared<LeafRecord::List>(std::move(unheld));
}

}  // namespace

LeafRecord::LeafRecord(const Tensor& leaf) : birth(records_made++), shape(leaf.shape()) {}

std::uint64_t LeafRecord::next_birth() { return records_made; }

void LeafRecord::start_new_gradient() {
  use_ = Use::fresh;
  ++gradient_number_;
}

void LeafRecord::note_step(const Tensor& gradient) {
  was_stepped = true;
  use_ = Use::used;
  version_ = version_of(gradient);
}

// A program that wrote into the gradient meanwhile, as by zeroing it in place, has taken care of it.
void LeafRecord::note_addition(std::uint64_t version_before, const Tensor& total) {
  if (use_ != Use::fresh) use_ = version_before == version_ ? Use::piled_up : Use::fresh;
  version_ = version_of(total);
}

LeafRecord& record_of(const Tensor& leaf) {
  Ref<LeafRecord>& record = leaf.impl().record;
  if (!record) record = Ref<LeafRecord>::make(leaf);
  return *record;
}

void mark_watched(const Tensor& x) {
  if (const Ref<LeafRecord>& record = x.impl().record) {
    record->is_watched.store(true, std::memory_order_relaxed);
  }
}

void substitute_gradient(const Tensor& leaf, const Tensor& gradient) {
  check_like(gradient, leaf, "a gradient");
  leaf.impl().grad = Ref<TensorImpl>::share(gradient.impl());
}

void add_to_gradients(std::span<std::pair<Tensor, Tensor>> arrivals, bool is_recorded) {
  const Op op("backward");
  const auto unheld = unheld_among(arrivals);
  for (auto& [owner, gradient] : arrivals) {
    const std::lock_guard lock(lock_for_grad(owner));
    const Tensor before(owner.impl().grad);
    const std::uint64_t version = version_of(before);
    const Tensor total = added_to(before, gradient, is_recorded);
    substitute_gradient(owner, total);
    gradient = {};
    if (const Ref<LeafRecord>& record = owner.impl().record) {
      record->note_addition(version, total);
      if (unheld && record->optimizers > 0) record->unheld = unheld;
    }
  }
}

}  // namespace weft::detail
