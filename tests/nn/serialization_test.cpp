#include <weft/cross_entropy.hpp>
#include <weft/elementwise.hpp>
#include <weft/in_place.hpp>
#include <weft/nn/batcher.hpp>
#include <weft/nn/serialization.hpp>
#include <weft/optim/clip.hpp>
#include <weft/random.hpp>

#include "tests/nn/checkpoint_model.hpp"
#include "tests/nn/files.hpp"

using namespace weft;
using namespace weft::test;

namespace {

bool same_state(const nn::Module& a, const nn::Module& b) {
  const TensorMap other = b.state_dict();
  return std::ranges::all_of(
      a.state_dict(), [&](const auto& entry) { return distance(entry.second, other.at(entry.first)) == 0; });
}

template <class Optimizer, class Options>
optim::Optimizer with_two_groups(const CheckpointModel& model, const Options& first, const Options& second) {
  Optimizer optimizer({model.embed.weight}, first);
  optimizer.add_param_group({model.head.bias}, second);
  return optimizer;
}

// Its state has a tensor of the parameter's shape, and a count.
void sign_update(const Tensor& parameter, TensorMap& state, double lr) {
  const Tensor& momentum = state.try_emplace("momentum", zeros_like(parameter)).first->second;
  const Tensor& count = state.try_emplace("count", tensor(0)).first->second;
  add_(count, 1);
  add_(momentum, parameter.grad() / count);
  sub_(parameter, lr * sign(momentum));
}

optim::Optimizer optimizer_named(const std::string& rule, const CheckpointModel& model) {
  if (rule == "SGD") {
    return with_two_groups<optim::SGD, optim::SGDOptions>(
        model, {.lr = 0.1, .momentum = 0.9, .dampening = 0.1}, {.lr = 0.3});
  }
  if (rule == "RMSprop") {
    return with_two_groups<optim::RMSprop, optim::RMSpropOptions>(model, {.momentum = 0.5},
                                                                  {.centered = true});
  }
  if (rule == "AdamW") {
    return with_two_groups<optim::AdamW, optim::AdamWOptions>(model, {.lr = 0.1},
                                                              {.lr = 0.3, .weight_decay = 0});
  }
  optim::CustomOptimizer optimizer("Sign", {model.embed.weight}, sign_update, {.lr = 0.1});
  optimizer.add_param_group({model.head.bias}, {.lr = 0.3});
  return optimizer;
}

// All that a real run has: dropout, a tie, a buffer, groups, a schedule, clipping and shuffled batches.
struct Run {
  explicit Run(const std::string& rule) : optimizer(optimizer_named(rule, model)) {
    optimizer.set_schedule(optim::cosine_schedule(10, {.warmup_steps = 2}));
  }

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Tensor words = from_vector(batcher.next());
      optimizer.zero_grad();
      cross_entropy(model.head(model.drop(model.embed(words))), words).backward();
      optim::clip_grad_norm_(model.parameters(), 0.5);
      optimizer.step();
      add_(model.seen, 1);
    }
  }

  void save(const fs::path& path) const {
    nn::save_checkpoint(path, model, optimizer, {{"batcher", batcher.state()}});
  }
  void load(const fs::path& path) {
    batcher.restore(nn::load_checkpoint(path, model, optimizer).at("batcher"));
  }

  CheckpointModel model;
  optim::Optimizer optimizer;
  nn::Batcher batcher{{1, 1, 1}, {.batch_size = 2, .seed = 4}};
};

}  // namespace

TEST_CASE("a model loads by name, into any dtype, and its ties survive") {
  const Folder folder;
  const CheckpointModel model;
  CheckpointModel other;
  other.to(DType::float64);
  nn::save(folder / "file", model, {{"note", "hello"}});
  nn::load(folder / "file", other);
  CHECK(same_state(model, other));
  CHECK(other.head.weight.is_same(other.embed.weight));
  CHECK(other.head.weight.dtype() == DType::float64);
  CHECK(other.head.weight.requires_grad());
  CHECK(load_metadata(folder / "file") == Metadata{{"note", "hello"}});

  TensorMap stored = load_tensors(folder / "file");
  REQUIRE(stored.erase(GENERATE("embed.weight", "head.weight")) == 1);
  save_tensors(folder / "file", stored);
  CheckpointModel third;
  nn::load(folder / "file", third);
  CHECK(same_state(model, third));
}

TEST_CASE("one refusal lists every faulty key, and the model is unchanged") {
  const Folder folder;
  CheckpointModel model;
  const std::vector<float> before = model.embed.weight.to_vector<float>();
  TensorMap stored{
      {"embed.weight", ones({3, 2})}, {"head.bias", ones({4})}, {"x", ones({})}, {"y", ones({})}};
  save_tensors(folder / "file", stored);
  CHECK_THROWS_WITH(nn::load(folder / "file", model), mentions("nn::load") && mentions("missing: seen") &&
                                                          mentions("unexpected: x, y") &&
                                                          mentions("head.bias (expected [3], but got [4])"));
  CHECK_THROWS_WITH(nn::load(folder / "file", model, {.strict = false}), mentions("head.bias"));
  CHECK(model.embed.weight.to_vector<float>() == before);

  stored.erase("head.bias");
  save_tensors(folder / "file", stored);
  const auto [missing, unexpected] = nn::load(folder / "file", model, {.strict = false});
  CHECK(missing == std::vector<std::string>{"head.bias", "seen"});
  CHECK(unexpected == std::vector<std::string>{"x", "y"});
  CHECK(distance(model.head.weight, ones({3, 2})) == 0);
}

TEST_CASE("keys are renamed or dropped") {
  nn::Linear layer{1, 1, {.bias = false}};
  const TensorMap stored{{"module.weight", full({1, 1}, 3.0)}, {"other", ones({1, 1})}};
  auto strip = [](const std::string& key) { return key.starts_with("module.") ? key.substr(7) : ""; };
  layer.load_state_dict(stored, {.rename = strip});
  CHECK(layer.weight.item<float>() == 3);
  CHECK_THROWS_WITH(layer.load_state_dict(stored, {.rename = [](const std::string&) { return "weight"; }}),
                    mentions("'weight' is repeated"));
}

TEST_CASE("child: five more steps", "[.]") {
  manual_seed(99);
  Run run(load_metadata(path_from_parent()).at("weft.optimizer"));
  run.optimizer.scale_lr(5);
  run.load(path_from_parent());
  run.train(5);
  run.save(path_from_parent());
  CHECK(run.optimizer.steps() == 10);
}

TEST_CASE("five steps, a checkpoint and five steps in a new process are ten steps, bit for bit") {
  if (skips_without(ability::child_processes)) return;
  const Folder folder;
  manual_seed(1);
  Run run(GENERATE("SGD", "AdamW", "RMSprop", "custom Sign"));
  run.train(5);
  run.save(folder / "resumed");
  run.train(5);
  run.save(folder / "straight");
  CHECK(bytes_of(folder / "resumed") != bytes_of(folder / "straight"));
  REQUIRE(run_child("child: five more steps", folder / "resumed") == 0);
  CHECK(bytes_of(folder / "resumed") == bytes_of(folder / "straight"));

  CheckpointModel weights_only;
  nn::load(folder / "resumed", weights_only);
  CHECK(same_state(weights_only, run.model));
}

TEST_CASE("a refused checkpoint changes nothing") {
  const Folder folder;
  Run source("AdamW");
  source.train(2);
  source.save(folder / "good");
  TensorMap tensors = load_tensors(folder / "good");
  Metadata metadata = load_metadata(folder / "good");

  Run run("AdamW");
  run.train(1);
  run.save(folder / "before");
  auto refused = [&](const TensorMap& bad_tensors, const Metadata& bad_metadata, const std::string& message) {
    save_tensors(folder / "bad", bad_tensors, bad_metadata);
    CHECK_THROWS_WITH(run.load(folder / "bad"), mentions(message));
    run.save(folder / "after");
    CHECK(bytes_of(folder / "before") == bytes_of(folder / "after"));
  };
  auto with = [](auto map, const std::string& key, const auto& value) {
    map[key] = value;
    return map;
  };
  refused(tensors, {}, "only weights");
  refused(tensors, with(metadata, "weft.checkpoint", "2"), "version 1, but got 2");
  refused(tensors, with(metadata, "weft.optimizer", "SGD"), "that of SGD");
  refused(tensors, with(metadata, "weft.groups", "1"), "2 parameter groups");
  refused(tensors, with(metadata, "weft.group.1.lr", "-1"), "lr");
  refused(tensors, with(metadata, "weft.state.head.bias.group", "0"), "in group 1");
  refused(tensors, with(metadata, "weft.random.stream", "3x"), "weft.random.stream");
  refused(with(tensors, "weft.state.head.bias.exp_avg", ones({4})), metadata, "exp_avg of shape [3]");
  refused(with(tensors, "head.bias", ones({4})), metadata, "misshapen");
  tensors.erase("weft.state.head.bias.exp_avg_sq");
  refused(tensors, metadata, "missing");

  CHECK_THROWS_WITH(nn::save_checkpoint(folder / "bad", source.model, run.optimizer),
                    mentions("optimizer of the model's parameters"));
  CHECK_THROWS_WITH(nn::save_checkpoint(folder / "bad", run.model, run.optimizer, {{"weft.steps", "0"}}),
                    mentions("'weft.steps'"));
}

// It holds the state after one AdamW step, from weights of 1 with gradients of 2. Never write it again.
TEST_CASE("the version-1 checkpoint opens") {
  CheckpointModel model;
  optim::AdamW optimizer(model.parameters());
  const fs::path path = fs::path(__FILE__).parent_path() / "checkpoint_v1.safetensors";
  CHECK(nn::load_checkpoint(path, model, optimizer) == Metadata{{"epoch", "3"}});
  CHECK(get_rng_state() == RandomState{.seed = 7, .stream = 11});
  CHECK(optimizer.steps() == 1);
  CHECK(optimizer.lr() == 0.25);
  CHECK(model.seen.item<int>() == 5);
  CHECK(distance(model.head.weight, full({3, 2}, 0.75)) < 1e-6);

  // The stored moments, 0.2 and 0.004, carry the next step although its gradient is 0.
  model.head.bias.set_grad(zeros({3}));
  optimizer.step();
  const double stride = 0.25 * (0.18 / 0.19) / std::sqrt(0.003996 / 0.001999);
  CHECK(distance(model.head.bias, full({3}, 0.75 - stride)) < 1e-6);
}
