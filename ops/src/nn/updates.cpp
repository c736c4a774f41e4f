#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/reductions.hpp>
#include <weft/updates.hpp>

#include "ops/kernels/formulas/updates.hpp"
#include "ops/src/tensor/in_place.hpp"
#include "ops/src/twin.hpp"

#include <algorithm>
#include <cmath>

namespace weft::optim {

using namespace detail;

namespace {

void check_matches(const Tensor& x, const Tensor& parameter, const char* name) {
  check(x.defined(), "expected a tensor for {}, but got an undefined one", name);
  check_shape(x, parameter.shape(), name);
  check_like(x, parameter, name);
}

// A tensor of state as a kernel takes it: undefined where it is not used.
Tensor moment(const Tensor& x, const Tensor& parameter, const char* name, bool is_used = true) {
  if (is_used || x.defined()) check_matches(x, parameter, name);
  if (!is_used) return {};
  check_can_hold_values(x);
  return x;
}

// Refuses tensors of which two share elements, as when one tensor of zeros is given for two moments.
class Distinct {
 public:
  explicit Distinct(std::size_t count) { spans_.reserve(count); }

  // Strided tensors may interleave, so only their first element counts.
  void add(const Tensor& x) {
    if (!x.defined() || x.numel() == 0) return;
    const auto first = reinterpret_cast<std::uintptr_t>(data_of(x));
    spans_.emplace_back(first, first + (x.is_contiguous() ? x.numel() : 1) * element_size(x.dtype()));
  }

  void check_all_differ() {
    std::ranges::sort(spans_);
    auto overlap = [](const auto& one, const auto& next) { return next.first < one.second; };
    check(
        std::ranges::adjacent_find(spans_, overlap) == spans_.end(),
        "expected tensors with elements of their own, but two of those to be written share some; clone one, "
        "or to tie two weights, assign the one itself to the other");
  }

 private:
  pool::Vector<std::pair<std::uintptr_t, std::uintptr_t>> spans_;
};

// Results that wait to be copied into their places, which needs no memory.
class Writes {
 public:
  void add(const Tensor& target, Tensor values) { writes_.emplace_back(target, std::move(values)); }

  void apply() {
    for (const auto& [target, values] : writes_) {
      backend_of(target).copy(view_of(target), view_of(values));
      mark_changed(target);
    }
    writes_.clear();
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> writes_;
};

// One call's work. `add` checks and finds all the memory that a parameter needs, and only `apply` writes.
template <template <class> class Formula, class Step>
class UpdatePlan {
 public:
  using Kernel = bool (FusedKernels::*)(DType, const Step&, std::span<const ParameterSlot>);
  using Moments = std::array<Tensor, most_moments>;

  UpdatePlan(Kernel kernel, std::size_t count) : kernel_(kernel), written_(count * (1 + most_moments)) {
    jobs_.reserve(count);
    slots_.reserve(count);
  }

  void add(const Step& options, const Tensor& parameter, const Tensor& gradient, Moments moments,
           std::int64_t step) {
    check_floating(parameter, "a parameter");
    check_can_hold_values(parameter);
    check_matches(gradient, parameter, "gradient");
    check_non_negative(options.lr, "lr");
    check_non_negative(options.weight_decay, "weight_decay");
    check(step >= 1, "expected a step counted from 1, but got {}", step);

    written_.add(parameter);
    for (const Tensor& x : moments) written_.add(x);

    Job job{options, parameter, compact(gradient), std::move(moments), step};
    const auto is_dense = [](const Tensor& x) { return !x.defined() || x.is_contiguous(); };
    if (fused_kernels(parameter) == nullptr || !is_dense(parameter) ||
        !std::ranges::all_of(job.moments, is_dense)) {
      return run_twin(job);
    }
    ParameterSlot slot{parameter.numel(), data_of(parameter), data_of(job.gradient), {}, step};
    std::ranges::transform(job.moments, slot.moments, data_of);
    slots_.push_back(slot);
    jobs_.push_back(std::move(job));
  }

  // A kernel takes each run of parameters that are alike.
  void apply() {
    written_.check_all_differ();
    for (std::size_t begin = 0, end = 0; begin < jobs_.size(); begin = end) {
      const Job& first = jobs_[begin];
      while (end < jobs_.size() && jobs_[end].is_like(first)) ++end;
      const bool is_done = (fused_kernels(first.parameter)->*kernel_)(
          first.parameter.dtype(), first.options, std::span(slots_).subspan(begin, end - begin));
      for (const Job& job : std::span(jobs_).subspan(begin, end - begin)) {
        if (is_done) {
          job.mark();
        } else {
          run_twin(job);
        }
      }
    }
    writes_.apply();
  }

 private:
  struct Job {
    Step options;
    Tensor parameter;
    Tensor gradient;
    Moments moments;
    std::int64_t step;

    bool is_like(const Job& other) const {
      return options == other.options && parameter.dtype() == other.parameter.dtype() &&
             parameter.device() == other.parameter.device();
    }

    void mark() const {
      mark_changed(parameter);
      for (const Tensor& x : moments) {
        if (x.defined()) mark_changed(x);
      }
    }
  };

  void run_twin(const Job& job) {
    const NoGrad no_grad;
    Tensor parameter = job.parameter;
    Moments moments = job.moments;
    Formula<double>(job.options, job.step)(parameter, job.gradient, moments[0], moments[1], moments[2]);
    for (std::size_t i = 0; i < moments.size(); ++i) {
      if (moments[i].defined()) writes_.add(job.moments[i], moments[i]);
    }
    writes_.add(job.parameter, parameter);
  }

  Kernel kernel_;
  Distinct written_;
  std::vector<Job> jobs_;
  std::vector<ParameterSlot> slots_;
  Writes writes_;
};

// As `formula::Clipping`, but always in float64 and by the factor's root, so that nothing waits for the
// device.
Tensor clip_twin(const std::vector<Tensor>& tensors, double max_norm) {
  constexpr double shrink = formula::Clipping<double>::shrink;
  const Device device = tensors.front().device();
  DType dtype = DType::float32;
  Tensor squares = zeros({}, {.dtype = DType::float64, .device = device});
  Tensor shrunk_squares = squares;
  for (const Tensor& x : tensors) {
    if (x.dtype() == DType::float64) dtype = x.dtype();
    const Tensor wide = to(x, DType::float64);
    const Tensor shrunk = wide * shrink;
    squares = squares + to(sum(wide * wide), device);
    shrunk_squares = shrunk_squares + to(sum(shrunk * shrunk), device);
  }
  const Tensor fits = isfinite(squares);
  Tensor norm = to(where(fits, sqrt(squares), sqrt(shrunk_squares) / shrink), dtype);
  const Tensor root = minimum(where(fits, sqrt(max_norm / (sqrt(squares) + 1e-6)),
                                    sqrt(max_norm / sqrt(shrunk_squares)) * std::sqrt(shrink)),
                              1);
  Writes writes;
  for (const Tensor& x : tensors) {
    const Tensor scale = to(root, x.device());
    writes.add(x, to(x, DType::float64) * scale * scale);
  }
  writes.apply();
  return norm;
}

}  // namespace

void sgd_update_(const std::vector<SGDUpdate>& updates) {
  const Op op("sgd_update_");
  UpdatePlan<formula::SgdUpdate, SgdStep> plan(&FusedKernels::sgd, updates.size());
  for (const SGDUpdate& update : updates) {
    check_non_negative(update.momentum, "momentum");
    check(std::isfinite(update.dampening), "expected a finite dampening, but got {}", update.dampening);
    plan.add({update.lr, update.momentum, update.dampening, update.weight_decay, update.nesterov},
             update.parameter, update.gradient,
             {moment(update.momentum_buffer, update.parameter, "momentum_buffer", update.momentum != 0)},
             update.step);
  }
  plan.apply();
}

void adam_update_(const std::vector<AdamUpdate>& updates) {
  const Op op("adam_update_");
  UpdatePlan<formula::AdamUpdate, AdamStep> plan(&FusedKernels::adam, updates.size());
  for (const AdamUpdate& update : updates) {
    check_non_negative(update.eps, "eps");
    for (const double beta : update.betas) {
      check(beta >= 0 && beta < 1, "expected betas in [0, 1), but got {}", beta);
    }
    plan.add({update.lr, update.betas[0], update.betas[1], update.eps, update.weight_decay,
              update.decoupled_weight_decay},
             update.parameter, update.gradient,
             {moment(update.exp_avg, update.parameter, "exp_avg"),
              moment(update.exp_avg_sq, update.parameter, "exp_avg_sq")},
             update.step);
  }
  plan.apply();
}

void rmsprop_update_(const std::vector<RMSpropUpdate>& updates) {
  const Op op("rmsprop_update_");
  UpdatePlan<formula::RmspropUpdate, RmspropStep> plan(&FusedKernels::rmsprop, updates.size());
  for (const RMSpropUpdate& update : updates) {
    check_probability(update.alpha, "alpha");
    check_non_negative(update.eps, "eps");
    check_non_negative(update.momentum, "momentum");
    plan.add({update.lr, update.alpha, update.eps, update.weight_decay, update.momentum, update.centered},
             update.parameter, update.gradient,
             {moment(update.square_avg, update.parameter, "square_avg"),
              moment(update.momentum_buffer, update.parameter, "momentum_buffer", update.momentum != 0),
              moment(update.grad_avg, update.parameter, "grad_avg", update.centered)},
             1);
  }
  plan.apply();
}

Tensor clip_norm_(const std::vector<Tensor>& tensors, double max_norm) {
  const Op op("clip_norm_");
  check(max_norm >= 0, "expected max_norm of at least 0, but got {}", max_norm);
  if (tensors.empty()) return zeros({});
  const NoGrad no_grad;
  const Tensor& first = tensors.front();
  FusedKernels* kernels = fused_kernels(first);
  std::vector<ParameterSlot> slots;
  slots.reserve(tensors.size());
  Distinct written(tensors.size());
  for (const Tensor& x : tensors) {
    check_floating(x, "a tensor");
    check_can_hold_values(x);
    if (!x.is_contiguous() || x.dtype() != first.dtype() || x.device() != first.device()) kernels = nullptr;
    slots.push_back({.count = x.numel(), .gradient = data_of(x)});
    written.add(x);
  }
  written.check_all_differ();
  Tensor norm = allocate_like(first, {});
  if (kernels == nullptr || !kernels->clip_gradients(first.dtype(), max_norm, slots, data_of(norm))) {
    return clip_twin(tensors, max_norm);
  }
  std::ranges::for_each(tensors, mark_changed);
  return norm;
}

}  // namespace weft::optim
