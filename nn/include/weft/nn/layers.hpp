// The basic layers, with PyTorch's parameter names and initialisation. On a `PackedSequence` each works on
// the tokens and gives a `PackedSequence`.
#pragma once

#include <weft/nn/convolution.hpp>
#include <weft/nn/module.hpp>
#include <weft/packed_sequence.hpp>

#include <initializer_list>
#include <memory>

namespace weft::nn {

struct LinearOptions {
  bool bias = true;  ///< whether the layer adds a trained bias
};

/// x @ weightᵀ + bias: [..., in_features] gives [..., out_features].
class Linear : public Module {
 public:
  Linear(StrictInt in_features, StrictInt out_features, const LinearOptions& options = {});
  void members(Members& visit) override;

  [[nodiscard]] Tensor operator()(const Tensor& x) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  Tensor weight;  ///< [out_features, in_features]
  Tensor bias;    ///< [out_features], or undefined
};

struct EmbeddingOptions {
  /// A row that starts as zeros and gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_idx{};
};

/// Looks up a trained vector for each index: int64 [...] gives [..., embedding_dim].
class Embedding : public Module {
 public:
  Embedding(StrictInt num_embeddings, StrictInt embedding_dim, const EmbeddingOptions& options = {});
  void members(Members& visit) override;

  [[nodiscard]] Tensor operator()(const Tensor& indices) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& indices) const;

  Tensor weight;  ///< [num_embeddings, embedding_dim]

 private:
  EmbeddingOptions options_;
};

/// While training, zeroes each element with probability p and scales the rest by 1 / (1 - p). After `eval()`
/// it does nothing.
class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  [[nodiscard]] Tensor operator()(const Tensor& x) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

 private:
  double p_;
};

struct LayerNormOptions {
  double eps = 1e-5;               ///< is added to the variance
  bool elementwise_affine = true;  ///< whether a trained weight scales the result
  bool bias = true;                ///< whether, with that weight, a trained bias is added
};

/// Brings the trailing dims to mean 0 and variance 1. Give their size or sizes: `LayerNorm{64}`,
/// `LayerNorm{{4, 16}}`.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {});
  void members(Members& visit) override;

  [[nodiscard]] Tensor operator()(const Tensor& x) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  Tensor weight;  ///< of `normalized_shape`, or undefined
  Tensor bias;    ///< of `normalized_shape`, or undefined

 private:
  Shape normalized_shape_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps{};  ///< is added to the mean square; defaults to the dtype's machine epsilon
  bool elementwise_affine = true;
};

/// Divides the trailing dims by their root mean square.
class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {});
  void members(Members& visit) override;

  [[nodiscard]] Tensor operator()(const Tensor& x) const;
  [[nodiscard]] PackedSequence operator()(const PackedSequence& x) const;

  Tensor weight;  ///< of `normalized_shape`, or undefined

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

/// Runs modules, and functions of a tensor, one after another:
/// `Sequential{Linear{8, 32}, gelu, Linear{32, 2}}`. The modules are named by position, so its first weight
/// is `0.weight`. A function runs with its default options; for others, put it in a lambda. On packed input
/// it is given the tokens. To make one `Sequential` the only stage of another, use `append`.
class Sequential : public Module {
  using Function = std::function<Tensor(const Tensor&)>;
  using Address = void (*)();

  struct Stage {
    template <std::derived_from<Module> Layer>
    Stage(Layer layer) {
      auto shared = std::make_shared<Layer>(std::move(layer));
      dense = std::ref(*shared);
      if constexpr (std::is_invocable_r_v<PackedSequence, Layer&, const PackedSequence&>) {
        packed = std::ref(*shared);
      }
      owned = std::move(shared);
    }

    template <std::convertible_to<Function> Callable>
      requires(!std::derived_from<Callable, Module>)
    Stage(Callable function) : dense(std::move(function)) {}

    // Picks Weft's from a name that the C library shares, such as `tanh`.
    Stage(Tensor (*function)(const Tensor&))
        : dense(function), address(reinterpret_cast<Address>(function)) {}

    template <class Options>
      requires std::is_aggregate_v<Options>
    Stage(Tensor (*function)(const Tensor&, const Options&))
        : dense([function](const Tensor& x) { return function(x, {}); }),
          address(reinterpret_cast<Address>(function)) {}

    std::shared_ptr<Module> owned;  // null for a function
    Function dense;
    std::function<PackedSequence(const PackedSequence&)> packed;
    Address address = nullptr;  // of a function that was given by name
  };

 public:
  Sequential() = default;
  /// Takes modules, which it moves in, and functions.
  explicit Sequential(std::initializer_list<Stage> stages);

  /// Adds a module or a function at the end.
  void append(Stage stage);

  void members(Members& visit) override;

  /// Gives x to the first stage, and each stage's result to the next.
  Tensor operator()(const Tensor& x) const;
  PackedSequence operator()(const PackedSequence& x) const;

  /// The number of modules and functions.
  std::int64_t size() const { return static_cast<std::int64_t>(stages_.size()); }

  /// The module at a position, which must be a `Layer`. A negative position counts from the end.
  template <std::derived_from<Module> Layer>
  Layer& at(StrictInt position) {
    auto* layer = dynamic_cast<Layer*>(module_at(position));
    if (layer == nullptr) refuse_type(position);
    return *layer;
  }

 private:
  Module* module_at(std::int64_t position);
  [[noreturn]] static void refuse_type(std::int64_t position);

  std::vector<Stage> stages_;
};

}  // namespace weft::nn
