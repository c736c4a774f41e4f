// Products, normalisation, dropout, convolution and losses.
#include <weft/convolution.hpp>
#include <weft/dropout.hpp>
#include <weft/losses.hpp>
#include <weft/matmul.hpp>
#include <weft/normalization.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// Each sample under each reduction, which becomes its first number.
std::vector<Sample> under_each_reduction(const std::vector<Sample>& samples, int reductions = 3) {
  std::vector<Sample> all;
  for (int reduction = 0; reduction < reductions; ++reduction) {
    for (Sample sample : samples) {
      sample.numbers.insert(sample.numbers.begin(), reduction);
      all.push_back(std::move(sample));
    }
  }
  return all;
}

}  // namespace

Rows layer_rows() {
  using enum Dtypes;
  const Input matrix = real({3, 4});
  const Input cube = real({2, 3, 4});
  const Input class_weights = constant(positive({4}));
  const std::vector<Sample> softmaxes{{{cube}, {0}},     {{cube}, {1}},         {{real({2, 19})}, {1}},
                                      {{real({})}, {0}}, {{real({0, 2})}, {0}}, {{real({0, 2})}, {1}}};
  const std::vector<Sample> classified{{{matrix, indices({3}, 4), none()}, {}, {0}},
                                       {{matrix, listed_indices({3}, {2, 1, 3}), class_weights}, {}, {0.2}},
                                       {{matrix, listed_indices({3}, {1, 1, 1}), none()}, {}, {0}},
                                       {{real({2, 19}), listed_indices({2}, {18, 0}), none()}, {}, {0.1}},
                                       {{real({4}), listed_indices({}, {2}), class_weights}, {}, {0}},
                                       {{real({2, 4, 3}), indices({2, 3}, 4), class_weights}, {}, {0.1}}};
  const std::vector<Refusal> bad_classes{
      {{{matrix, listed_indices({3}, {0, 7, 0}), none()}, {}, {1, 0}}, "7"},
      {{{matrix, indices({2}, 4), none()}, {}, {1, 0}}, "[2]"}};
  const std::vector<Sample> regressions =
      under_each_reduction({{{matrix, matrix}}, {{matrix, real({4})}}, {{real({}), real({})}}});
  const Input probabilities = real({3, 4}, 0.1, 0.9);
  return {
      {"matmul",
       [](const Call& c) { return matmul(c[0], c[1]); },
       {{{matrix, real({4, 2})}},
        {{real({4}), real({4})}},
        {{matrix, real({4})}},
        {{real({3}), cube}},
        {{cube, real({4})}},
        {{cube, real({4, 2})}},
        {{real({2, 3}), cube}},
        {{cube, real({2, 4, 1})}},
        {{real({2, 1, 2, 3}), real({2, 3, 2})}},
        {{real({3, 2, 1, 4}), real({2, 4, 3})}},
        {{real({2, 3, 4}), real({3, 2, 4, 1})}},
        {{real({2, 3}), real({3, 19})}},
        {{real({2, 0}), real({0, 3})}},
        {{real({0, 2, 3}), matrix}}},
       floats,
       {{{{matrix, matrix}}, "[3, 4]"}, {{{real({}), matrix}}, "[]"}}},
      {"fused_linear",
       [](const Call& c) {
         const auto activation = c.number(0) < 0 ? std::nullopt : std::optional(c.choice<Activation>(0));
         return fused_linear(c[0], c[1], c[2], {activation, c.number(1), c[3]});
       },
       {{{cube, real({2, 4}), real({2}), none()}, {}, {0, 0.3}},
        {{matrix, real({2, 4}), none(), real({3, 2})}, {}, {0, 0}},
        {{matrix, real({2, 4}), real({2}), none()}, {}, {1, 0.3}},
        {{matrix, real({2, 4}), real({2}), real({3, 2})}, {}, {2, 0.3}},
        {{real({4}), real({2, 4}), none(), none()}, {}, {3, 0}},
        {{matrix, real({2, 4}), real({2}), real({3, 2})}, {}, {-1, 0.3}},
        {{real({0, 4}), real({2, 4}), real({2}), real({0, 2})}, {}, {-1, 0}}},
       floats,
       {{{{matrix, real({2, 4}), none(), real({2})}, {}, {0, 0}}, "residual"},
        {{{matrix, real({2, 4}), none(), none()}, {}, {0, 2}}, "dropout_p"}}},
      {"linear",
       [](const Call& c) { return linear(c[0], c[1], c[2]); },
       {{{matrix, real({2, 4}), real({2})}},
        {{cube, matrix, none()}},
        {{real({4}), matrix, real({3})}},
        {{real({2, 2}), real({19, 2}), real({19})}},
        {{real({0, 4}), matrix, real({3})}},
        {{real({2, 0}), real({3, 0}), real({3})}}},
       floats,
       {{{{matrix, real({4, 3}), none()}}, "[4, 3]"}, {{{matrix, matrix, real({4})}}, "[4]"}}},
      {"softmax", [](const Call& c) { return softmax(c[0], c.dims[0]); }, softmaxes},
      {"log_softmax", [](const Call& c) { return log_softmax(c[0], c.dims[0]); }, softmaxes},
      {"layer_norm",
       [](const Call& c) { return layer_norm(c[0], c.integers(), {.weight = c[1], .bias = c[2]}); },
       {{{real({2, 19}), real({19}), real({19})}, {}, {19}},
        {{cube, matrix, none()}, {}, {3, 4}},
        {{matrix, none(), real({4})}, {}, {4}},
        {{real({4}), none(), none()}, {}, {4}},
        {{real({0, 4}), real({4}), real({4})}, {}, {4}}},
       floats,
       {{{{matrix, none(), none()}, {}, {3}}, "[3]"}, {{{matrix, real({3}), none()}, {}, {4}}, "weight"}}},
      {"rms_norm",
       [](const Call& c) { return rms_norm(c[0], c.integers(), {.weight = c[1]}); },
       {{{real({2, 19}), real({19})}, {}, {19}},
        {{cube, none()}, {}, {3, 4}},
        {{real({0, 4}), real({4})}, {}, {4}}},
       floats,
       {{{{matrix, none()}, {}, {3}}, "[3]"}}},
      {"dropout",
       [](const Call& c) { return dropout(c[0], c.number(0), {.training = c.flag(1)}); },
       {{{real({2, 19})}, {}, {0.4, 1}},
        {{matrix}, {}, {0, 1}},
        {{matrix}, {}, {1, 1}},
        {{matrix}, {}, {0.5, 0}},
        {{real({0})}, {}, {0.5, 1}}},
       floats,
       {{{{matrix}, {}, {1.5, 1}}, "between 0 and 1"}}},
      {"conv1d",
       [](const Call& c) {
         return conv1d(c[0], c[1], c[2], {c.integer(0), c.integer(1), c.integer(2), c.integer(3)});
       },
       {{{real({2, 2, 5}), real({3, 2, 3}), real({3})}, {}, {1, 0, 1, 1}},
        {{real({1, 4, 6}), real({2, 2, 2}), none()}, {}, {2, 1, 3, 2}},
        {{real({2, 1}), real({1, 2, 3}), real({1})}, {}, {1, 1, 1, 1}},
        {{real({0, 2, 3}), real({1, 2, 2}), none()}, {}, {1, 0, 1, 1}}},
       floats,
       {{{{cube, real({1, 2, 2}), none()}, {}, {1, 0, 1, 1}}, "3 channels"},
        {{{cube, real({1, 3, 3}), none()}, {}, {1, 0, 2, 1}}, "padded length"},
        {{{cube, real({1, 3, 3}), none()}, {}, {0, 0, 1, 1}}, "positive stride"}}},
      {"cross_entropy",
       [](const Call& c) {
         return cross_entropy(c[0], c[1], {c[2], 1, c.choice<Reduction>(0), c.number(1)});
       },
       under_each_reduction(classified), floats, bad_classes},
      {"cross_entropy",
       [](const Call& c) { return cross_entropy(c[0], c[1], {c[2], -100, c.choice<Reduction>(0), 0.1}); },
       under_each_reduction({{{matrix, probabilities, none()}}, {{matrix, probabilities, class_weights}}})},
      {"nll_loss", [](const Call& c) { return nll_loss(c[0], c[1], {c[2], 1, c.choice<Reduction>(0)}); },
       under_each_reduction(classified), floats, bad_classes},
      {"mse_loss", [](const Call& c) { return mse_loss(c[0], c[1], {c.choice<Reduction>(0)}); }, regressions},
      {"l1_loss", [](const Call& c) { return l1_loss(c[0], c[1], {c.choice<Reduction>(0)}); }, regressions},
      {"huber_loss", [](const Call& c) { return huber_loss(c[0], c[1], {c.choice<Reduction>(0), 0.7}); },
       regressions},
      {"smooth_l1_loss",
       [](const Call& c) { return smooth_l1_loss(c[0], c[1], {c.choice<Reduction>(0), 0.7}); }, regressions},
      {"binary_cross_entropy",
       [](const Call& c) { return binary_cross_entropy(c[0], c[1], {c[2], c.choice<Reduction>(0)}); },
       under_each_reduction(
           {{{probabilities, probabilities, none()}}, {{probabilities, probabilities, positive({3, 1})}}}),
       floats,
       {{{{matrix, probabilities, none()}, {}, {1}}, "with_logits"},
        {{{probabilities, matrix, none()}, {}, {1}}, "targets from 0 to 1"}}},
      {"binary_cross_entropy_with_logits",
       [](const Call& c) {
         return binary_cross_entropy_with_logits(c[0], c[1], {c[2], c.choice<Reduction>(0), c[3]});
       },
       under_each_reduction({{{matrix, probabilities, none(), none()}},
                             {{listed({3}, {0, 40, -40}), real({3}, 0, 1), none(), none()}},
                             {{matrix, probabilities, positive({3, 1}), positive({4})}}}),
       floats,
       {{{{matrix, real({4}), none(), none()}, {}, {1}}, "[3, 4]"},
        {{{matrix, matrix, cube, none()}, {}, {1}}, "weight"}}},
      {"kl_div", [](const Call& c) { return kl_div(c[0], c[1], {c.choice<KlDivReduction>(0), c.flag(1)}); },
       under_each_reduction({{{matrix, probabilities}, {}, {0}},
                             {{matrix, matrix}, {}, {1}},
                             {{real({2}), constant(listed({2}, {0, 1}))}, {}, {0}}},
                            4)},
  };
}

}  // namespace weft::table
