// Recurrences of the user's own.
#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>
#include <weft/scan.hpp>

#include "engine/src/tensor/op.hpp"
#include "tests/ops/table/table.hpp"

namespace weft::table {
namespace {

// The inputs are the tokens, two states and a captured weight; the numbers are `reverse`, then the lengths.
Tensor two_state_scan(const Call& c) {
  // A step's errors name its own ops, and the table wants them in the name of the row.
  const detail::Op op("scan");
  detail::check_same_device(c[0], c[3]);
  auto step = [&](const Tensor& tokens, const std::vector<Tensor>& state) {
    const Tensor h = tanh(tokens + linear(state[0], c[3]) * state[1]);
    return ScanStep{.output = h * h, .state = {h, state[1]}};
  };
  const auto [output, state] = scan(step, {c[0], c.integers(1)}, {c[1], c[2]}, {.reverse = c.flag(0)});
  return joined({output.data(), state[0], state[1]});
}

}  // namespace

Rows scan_rows() {
  const Input tokens = real({5, 2});
  const Input weight = real({2, 2});
  const Input cube = real({2, 3, 2});
  return {
      {"scan",
       two_state_scan,
       {{{tokens, real({3, 2}), real({3, 1}), weight}, {}, {0, 2, 0, 3}},
        {{tokens, real({2, 2}), real({2, 2}), weight}, {}, {1, 1, 4}},
        {{real({0, 2}), real({1, 2}), real({1, 1}), weight}, {}, {0, 0}}},
       Dtypes::floats,
       {{{{tokens, real({3, 2}), real({2, 1}), weight}, {}, {0, 2, 0, 3}}, "initial state 1"}}},
      {"linear_scan",
       [](const Call& c) { return linear_scan(c[1], c[0], c[2], {.reverse = c.flag(0), .dim = c.dims[0]}); },
       {{{cube, cube, none()}, {0}, {0}},
        {{cube, real({2}), real({2, 2})}, {1}, {1}},
        {{cube, real({}), real({3})}, {2}, {0}},
        {{real({2, 0}), real({}), real({2})}, {1}, {0}}},
       Dtypes::floats,
       {{{{cube, real({3}), none()}, {0}, {0}}, "[3]"}}},
      {"linear_scan",
       [](const Call& c) {
         const PackedSequence a(c[0], c.integers(1));
         return linear_scan(a, a.with_data(c[1]), c[2], {.reverse = c.flag(0)}).data();
       },
       {{{tokens, tokens, none()}, {}, {0, 2, 0, 3}}, {{real({5}), tokens, real({3, 2})}, {}, {1, 1, 4, 0}}}},
  };
}

}  // namespace weft::table
