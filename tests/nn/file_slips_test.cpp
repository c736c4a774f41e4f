// Natural slips in saving and loading lose no work and give no wrong model.
#include <weft/weft.hpp>

#include "tests/nn/files.hpp"

using namespace weft;
using namespace weft::test;

namespace {

nn::Sequential two_layers() { return nn::Sequential{nn::Linear{3, 3}, relu, nn::Linear{3, 1}}; }

template <class Make>
auto without_init(const Make& make) {
  const nn::SkipInit skip;
  return make();
}

// Of loading the weights of one layer into another.
std::string load_refusal(const nn::Module& saved, nn::Module&& loaded, const nn::LoadOptions& options = {}) {
  const Folder folder;
  nn::save(folder / "model", saved);
  const TensorMap before = loaded.state_dict();
  try {
    nn::load(folder / "model", loaded, options);
  } catch (const Error& error) {
    for (const auto& [name, x] : loaded.state_dict()) CHECK(equal(x, before.at(name)));
    return error.what();
  }
  return "";
}

}  // namespace

TEST_CASE("a model that is moved from, empty or NaN does not replace a good file") {
  const Folder folder;
  const fs::path path = folder / "model";
  nn::Sequential model = two_layers();
  optim::SGD optimizer(model.parameters());
  fill_(model.at<nn::Linear>(0).bias.detach(), -INFINITY);
  nn::save_checkpoint(path, model, optimizer);
  const std::string good = bytes_of(path);

  SECTION("NaN") {
    model.at<nn::Linear>(2).weight.detach()[0][1] = NAN;
    CHECK_THROWS_WITH(nn::save_checkpoint(path, model, optimizer), mentions("'2.weight'") && mentions("NaN"));
    CHECK_THROWS_WITH(nn::save(path, model), mentions("NaN"));
  }
  SECTION("moved from") {
    const nn::Sequential moved = std::move(model);
    // NOLINTNEXTLINE(bugprone-use-after-move)
    CHECK_THROWS_WITH(nn::save(path, model), mentions("moved from"));
  }
  SECTION("a part of it moved from, and then put back") {
    nn::Linear part = std::move(model.at<nn::Linear>(0));
    CHECK_THROWS_WITH(nn::save(path, model), mentions("'0' was moved from"));
    model.at<nn::Linear>(0) = std::move(part);
    nn::save_checkpoint(path, model, optimizer);
  }
  SECTION("empty") { CHECK_THROWS_WITH(nn::save(path, nn::Module()), mentions("members()")); }
  CHECK(bytes_of(path) == good);
}

TEST_CASE("a scheduled run does not resume without a schedule") {
  const Folder folder;
  nn::Linear model{2, 2};
  const optim::Schedule schedule = [](std::int64_t) { return 0.02; };
  optim::SGD first(model.parameters(), {.lr = 0.03});
  nn::save_checkpoint(folder / "plain", model, first);
  first.set_schedule(schedule);
  nn::save_checkpoint(folder / "scheduled", model, first);

  optim::SGD resumed(model.parameters());
  double factor = 0.02;
  SECTION("set after the load") {
    nn::load_checkpoint(folder / "scheduled", model, resumed);
    nn::save_checkpoint(folder / "again", model, resumed);
    CHECK(bytes_of(folder / "again") == bytes_of(folder / "scheduled"));
    CHECK_THROWS_WITH(resumed.step(), mentions("set_schedule({})"));
    resumed.set_schedule(schedule);
  }
  SECTION("set before the load") {
    resumed.set_schedule(schedule);
    nn::load_checkpoint(folder / "scheduled", model, resumed);
  }
  SECTION("given up") {
    nn::load_checkpoint(folder / "scheduled", model, resumed);
    resumed.set_schedule({});
    factor = 1;
  }
  SECTION("never had") {
    nn::load_checkpoint(folder / "plain", model, resumed);
    factor = 1;
  }
  resumed.step();
  CHECK(resumed.lr() == 0.03 * factor);
}

TEST_CASE("a strict load compares the settings that a file records") {
  using Layer = nn::TransformerEncoderLayer;
  const Layer saved{8, 2};
  CHECK(load_refusal(saved, Layer{8, 2, {.dropout = 0, .batch_first = true}}).empty());
  CHECK_THAT(load_refusal(saved, Layer{8, 4}),
             mentions("self_attn.num_heads (the model has 4, but the file 2)"));
  CHECK_THAT(load_refusal(saved, Layer{8, 2, {.norm_first = true}}), mentions("norm_first"));
  CHECK_THAT(load_refusal(saved, Layer{8, 2, {.rotary = true}}), mentions("rotary"));
  CHECK_THAT(load_refusal(saved, Layer{8, 2, {.activation = Activation::gelu}}), mentions("activation"));
  CHECK_THAT(load_refusal(saved, Layer{8, 2, {.layer_norm_eps = 0.1}}), mentions("norm1.eps"));
  CHECK(load_refusal(saved, Layer{8, 4}, {.strict = false}).empty());

  CHECK_THAT(load_refusal(nn::RNN{2, 2}, nn::RNN{2, 2, {.nonlinearity = nn::Nonlinearity::relu}}),
             mentions("relu"));
  CHECK_THAT(load_refusal(nn::Conv1d{2, 2, 3}, nn::Conv1d{2, 2, 3, {.dilation = 2}}), mentions("dilation"));
  CHECK_THAT(load_refusal(two_layers(), nn::Sequential{nn::Linear{3, 3}, tanh, nn::Linear{3, 1}}),
             mentions("has tanh, but the file relu"));
}

TEST_CASE("settings follow a renamed layer, and stay out of the metadata") {
  const nn::Sequential saved{nn::Conv1d{2, 2, 3}, nn::Conv1d{2, 2, 3, {.stride = 2}}};
  const nn::LoadOptions second_only{
      .rename = [](const std::string& key) { return key.starts_with("1.") ? "0" + key.substr(1) : ""; }};
  CHECK(load_refusal(saved, nn::Sequential{nn::Conv1d{2, 2, 3, {.stride = 2}}}, second_only).empty());
  CHECK_THAT(load_refusal(saved, nn::Sequential{nn::Conv1d{2, 2, 3}}, second_only), mentions("0.stride"));

  const Folder folder;
  nn::save(folder / "model", saved, {{"note", "mine"}});
  CHECK(load_metadata(folder / "model") == Metadata{{"note", "mine"}});
}

TEST_CASE("a weight that SkipInit left is refused until it is filled") {
  const nn::Sequential source = two_layers();
  nn::Sequential model = without_init(two_layers);
  const Tensor x = randn({2, 3});
  const Folder folder;
  CHECK_THROWS_WITH(model(x), mentions("SkipInit") && mentions("'weight' was never filled"));
  CHECK_THROWS_WITH(model.at<nn::Linear>(0).bias * 2, mentions("SkipInit"));
  CHECK_THROWS_WITH(nn::save(folder / "model", model), mentions("never filled"));
  CHECK(model.state_dict().at("2.weight").shape() == Shape{1, 3});

  // Several partial loads, with a change of dtype and a write in pieces among them.
  const TensorMap state = source.state_dict();
  model.to(DType::float64);
  for (const char* name : {"0.weight", "0.bias", "2.bias"}) {
    model.load_state_dict({{name, state.at(name)}}, {.strict = false});
  }
  const Tensor last = model.at<nn::Linear>(2).weight.detach();
  slice(last, 1, 0, 2) = slice(state.at("2.weight"), 1, 0, 2);
  CHECK_THROWS_WITH(model(to(x, DType::float64)), mentions("SkipInit"));
  slice(last, 1, 2) = slice(state.at("2.weight"), 1, 2);
  CHECK(distance(model(to(x, DType::float64)), source(x)) < 1e-6);
}

TEST_CASE("an initialiser that is called under SkipInit does its work") {
  const nn::SkipInit skip;
  const nn::Linear layer{4, 4, {.bias = false}};
  nn::init::xavier_uniform_(layer.weight);
  CHECK(all(layer.weight != 0).item<bool>());
  const Tensor basis = nn::init::orthogonal_(nn::zero_parameter({3, 3}));
  CHECK(distance(linear(basis, basis), eye(3)) < 1e-5);
}

TEST_CASE("a load that matches no key is refused, strict or not") {
  nn::Linear model{2, 2};
  const TensorMap prefixed{{"model.weight", ones({2, 2})}};
  CHECK_THROWS_WITH(model.load_state_dict(prefixed, {.strict = false}),
                    mentions("rename") && mentions("model.weight"));
}

TEST_CASE("a file without num_batches_tracked loads") {
  nn::BatchNorm1d norm{2};
  TensorMap state = norm.state_dict();
  state.erase("num_batches_tracked");
  state["running_mean"] = ones({2});
  CHECK(norm.load_state_dict(state).missing_keys.empty());
  CHECK(equal(norm.running_mean, ones({2})));
}
