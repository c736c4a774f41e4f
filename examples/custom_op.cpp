// An op with its own derivative, held to finite differences. Then a slip in it, found inside a model.
#include <weft/weft.hpp>

#include <iostream>
#include <numbers>

using namespace weft;

namespace {

using Tensors = std::vector<Tensor>;

// log(cosh(x)), in a form that cannot overflow. Its derivative is simply tanh(x), which is cheaper and more
// exact than differentiating that form op by op.
Tensor log_cosh_values(const Tensors& in) { return logaddexp(in[0], -in[0]) - std::numbers::ln2; }

Tensor log_cosh(const Tensor& x) {
  const auto backward = [](const Tensor& grad, const Tensors& in, const Tensor& /*output*/) {
    return Tensors{grad * tanh(in[0])};
  };
  return custom_op("log_cosh", {x}, log_cosh_values, backward);
}

// Takes the tanh of the output, and not of the input. A model would still train, only badly.
Tensor faulty_log_cosh(const Tensor& x) {
  const auto backward = [](const Tensor& grad, const Tensors& /*in*/, const Tensor& output) {
    return Tensors{grad * tanh(output)};
  };
  return custom_op("faulty_log_cosh", {x}, log_cosh_values, backward);
}

}  // namespace

int main() {
  const Tensor x = tensor({-1000.0, -1.0, 0.0, 0.5, 3.0}, {.requires_grad = true});
  const Tensor y = log_cosh(x);
  sum(y).backward();
  std::cout << "x:           " << x << "\nlog_cosh(x): " << y << "\ngradient:    " << x.grad() << '\n';

  // The derivative is written in ops, so it has a derivative too. This checks both.
  const GradcheckReport right = gradgradcheck([](const Tensors& in) { return log_cosh(in[0]); }, {x});
  std::cout << "\nlog_cosh: " << right << '\n';

  const nn::Sequential model{nn::Linear{8, 100}, faulty_log_cosh, nn::Linear{100, 2}};
  const GradcheckReport wrong =
      gradcheck(model, [&](const Tensors& in) { return model(in[0]); }, {randn({4, 8})});
  std::cout << "\na model with faulty_log_cosh: " << wrong << '\n';
  return right && wrong.op == "faulty_log_cosh" ? 0 : 1;
}
