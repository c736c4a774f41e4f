#include <weft/convolution.hpp>
#include <weft/normalization.hpp>
#include <weft/pooling.hpp>

#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// A packed sample's lengths follow its four options.
PackedSequence packed_signal(const Call& c) { return {c[0], c.integers(4)}; }

Conv1dFuncOptions causal(const Call& c) {
  return {c.integer(0), c.integer(1), c.integer(2), c.integer(3), true};
}
MaxPool1dFuncOptions max_options(const Call& c) { return {c.integer(1), c.integer(2), c.integer(3), true}; }
AvgPool1dFuncOptions avg_options(const Call& c) {
  return {c.integer(1), c.integer(2), c.flag(3), !c.flag(3)};
}

ConvTranspose1dFuncOptions transposed(const Call& c) {
  return {c.integer(0), c.integer(1), c.integer(2), c.integer(3), c.integer(4)};
}

// The height and width among a call's numbers.
Dims pair_at(const Call& c, std::size_t first) { return {c.integer(first), c.integer(first + 1)}; }

Rows image_rows() {
  const Input images = real({2, 2, 3, 4});
  const Input weight = real({3, 2, 2, 2});
  return {{"conv2d",
           [](const Call& c) {
             return conv2d(c[0], c[1], c[2], {pair_at(c, 0), pair_at(c, 2), pair_at(c, 4), c.integer(6)});
           },
           {{{images, weight, real({3})}, {}, {2, 1, 1, 0, 1, 2, 1}},
            {{images, real({2, 1, 2, 3}), real({2})}, {}, {1, 2, 1, 1, 2, 1, 2}},
            {{real({2, 2, 3}), real({4, 1, 1, 1}), none()}, {}, {1, 1, 0, 0, 1, 1, 2}},
            {{real({0, 2, 3, 3}), weight, real({3})}, {}, {1, 1, 0, 0, 1, 1, 1}}},
           Dtypes::floats,
           {{{{real({3, 4, 4}), weight, none()}, {}, {1, 1, 0, 0, 1, 1, 1}}, "[N, 2, H, W]"},
            {{{images, weight, none()}, {}, {1, 1, 0, 0, 3, 1, 1}}, "window of 4 by 2, but got 3 by 4"},
            {{{images, weight, none()}, {}, {1, 1, 0, 0, 1, 1, 2}}, "for 2 groups"},
            {{{images, weight, real({2})}, {}, {1, 1, 0, 0, 1, 1, 1}}, "a bias of shape [3]"}}},
          {"max_pool2d",
           [](const Call& c) {
             return max_pool2d(c[0], pair_at(c, 0), {pair_at(c, 2), c.integer(4), c.integer(5), c.flag(6)});
           },
           {{{images}, {}, {2, 2, 2, 2, 0, 1, 1}},
            {{real({2, 4, 5})}, {}, {3, 2, 1, 2, 1, 2, 0}},
            {{real({0, 2, 4, 4})}, {}, {2, 2, 2, 2, 0, 1, 0}}},
           Dtypes::floats,
           {{{{images}, {}, {1, 2, 1, 1, 1, 1, 0}}, "half the kernel size"},
            {{{real({4, 4})}, {}, {2, 2, 2, 2, 0, 1, 0}}, "[N, channels, H, W]"}}},
          {"avg_pool2d",
           [](const Call& c) {
             return avg_pool2d(c[0], pair_at(c, 0), {pair_at(c, 2), c.integer(4), c.flag(5), c.flag(6)});
           },
           {{{images}, {}, {3, 2, 3, 2, 0, 0, 1}},
            {{images}, {}, {3, 4, 1, 1, 0, 0, 1}},
            {{real({1, 5, 9})}, {}, {4, 4, 4, 5, 0, 0, 1}},
            {{images}, {}, {2, 3, 2, 2, 1, 1, 1}},
            {{real({2, 4, 5})}, {}, {3, 2, 1, 2, 1, 0, 0}},
            {{real({0, 2, 4, 4})}, {}, {2, 2, 2, 2, 0, 1, 0}}},
           Dtypes::floats,
           {{{{images}, {}, {4, 2, 1, 1, 0, 0, 1}}, "window of 4 by 2"}}}};
}

Rows time_rows() {
  const Input signal = real({2, 2, 5});
  const Input tokens = real({7, 2});
  const Input weight = real({3, 2, 2});
  return {{"conv1d",
           [](const Call& c) { return conv1d(c[0], c[1], c[2], causal(c)); },
           {{{signal, weight, real({3})}, {}, {2, 0, 2, 1}},
            {{signal, real({2, 1, 3}), real({2})}, {}, {2, 0, 1, 2}}},
           Dtypes::floats,
           {{{{signal, weight, none()}, {}, {1, 1, 1, 1}}, "no padding beside causal"},
            {{{real({7, 2}), weight, none()}, {}, {1, 0, 1, 1}}, "transpose"}}},
          {"conv1d",
           [](const Call& c) {
             return conv1d(packed_signal(c), c[1], c[2],
                           {c.integer(0), c.integer(1), c.integer(2), c.integer(3)})
                 .data();
           },
           {{{tokens, weight, real({3})}, {}, {2, 1, 2, 1, 2, 0, 5}},
            {{tokens, real({2, 1, 3}), none()}, {}, {1, 1, 1, 2, 1, 6}}},
           Dtypes::floats,
           {{{{tokens, weight, none()}, {}, {1, 0, 1, 1, 6, 1}}, "sequence 1"}}},
          {"conv1d_block",
           [](const Call& c) {
             const auto [output, history] = conv1d_block(c[0], c[3], c[1], c[2], causal(c));
             return joined({output, history});
           },
           {{{signal, weight, real({3}), real({2, 2, 2})}, {}, {1, 0, 2, 1}},
            {{real({2, 2}), weight, none(), none()}, {}, {2, 0, 3, 1}}},
           Dtypes::floats,
           {{{{signal, weight, none(), none()}, {}, {2, 0, 1, 1}}, "multiple of the stride"},
            {{{signal, weight, none(), real({2, 2, 3})}, {}, {1, 0, 1, 1}}, "[2, 2, 1]"}}},
          {"conv1d_block",
           [](const Call& c) {
             const auto [output, history] = conv1d_block(packed_signal(c), c[3], c[1], c[2], causal(c));
             return joined({output.data(), history});
           },
           {{{tokens, weight, none(), real({3, 2, 2})}, {}, {1, 0, 2, 1, 1, 0, 6}}}},
          {"max_pool1d",
           [](const Call& c) { return max_pool1d(c[0], c.integer(0), max_options(c)); },
           {{{signal}, {}, {2, 2, 0, 1}},
            {{real({2, 6})}, {}, {3, 1, 1, 2}},
            {{real({0, 2, 4})}, {}, {2, 2, 0, 1}}},
           Dtypes::floats,
           {{{{signal}, {}, {2, 2, 2, 1}}, "half the kernel size"},
            {{{signal}, {}, {9, 1, 0, 1}}, "padded length"}}},
          {"max_pool1d",
           [](const Call& c) { return max_pool1d(packed_signal(c), c.integer(0), max_options(c)).data(); },
           {{{tokens}, {}, {3, 2, 1, 1, 2, 0, 5}}, {{real({0, 2})}, {}, {2, 2, 0, 1, 0, 0}}}},
          {"avg_pool1d",
           [](const Call& c) { return avg_pool1d(c[0], c.integer(0), avg_options(c)); },
           {{{signal}, {}, {2, 2, 1, 0}},
            {{real({2, 6})}, {}, {3, 2, 1, 1}},
            {{real({2, 8})}, {}, {2, 3, 0, 0}},
            {{real({0, 2, 4})}, {}, {2, 2, 0, 0}}},
           Dtypes::floats,
           {{{{signal}, {}, {0, 1, 0, 0}}, "kernel size"}}},
          {"avg_pool1d",
           [](const Call& c) { return avg_pool1d(packed_signal(c), c.integer(0), avg_options(c)).data(); },
           {{{tokens}, {}, {3, 2, 1, 1, 2, 0, 5}}}},
          {"conv_transpose1d",
           [](const Call& c) { return conv_transpose1d(c[0], c[1], c[2], transposed(c)); },
           {{{signal, real({2, 3, 3}), real({3})}, {}, {2, 1, 1, 1, 1}},
            {{real({2, 3}), real({2, 1, 2}), real({2})}, {}, {1, 0, 2, 2, 3}},
            {{real({0, 2, 3}), real({2, 2, 2}), real({4})}, {}, {2, 0, 0, 2, 1}}},
           Dtypes::floats,
           {{{{signal, weight, none()}, {}, {1, 0, 0, 1, 1}}, "[in, out / groups, K]"},
            {{{signal, real({2, 3, 3}), none()}, {}, {2, 0, 2, 1, 1}}, "output_padding"},
            {{{signal, real({2, 3, 2}), none()}, {}, {1, 3, 0, 1, 1}}, "padding that leaves some"}}},
          {"conv_transpose1d",
           [](const Call& c) {
             return conv_transpose1d(PackedSequence(c[0], c.integers(5)), c[1], c[2], transposed(c)).data();
           },
           {{{tokens, real({2, 3, 3}), real({3})}, {}, {2, 1, 1, 1, 1, 2, 0, 5}},
            {{real({0, 2}), real({2, 3, 3}), real({3})}, {}, {2, 1, 1, 1, 1, 0}}}},
          {"group_norm",
           [](const Call& c) { return group_norm(c[0], c.integer(0), {c[1], c[2]}); },
           {{{real({2, 4, 3}), real({4}), real({4})}, {}, {2}},
            {{real({1, 2, 2, 3}), none(), real({2})}, {}, {2}},
            {{real({2, 4}), real({4}), none()}, {}, {1}},
            {{real({0, 4, 3}), real({4}), real({4})}, {}, {2}}},
           Dtypes::floats,
           {{{{signal, none(), none()}, {}, {3}}, "divides 2 channels"},
            {{{signal, real({5}), none()}, {}, {1}}, "a weight of shape [2]"}}},
          {"group_norm",
           [](const Call& c) {
             return group_norm(PackedSequence(c[0], c.integers(1)), c.integer(0), {c[1], c[2]}).data();
           },
           {{{real({7, 4}), real({4}), real({4})}, {}, {2, 2, 0, 5}},
            {{real({0, 4}), real({4}), none()}, {}, {2, 0}}}}};
}

}  // namespace

Rows signal_rows() {
  Rows rows = time_rows();
  for (Row& row : image_rows()) rows.push_back(std::move(row));
  return rows;
}

}  // namespace weft::table
