#include <weft/convolution.hpp>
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

}  // namespace

Rows signal_rows() {
  const Input signal = real({2, 2, 5});
  const Input tokens = real({7, 2});
  const Input weight = real({3, 2, 2});
  return {{"conv1d",
           [](const Call& c) { return conv1d(c[0], c[1], c[2], causal(c)); },
           {{{signal, weight, real({3})}, {}, {2, 0, 2, 1}},
            {{signal, real({2, 1, 3}), real({2})}, {}, {2, 0, 1, 2}}},
           Dtypes::floats,
           {{{{signal, weight, none()}, {}, {1, 1, 1, 1}}, "no padding beside causal"}}},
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
           {{{tokens}, {}, {3, 2, 1, 1, 2, 0, 5}}}},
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
           {{{tokens}, {}, {3, 2, 1, 1, 2, 0, 5}}}}};
}

}  // namespace weft::table
