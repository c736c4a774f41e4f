// What the examples share: flags, the device, saved models and the training loop.
#pragma once

#include <weft/nn/batcher.hpp>
#include <weft/nn/module.hpp>
#include <weft/optim/optimizer.hpp>
#include <weft/random.hpp>

#include <bit>
#include <exception>
#include <functional>
#include <memory>
#include <optional>

#include "batches.hpp"
#include "flags.hpp"
#include "outputs.hpp"

namespace examples {

class Progress;
struct Processes;

struct Command {
  std::string name;
  std::string description;
  Flags inputs{};  ///< the files to train on
  Flags model{};   ///< saved with the model, and restored from it
  Flags sampling{};
};

/// Give `epochs` or `steps`. The rate warms up, then falls on a cosine; gradients are clipped to norm 1.
struct Recipe {
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  double lr = 0;
  std::int64_t warmup = 0;
  double final_lr_factor = 0;
};

/// A batch's mean loss, and the number of terms in that mean.
struct Loss {
  weft::Tensor mean;
  std::int64_t tokens = 0;
};

class Session {
 public:
  using LossAt = std::function<Loss(std::int64_t step)>;

  /// Reads the command line into the variables of `command` and into `recipe`, and seeds the generator.
  Session(int argc, char** argv, Command command, Recipe& recipe);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  weft::Device device() const { return *device_; }

  /// How to read text. A saved model goes on reading it as it did.
  Accents accents() const { return metadata_.contains("accents") ? Accents::composed : Accents::as_typed; }

  /// Whether a flag's value comes from the command line or a saved model, and so is not its default.
  bool is_set(const std::string& flag) const;

  /// Whether `--load` asks for a saved model's output, with no training.
  bool wants_saved_model() const { return !files_.load.empty(); }
  Vocabulary saved_vocabulary(const std::string& name) const;
  void load(weft::nn::Module& model) const;

  /// Stores a vocabulary in every checkpoint. Refuses to resume with another.
  void keep_vocabulary(const std::string& name, const Vocabulary& vocabulary);

  /// Adds numbers, or vectors of them to any depth, to the digest that every checkpoint stores.
  /// Refuses to resume with another.
  template <class Data>
  void keep_data(const Data& data) {
    if constexpr (std::is_arithmetic_v<Data>) {
      digest_ = (digest_ ^ std::bit_cast<std::uint64_t>(static_cast<double>(data))) * 0x9E3779B97F4A7C15;
      digest_ ^= digest_ >> 29U;
    } else {
      keep_data(data.size());
      for (const auto& item : data) keep_data(item);
    }
  }

  /// Trains for `epochs` on shuffled batches of the given items, and leaves the model in evaluation mode.
  /// Under mpirun each process takes a share of every batch, and only the first returns.
  void train(weft::nn::Module& model, weft::optim::Optimizer& optimizer, const Ids& items,
             const std::function<Loss(const Ids& batch)>& loss_of);

  /// The same for `steps` steps, in one process, for a task that makes its own batches.
  void train(weft::nn::Module& model, weft::optim::Optimizer& optimizer, const LossAt& loss_at);

  /// Ends a run that went well: makes sure that its output was written, and drops an unasked checkpoint.
  void finish();

 private:
  struct Step {
    double loss;
    double lr;
    std::int64_t tokens;
  };

  const std::string& saved_path() const { return wants_saved_model() ? files_.load : files_.resume; }
  const std::string& saved(const std::string& key) const;
  void keep(const std::string& key, const std::string& value, const std::string& complaint);
  void check_files() const;
  void restore_flags();
  const std::string& checkpoint_path() const { return files_.save.empty() ? spare_checkpoint_ : files_.save; }
  void save(const weft::nn::Module& model, const weft::optim::Optimizer& optimizer);
  void save_on_the_way(const weft::nn::Module& model, const weft::optim::Optimizer& optimizer,
                       const Progress& progress);
  Step take_step(const std::vector<weft::Tensor>& parameters, weft::optim::Optimizer& optimizer,
                 const LossAt& loss_at);
  void run(weft::nn::Module& model, weft::optim::Optimizer& optimizer, std::int64_t steps,
           const LossAt& loss_at);

  Command command_;
  Recipe& recipe_;
  std::int64_t seed_ = 0;
  Files files_;
  std::string spare_checkpoint_;  ///< stands in for --save until the run has ended well
  double save_every_ = 60;
  Flags saved_flags_;
  Strings given_;
  weft::Metadata metadata_;
  std::uint64_t digest_ = 1;
  std::optional<weft::nn::Batcher> batcher_;
  weft::RandomState random_after_step_;
  std::optional<weft::Device> device_;
  std::unique_ptr<Processes> processes_;
};

std::string describe(const std::exception& error);

/// Reports an error in one line, and gives the exit status.
int fail(const std::exception& error);

}  // namespace examples
