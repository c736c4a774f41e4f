#include <weft/autograd.hpp>
#include <weft/joining.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "ops/src/sequence/layout.hpp"
#include "ops/src/twin.hpp"
#include "tests/support/counting_backend.hpp"
#include "tests/support/sequences.hpp"

#include <sstream>
#include <thread>

using namespace weft;
using namespace weft::test;

namespace {

PackedSequence two_rows() { return pack_sequence({tensor({4, 5}), tensor({1, 2, 3})}); }

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

}  // namespace

TEST_CASE("arithmetic works token by token") {
  const PackedSequence x = two_rows();
  CHECK(equal((2 * x - x / 0.5 + 1).data(), ones({5})));
  CHECK(equal((-x + expand_steps(tensor({10, 20}), x.layout())).data(), tensor({6, 5, 19, 18, 17})));
  CHECK(equal((tensor(7) - x).data(), tensor({3, 2, 6, 5, 4})));

  // As many tokens as features: a number for each token still scales that token.
  const PackedSequence square(ones({2, 2}), {1, 1});
  CHECK(equal((square.with_data(tensor({2.0, 3.0})) * square).data(), tensor({{2.0, 2.0}, {3.0, 3.0}})));
  CHECK(equal((square * tensor({2.0, 3.0})).data(), tensor({{2.0, 3.0}, {2.0, 3.0}})));
}

TEST_CASE("unequal layouts are refused") {
  const PackedSequence x = two_rows();
  CHECK_THROWS_WITH(x + PackedSequence(x.data(), {3, 2}),
                    mentions("add: expected batches with equal lengths, but got 2 and 3 for sequence 0"));
  CHECK_THROWS_WITH(x * PackedSequence(x.data(), {2, 3, 0}), mentions("2 and 3 sequences"));
  CHECK_THROWS_WITH(x - ones({2}), mentions("sub") && mentions("expand_steps"));
  CHECK_THROWS_WITH(ones({5, 1}) / x, mentions("div") && mentions("[5, 1]"));
  CHECK_THROWS_WITH(cat_steps({x, PackedSequence(x.data(), Lengths{5})}),
                    mentions("cat_steps: expected batch 1"));
  CHECK_THROWS_WITH(cat_steps({{ones({1000, 2}), Lengths{500, 500}}, {ones({900, 3}), Lengths{450, 450}}}),
                    mentions("[1000, 2] and [900, 3]"));
  CHECK_THROWS_WITH(cat_steps({}), mentions("at least one batch"));
  CHECK_THROWS_WITH(PackedSequence::from_time_major(ones({6}), x.layout()), mentions("[5, ...]"));
}

TEST_CASE("slicing, joining and selecting treat each sequence as if it were alone") {
  manual_seed(1);
  const std::int64_t longest = GENERATE(5, 5000);  // long sequences are copied whole
  const PackedSequence x = random_batch({3, 0, longest, 1}, {2});
  const PackedSequence y = random_batch({0, 0, 2, 4}, {2});
  for (std::int64_t b = 0; b < x.size(); ++b) {
    for (const std::int64_t start : Lengths{INT64_MIN, -2, 0, 1, 9}) {
      for (const std::int64_t end : Lengths{-1, 0, 4, INT64_MAX}) {
        CHECK(equal(slice_steps(x, start, end)[b], slice(x[b], 0, start, end)));
        CHECK(equal(slice_steps(x, start, end, 2)[b], slice(x[b], 0, start, end, 2)));
      }
    }
    CHECK(equal(cat_steps({x, y, x})[b], cat({x[b], y[b], x[b]})));
    CHECK(equal(reverse(x)[b], flip(x[b], 0)));
    CHECK(equal(select_sequences(x, {2, b, b - 4})[-1], x[b]));
    CHECK(distance(softmax(1000 * x)[b], softmax(1000 * x[b], 0)) < 1e-12);
  }
  CHECK(equal(PackedSequence::from_time_major(x.time_major(), x.layout()).data(), x.data()));
  CHECK(equal(first_step(two_rows()), tensor({4, 1})));
  CHECK(slice_steps(x, 0, INT64_MAX, INT64_MAX).lengths() == Lengths{1, 0, 1, 1});
  CHECK(softmax(select_sequences(x, {})).data().shape() == Shape{0, 2});
  CHECK_THROWS_WITH(x[4], mentions("[-4, 3], but got 4"));
  CHECK_THROWS_WITH(slice_steps(x, 0, 1, 0), mentions("positive step"));
}

TEST_CASE("a temporary's accessors outlive it") {
  const auto& lengths = two_rows().lengths();
  const auto& offsets = two_rows().layout().offsets();
  const auto& order = two_rows().sorted_indices();
  const auto& sizes = two_rows().batch_sizes();
  const auto& data = two_rows().data();
  const auto& masked = PaddingMask::from_lengths({1, 2}, 2).lengths();
  const auto& bias = AttentionMask::from_bias(ones({1, 1})).bias();
  const PackedSequence reuses_the_memory = pack_sequence({tensor({9}), tensor({9})});
  CHECK(lengths == Lengths{2, 3});
  CHECK(offsets == Lengths{0, 2, 5});
  CHECK(order == Lengths{1, 0});
  CHECK(sizes == Lengths{2, 2, 1});
  CHECK(equal(data, tensor({4, 5, 1, 2, 3})));
  CHECK(masked == Lengths{1, 2});
  CHECK(equal(bias, ones({1, 1})));
}

TEST_CASE("a batch and its lengths print") {
  CHECK(printed(two_rows()) == "PackedSequence(lengths=[2, 3],\ntensor([4, 5]),\ntensor([1, 2, 3]))");
  CHECK(printed(Lengths(9, 1)) == "[1, 1, 1, 1, 1, 1, 1, 1, 1]");
  CHECK(to_string(Lengths(9, 1)) == printed(Lengths(9, 1)));
  CHECK_THAT(printed(PackedSequence(arange(20), Lengths(20, 1))),
             mentions("tensor([2]),\n...,\ntensor([17])"));
}

TEST_CASE("pooling agrees with its twin, at ties and NaN too") {
  manual_seed(2);
  const std::int64_t width = GENERATE(1, 19, 300);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Tensor values = floor(2 * randn({143, width}, {.dtype = dtype}));
  const Tensor data = masked_fill(values, rand({143, width}) < 0.01, NAN).requires_grad_();
  const PackedSequence x(data, {1, 130, 2, 10});
  const Tensor incoming = randn({4, width}, {.dtype = dtype});
  using Pool = Tensor (*)(const PackedSequence&);
  for (const Pool pool : std::initializer_list<Pool>{sum, mean, max}) {
    const Tensor fused = pool(x);
    const detail::PlainTwins twins;
    const Tensor plain = pool(x);
    CHECK(distance(fused, plain) < rounding(dtype));
    CHECK(distance(grad(fused, {data}, {.grad_outputs = {incoming}})[0],
                   grad(plain, {data}, {.grad_outputs = {incoming}})[0]) < rounding(dtype));
  }
}

TEST_CASE("a layout uploads each table to each device once, whichever thread asks") {
  using detail::LayoutTable;
  CountingBackend backend;
  {
    const SequenceLayout layout({2, 0, 3});
    std::vector<Tensor> tables(4);
    {
      std::vector<std::jthread> threads;
      threads.reserve(tables.size());
      for (Tensor& table : tables) {
        threads.emplace_back(
            [&, layout] { table = detail::table_on(Device(backend), layout, LayoutTable::owners); });
      }
    }
    CHECK(backend.live_blocks == 1);
    for (const Tensor& table : tables) CHECK(table.to_vector<int>() == std::vector{0, 0, 2, 2, 2});
    CHECK(detail::table_on(cpu_device(), layout, LayoutTable::owners).device() == cpu_device());
    CHECK(equal(detail::table_on(cpu_device(), layout, LayoutTable::offsets), tensor({0, 2, 2, 5})));
  }
  CHECK(backend.live_blocks == 0);
}
