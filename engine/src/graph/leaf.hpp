// Who trains a leaf. Modules, optimizers and the backward pass each note what they know here, and
// `Optimizer::step` reads it to refuse a model that is not trained as its author meant.
#pragma once

#include "engine/src/graph/node.hpp"

#include <atomic>

namespace weft::detail {

class LeafRecord final : public Counted {
 public:
  using List = std::vector<Ref<LeafRecord>>;

  explicit LeafRecord(const Tensor& leaf);

  // Records are numbered as they are made. This is the `birth` that the next one will have.
  static std::uint64_t next_birth();

  const std::uint64_t birth;
  const Shape shape;
  const char* layer = nullptr;  // the kind of Weft's layer that made it, if one did

  bool is_frozen = false;  // by `requires_grad_(false)`, rather than never trained
  Ref<Node> frozen_node;   // kept for thawing, as it holds the hooks and earlier graphs lead to it

  std::atomic<int> optimizers = 0;       // that hold it
  std::atomic<bool> is_watched = false;  // the program has asked for its gradient

  // The number of the latest walk through a module's `members` that came to it, or 0. Leaves with the same
  // number are of one model.
  std::atomic<std::uint64_t> walk = 0;
  bool is_named() const { return walk != 0; }

  bool was_stepped = false;

  // Only on a leaf that an optimizer holds: the leaves that got a gradient in the same backward pass, but
  // that no optimizer holds.
  std::shared_ptr<const List> unheld;

  // Changes whenever the gradient is cleared or replaced.
  std::uint64_t gradient_number() const { return gradient_number_; }
  void start_new_gradient();

  // Whether `backward` has added to a gradient that a step had already used.
  bool has_piled_up() const { return use_ == Use::piled_up; }
  void note_step(const Tensor& gradient);
  void note_addition(std::uint64_t version_before, const Tensor& total);

 private:
  enum class Use : std::uint8_t { fresh, used, piled_up };

  Use use_ = Use::fresh;
  std::uint64_t version_ = 0;  // of the gradient, as the last step or backward pass left it
  std::uint64_t gradient_number_ = 0;
};

// Made on first use.
LeafRecord& record_of(const Tensor& leaf);

inline bool is_frozen(const Tensor& x) { return x.impl().record && x.impl().record->is_frozen; }
void mark_watched(const Tensor& x);

// Puts an equivalent in the place of a gradient. Unlike `set_grad`, this does not count as a new one.
void substitute_gradient(const Tensor& leaf, const Tensor& gradient);

// The end of a backward pass. Each pair is a tensor, and a gradient to add to its `grad()`.
void add_to_gradients(std::span<std::pair<Tensor, Tensor>> arrivals, bool is_recorded);

}  // namespace weft::detail
