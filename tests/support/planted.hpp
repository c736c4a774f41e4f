// Ops with planted faults, for the tests of the gradient check.
#pragma once

#include <weft/autograd.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/gradcheck.hpp>
#include <weft/in_place.hpp>
#include <weft/views.hpp>

#include <memory>

namespace weft::test {

// The custom op "planted", whose backward gives `derivative(grad, x)`.
inline Tensor planted(const Tensor& x, const std::function<Tensor(const Tensor&)>& function,
                      const std::function<Tensor(const Tensor& grad, const Tensor& x)>& derivative) {
  using Tensors = std::vector<Tensor>;
  return custom_op(
      "planted", {x}, [&](const Tensors& in) { return function(in[0]); },
      [=](const Tensor& grad, const Tensors& in, const Tensor&) { return Tensors{derivative(grad, in[0])}; });
}

// x, with a backward that multiplies one element's gradient by `factor`.
inline Tensor with_wrong_element(const Tensor& x, std::int64_t element, double factor) {
  return planted(
      x, [](const Tensor& value) { return clone(value); },
      [=](const Tensor& grad, const Tensor&) {
        const Tensor factors = ones({grad.numel()}, {.dtype = grad.dtype()});
        factors[element] = factor;
        return grad * reshape(factors, grad.shape());
      });
}

enum class Fault : std::uint8_t {
  none,
  forgets_grad,
  uses_grad_twice,
  absolute_grad,
  wrong_sign,
  one_percent,
  first_call_only,
  first_pass_of_each_graph_only,
  reuses_first_slope,
  not_finite,
};

inline constexpr int fault_count = 10;

// The sine, with a fault in its backward. Copies share what it remembers.
class FaultySine {
 public:
  explicit FaultySine(Fault fault) : fault_(fault) {}

  Tensor operator()(const Tensor& x) const {
    const bool counts_anew = fault_ == Fault::first_pass_of_each_graph_only;
    return planted(
        x, [](const Tensor& value) { return sin(value); },
        [fault = fault_, first_slope = first_slope_, calls = counts_anew ? std::make_shared<int>() : calls_](
            const Tensor& grad, const Tensor& at) {
          const Tensor slope = cos(at);
          switch (fault) {
            case Fault::forgets_grad: return slope * 1;
            case Fault::uses_grad_twice: return grad * grad * slope;
            case Fault::absolute_grad: return abs(grad) * slope;
            case Fault::wrong_sign: return -grad * slope;
            case Fault::one_percent: return 1.01 * grad * slope;
            case Fault::first_call_only:
            case Fault::first_pass_of_each_graph_only: return ++*calls * grad * slope;
            case Fault::reuses_first_slope:
              if (!first_slope->defined()) *first_slope = slope.detach();
              return grad * *first_slope;
            case Fault::not_finite: return grad * slope / 0.0;
            default: return grad * slope;
          }
        });
  }

 private:
  Fault fault_;
  std::shared_ptr<int> calls_ = std::make_shared<int>();
  std::shared_ptr<Tensor> first_slope_ = std::make_shared<Tensor>();
};

// `gradcheck` for order 1, and `gradgradcheck` for order 2.
struct CheckOfOrder {
  int order;

  GradcheckReport operator()(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                             const GradcheckOptions& options = {}) const {
    return order == 1 ? gradcheck(function, inputs, options) : gradgradcheck(function, inputs, options);
  }

  template <class Model>
  GradcheckReport operator()(const Model& model, const GradcheckFunction& function,
                             const std::vector<Tensor>& inputs = {}) const
    requires requires { model.parameters(); }
  {
    return order == 1 ? gradcheck(model, function, inputs) : gradgradcheck(model, function, inputs);
  }
};

}  // namespace weft::test
