// One recorded call to PyTorch. sample.py describes the file.
#pragma once

#include <weft/tensor_map.hpp>

#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace weft::nn {
class Module;
}

namespace weft::parity {

/// Thrown for a sample that asks for something which Weft's API cannot express.
class Skip : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Tensors = std::vector<Tensor>;

/// Hands out the arguments by name, and notes which were read: one that a replay ignores fails the sample.
class Sample {
 public:
  explicit Sample(const std::string& path);

  const std::string& op() const { return texts_.at("op"); }
  DType dtype() const;
  bool must_be_refused() const { return texts_.contains("refused"); }

  bool has(const std::string& name) const;
  bool has_tensor(const std::string& name) const;
  bool has_list(const std::string& name) const;

  /// Undefined when absent.
  Tensor tensor(const std::string& name);
  Tensor input() { return tensor("input"); }
  Tensors tensors(const std::string& name);
  Operand operand(const std::string& name);

  /// Without a fallback, an absent argument is an error.
  Scalar number(const std::string& name);
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> fallback = {});
  double real(const std::string& name, std::optional<double> fallback = {});
  bool flag(const std::string& name, bool fallback = false);
  std::vector<std::int64_t> integers(const std::string& name);
  std::string text(const std::string& name, const std::string& fallback = "");

  /// Gives the module PyTorch's weights, strictly, and has `verify` check their gradients. In a round trip
  /// they come from the file `text.load`, and go on to the file `text.save`.
  void load(nn::Module& module);

  /// Throws unless the outputs, and the gradients through them, are PyTorch's. Undefined outputs are dropped.
  void verify(Tensors outputs) const;

 private:
  const Tensor& take(const std::string& key);
  void verify_gradients(const Tensors& outputs) const;

  TensorMap tensors_;
  Metadata texts_;
  std::set<std::string> unread_;
};

/// How to run each op or module in Weft.
using Replays = std::map<std::string, Tensors (*)(Sample&)>;

Replays math_replays();
Replays everyday_replays();
Replays mathematics_replays();
Replays shape_replays();
Replays network_replays();
Replays layer_replays();
Replays recurrent_replays();
Replays signal_replays();
Replays attention_replays();
Replays optimizer_replays();

}  // namespace weft::parity
