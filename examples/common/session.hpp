// One run of an example: its command line, its device, and what a checkpoint holds beside the weights.
#pragma once

#include <weft/nn/module.hpp>
#include <weft/optim/optimizer.hpp>

#include <bit>
#include <memory>
#include <optional>

#include "flags.hpp"
#include "outputs.hpp"
#include "vocabulary.hpp"

namespace examples {

struct Processes;

struct Command {
  std::string name;
  std::string description;
  Flags inputs{};  ///< the files to train on
  Flags model{};   ///< saved with the model, and restored from it
  Flags sampling{};
};

/// The defaults of the flags that every example has. Give `epochs` or `steps`.
struct Recipe {
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  double lr = 0;
  std::int64_t warmup = 0;
  std::int64_t seed = 0;
};

class Session {
 public:
  /// Reads the command line into the variables of `command` and into `recipe`, and seeds the generator.
  Session(int argc, char** argv, Command command, Recipe& recipe);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  weft::Device device() const { return *device_; }

  /// How to read text. A saved model goes on reading it as it did.
  TextForm text_form() const {
    return metadata_.contains("accents") ? TextForm::normalized : TextForm::as_typed;
  }

  /// Whether a flag's value comes from the command line or a saved model, and so is not its default.
  bool is_set(const std::string& flag) const;

  /// Whether `--load` asks for a saved model's output, with no training.
  bool wants_saved_model() const { return !files_.load.empty(); }
  Vocabulary saved_vocabulary(const std::string& name) const;

  /// Gives the model the saved weights, on the device and in evaluation mode.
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

  /// Ends a run that went well: makes sure that its output was written, and drops an unasked checkpoint.
  void finish();

 private:
  friend class Training;

  void check_files() const;
  void restore_flags();
  const std::string& saved_path() const { return wants_saved_model() ? files_.load : files_.resume; }
  const std::string& saved(const std::string& key) const;
  void keep(const std::string& key, const std::string& value, const std::string& complaint);
  void resume(weft::nn::Module& model, weft::optim::Optimizer& optimizer);
  const std::string& checkpoint_path() const { return files_.save.empty() ? spare_checkpoint_ : files_.save; }
  void save(const weft::nn::Module& model, const weft::optim::Optimizer& optimizer);

  Command command_;
  Recipe& recipe_;
  Files files_;
  std::string spare_checkpoint_;  ///< stands in for --save until the run has ended well
  double save_every_ = 60;
  Flags saved_flags_;
  Strings given_;
  weft::Metadata metadata_;
  std::uint64_t digest_ = 1;
  std::optional<weft::Device> device_;
  std::unique_ptr<Processes> processes_;
};

}  // namespace examples
