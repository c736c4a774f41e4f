// The state that a checked function sees. The caller's tensors are never written: their handles point at
// float64 copies for the time of the check, so even a graph that saved them is good afterwards.
#pragma once

#include <weft/autograd.hpp>
#include <weft/gradcheck.hpp>
#include <weft/random.hpp>

#include "engine/src/tensor/op.hpp"

#include <deque>

namespace weft::detail::gradient_check {

using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;

// Puts a copy behind a handle, until the end of the scope.
class StandIn {
 public:
  StandIn(std::string name, const Tensor& handle);
  ~StandIn() { leave(); }
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;

  const std::string& name() const { return name_; }
  const Tensor& handle() const { return handle_; }
  Values original_values() const { return original_.to_vector<double>(); }

  // Sets the values that `reset` goes back to. They start as the original's.
  void settle_at(const Values& values);
  void settle_at_original();

  // Undoes `show`, and any write by the function.
  void reset();
  void show(const Values& values) const { point_handle_at(with_original_strides(values)); }

  // Moves to another handle, for a buffer that the function has reassigned. That one gets the original back
  // in the end.
  void follow(const Tensor& handle);

 private:
  Tensor with_original_strides(const Values& values) const;
  void point_handle_at(const Tensor& values) const;
  void leave();

  std::string name_;
  Tensor handle_;
  Tensor original_;
  Ref<TensorImpl> original_grad_;
  bool was_watched_;  // put back at the end, so that the check hides no slip from an optimizer
  Tensor settled_;
  Tensor shown_;  // a copy of `settled_`, unless its version has moved on
  std::uint64_t shown_version_ = 0;
};

// Makes every call of a function start from the same tensors and random numbers.
class Sandbox {
 public:
  explicit Sandbox(std::function<GradcheckTask::NamedHandles()> buffers);
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;
  ~Sandbox();

  // Null for a tensor that is undefined, or in the sandbox already.
  StandIn* add(std::string name, const Tensor& handle);

  void reset();

  // Whether any tensor was float32.
  bool has_widened() const { return has_widened_; }

 private:
  void follow_reassigned_buffers();

  std::deque<StandIn> stand_ins_;

  std::function<GradcheckTask::NamedHandles()> buffers_;
  bool has_widened_ = false;
  ScopedValue<DType> default_dtype_{this_thread.default_real_dtype,
                                    this_thread.default_real_dtype};  // `add` may widen it
  RandomState random_state_ = get_rng_state();
  RandomScope generator_{random_state_};
  GradMode recording_{true};
};

}  // namespace weft::detail::gradient_check
