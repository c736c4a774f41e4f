#include <weft/elementwise.hpp>
#include <weft/updates.hpp>
#include <weft/views.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

using Tensors = std::vector<Tensor>;

// A parameter, its gradient and three moments. The first moment is large enough to be a mean of squares.
std::vector<Input> operands(const Shape& shape, int moments) {
  std::vector<Input> inputs{constant(real(shape)), constant(real(shape))};
  for (int i = 0; i < moments; ++i)
    inputs.push_back(constant(i == 0 ? real(shape, 5, 6) : real(shape, 1, 2)));
  return inputs;
}

// For each shape, with the options off and on.
std::vector<Sample> samples(int moments) {
  std::vector<Sample> all;
  for (const Shape& shape : {Shape{19}, Shape{2, 3}, Shape{}, Shape{0, 2}}) {
    for (const double on : {0, 1}) all.push_back({operands(shape, moments), {}, {on, 0.1}});
  }
  return all;
}

std::vector<Refusal> refusals(int moments) {
  Sample misshapen{operands({3}, moments), {}, {1, 0.1}};
  Sample undefined = misshapen;
  misshapen.inputs[1] = constant(real({4}));
  undefined.inputs.back() = none();
  return {{misshapen, "gradient of shape [3]"},
          {undefined, "undefined"},
          {{operands({3}, moments), {}, {1, -1}}, "lr"}};
}

// What an op may write: all but the gradient. Matrices are strided.
Tensors copies(const Call& c) {
  Tensors made = c.tensors;
  for (std::size_t i = 0; i < made.size(); ++i) {
    if (i == 1 || !made[i].defined()) continue;
    made[i] = c[i].dim() == 2 ? transpose(clone(transpose(c[i], 0, 1)), 0, 1) : clone(c[i]);
  }
  return made;
}

Tensor sgd(const Call& c) {
  const Tensors x = copies(c);
  const double on = c.number(0);
  optim::sgd_update_({{x[0], x[1], x[2], 2, c.number(1), 0.9 * on, 0.1 * on, 0.2 * on, c.flag(0)}});
  return joined(x);
}

Tensor adam(const Call& c) {
  const Tensors x = copies(c);
  optim::adam_update_({{x[0], x[1], x[2], x[3], 3, c.number(1), {0.8, 0.9}, 0.01, 0.2, c.flag(0)}});
  return joined(x);
}

Tensor rmsprop(const Call& c) {
  const Tensors x = copies(c);
  const double on = c.number(0);
  optim::rmsprop_update_(
      {{x[0], x[1], x[2], x[3], x[4], c.number(1), 0.9, 0.01, 0.2 * on, 0.5 * on, c.flag(0)}});
  return joined(x);
}

Tensor clip(const Call& c) {
  Tensors x = copies(c);
  x[1] = clone(x[1]);
  x.push_back(optim::clip_norm_(x, c.number(0)));
  return joined(x);
}

// Values whose squares overflow the dtype under test.
Tensor clip_huge(const Call& c) {
  const double scale = c.options.dtype == DType::float64 ? 1e200 : 1e19;
  const Tensor x = c[0] * scale;
  const Tensor norm = optim::clip_norm_({x}, 2);
  return joined({x, norm / scale});
}

}  // namespace

Rows update_rows() {
  return {
      {"sgd_update_", sgd, samples(1), Dtypes::floats, refusals(1)},
      {"adam_update_", adam, samples(2), Dtypes::floats, refusals(2)},
      {"rmsprop_update_", rmsprop, samples(3), Dtypes::floats, refusals(3)},
      {.name = "clip_norm_",
       .run = clip,
       .samples = {{operands({19}, 0), {}, {0.5}},
                   {operands({19}, 0), {}, {100}},
                   {operands({2, 3}, 0), {}, {0.5}},
                   {operands({0}, 0), {}, {1}}},
       .refusals = {{{operands({2}, 0), {}, {-1}}, "max_norm"}},
       .mixes_devices = true},
      {"clip_norm_", clip_huge, {{{constant(real({128}, 1, 3))}}}},
  };
}

}  // namespace weft::table
