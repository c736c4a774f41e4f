// What each rank does. MPI starts once a process, so `check` runs one case a job.
#include <weft/cross_entropy.hpp>
#include <weft/mpi.hpp>
#include <weft/nn/layers.hpp>
#include <weft/optim/optimizer.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "tests/support/sequences.hpp"

#include <csignal>

using namespace weft;
using namespace weft::test;

namespace {

// Mixed dtypes, and a table that is larger than a bucket.
struct Model : nn::Module {
  nn::Embedding embed{70000, 8};
  nn::Linear head{8, 5};
  nn::Linear rare{1, 1, {.bias = false}};
  nn::Linear unused{2, 2};
  Tensor counts = randint(1000, {3});

  Model() { embed.to(DType::float64); }

  void members(nn::Members& visit) override {
    visit("embed", embed);
    visit("head", head);
    visit("rare", rare);
    visit("unused", unused);
    visit.buffer("counts", counts);
  }

  Tensor loss(const Tensor& words) const {
    const Tensor targets = zeros_like(words);
    return cross_entropy(head(weft::to(embed(words), DType::float32)), targets);
  }
};

}  // namespace

TEST_CASE("ranks train as one process does") {
  mpi::World world;
  manual_seed(0);
  Model alone;
  const Tensor words = randint(70000, {10});
  manual_seed(world.rank());
  Model model;
  world.broadcast_parameters(model);
  const TensorMap expected = alone.state_dict();
  for (const auto& [name, x] : model.state_dict()) CHECK(distance(x, expected.at(name)) == 0);

  // Rank 0 has 3 tokens, and alone uses `rare`. Rank 1 has 7. Any other has none, and a stale gradient.
  (alone.loss(words) + 0.3 * reshape(alone.rare.weight, {})).backward();
  std::int64_t tokens = 0;
  if (world.rank() == 0) {
    tokens = 3;
    (model.loss(slice(words, 0, 0, 3)) + reshape(model.rare.weight, {})).backward();
  } else if (world.rank() == 1) {
    tokens = 7;
    model.loss(slice(words, 0, 3)).backward();
  } else {
    model.head.bias.set_grad(full({5}, NAN));
  }
  CHECK(world.average_gradients(model.parameters(), tokens) == 10);
  CHECK(distance(model.embed.weight.grad(), alone.embed.weight.grad()) < 1e-6);
  CHECK(distance(model.head.weight.grad(), alone.head.weight.grad()) < 1e-6);
  CHECK(distance(model.head.bias.grad(), alone.head.bias.grad()) < 1e-6);
  CHECK(distance(model.rare.weight.grad(), alone.rare.weight.grad()) < 1e-6);
  CHECK_FALSE(model.unused.weight.grad().defined());

  CHECK(world.average_gradients(model.parameters(), 0) == 0);
  CHECK_FALSE(model.head.weight.grad().defined());
  CHECK(world.sum(world.rank() + 1) == world.size() * (world.size() + 1) / 2.0);
  CHECK_THROWS_WITH(mpi::World(), mentions("made once"));
}

TEST_CASE("ranks with other models are refused") {
  mpi::World world;
  nn::Linear model{2, 3 + world.rank()};
  CHECK_THROWS_WITH(world.broadcast_parameters(model), mentions("same shapes"));
  CHECK_THROWS_WITH(world.sum(1), mentions("disagreed earlier"));
}

TEST_CASE("ranks that start from other weights are refused") {
  mpi::World world;
  manual_seed(world.rank());
  nn::Linear model{2, 3};
  sum(model(ones({2}))).backward();
  CHECK_THROWS_WITH(world.average_gradients(model.parameters(), 1), mentions("broadcast_parameters"));
  world.broadcast_parameters(model);
  CHECK(world.average_gradients(model.parameters(), 1) == world.size());

  // Averaging does not hide a missing zero_grad.
  optim::SGD optimizer(model.parameters());
  optimizer.step();
  sum(model(ones({2}))).backward();
  world.average_gradients(model.parameters(), 1);
  CHECK_THROWS_WITH(optimizer.step(), mentions("zero_grad"));
}

// In the cases below rank 0 waits for a rank that never comes, and `check` expects the job to fail.

TEST_CASE("a rank throws") {
  mpi::World world;
  if (world.rank() == 1) throw Error("no more data");
  world.sum(1);
}

TEST_CASE("a rank leaves early") {
  mpi::World world;
  if (world.rank() == 0) world.sum(1);
}

TEST_CASE("a rank is killed") {
  mpi::World world;
  if (world.rank() == 1) REQUIRE(std::raise(SIGKILL) == 0);
  world.sum(1);
}
