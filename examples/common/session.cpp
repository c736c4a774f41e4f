#include "session.hpp"

#include <fmt/core.h>
#include <weft/cpu.hpp>
#include <weft/nn/serialization.hpp>
#include <weft/precision.hpp>
#include <weft/random.hpp>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "processes.hpp"

#ifdef WEFT_WITH_CUDA
#include <weft/cuda.hpp>
#endif

namespace examples {
namespace {

// Separates the tokens of a stored vocabulary. `read_lines` lets no such byte through.
constexpr char token_separator = '\x1f';

weft::Device device_named(const std::string& name, [[maybe_unused]] int local_rank) {
  if (name == "cpu") return weft::cpu_device();
#ifdef WEFT_WITH_CUDA
  return weft::cuda_device(local_rank % std::max(weft::cuda_device_count(), 1));
#else
  throw std::runtime_error("--device cuda: this build has no CUDA; configure it with -Dcuda=enabled");
#endif
}

Flags flags_of(Recipe& recipe) {
  return {recipe.steps > 0 ? Flag{"--steps", recipe.steps, "training steps", {1, 1e9}}
                           : Flag{"--epochs", recipe.epochs, "passes over the data"},
          {"--batch", recipe.batch, "sequences in a batch"},
          {"--lr", recipe.lr, "the peak learning rate", {0, 10}},
          {"--warmup", recipe.warmup, "steps to reach that rate", {0, 1e9}},
          {"--seed", recipe.seed, "for the split, the weights, the batches and samples", {0, 1e15}}};
}

}  // namespace

Session::Session(int argc, char** argv, Command command, Recipe& recipe)
    : command_(std::move(command)), recipe_(recipe), saved_flags_(flags_of(recipe)) {
  std::int64_t threads = weft::num_threads();
  std::string device = "cpu";
  std::string precision = "highest";
  const Flags files = {
      {"--save", files_.save, "write a checkpoint to FILE as training goes on, and at its end"},
      {"--save-every", save_every_, "seconds between those checkpoints", {0, 1e9}},
      {"--resume", files_.resume, "go on training from the checkpoint in FILE, and save to it"},
      {"--load", files_.load, "use the model in FILE without training"},
      {"--log", files_.log, "write each step's figures to FILE as CSV"},
      {"--overwrite", files_.overwrite, "let --save and --log replace files that exist"}};
  const Flags hardware = {
      {"--threads", threads, "CPU threads", {1, 1024}},
      {"--device", device, "where to compute", {"cpu", "cuda"}},
      {"--precision", precision, "of float32 matrix products", {"highest", "high", "medium"}}};
  given_ = parse_flags(argc, argv, command_.description,
                       {{"Inputs", command_.inputs},
                        {"Model", command_.model},
                        {"Training", saved_flags_},
                        {"Sampling", command_.sampling},
                        {"Files", files},
                        {"Hardware", hardware}});
  saved_flags_.insert(saved_flags_.end(), command_.model.begin(), command_.model.end());

  if (files_.save.empty()) files_.save = files_.resume;
  check_files();
  if (saved_path().empty()) {
    metadata_["accents"] = "composed";
  } else {
    restore_flags();
  }
  if (precision == "high") weft::set_float32_matmul_precision(weft::Precision::high);
  if (precision == "medium") weft::set_float32_matmul_precision(weft::Precision::medium);
  weft::manual_seed(recipe.seed);
  processes_ = std::make_unique<Processes>();
  weft::set_num_threads(is_set("--threads") ? static_cast<int>(threads) : processes_->share_of_threads());
  device_ = device_named(device, processes_->local_rank());
  // The first process speaks for all.
  if (processes_->rank() > 0 && std::freopen("/dev/null", "w", stdout) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot open /dev/null");
  }
}

// A checkpoint whose first save failed is still empty.
Session::~Session() {
  std::error_code missing;
  if (std::filesystem::is_empty(path_of(spare_checkpoint_), missing))
    std::filesystem::remove(path_of(spare_checkpoint_), missing);
}

void Session::finish() {
  flush_output();
  if (!spare_checkpoint_.empty()) std::filesystem::remove(path_of(spare_checkpoint_));
}

void Session::check_files() const {
  Strings inputs;
  Strings training_flags{"--save", "--resume", "--log"};
  for (const Flag& input : command_.inputs) {
    if (!wants_saved_model() && input.get().empty()) {
      throw std::runtime_error(input.name + " is required (see --help)");
    }
    inputs.push_back(input.get());
    training_flags.push_back(input.name);
  }
  for (const std::string& flag : training_flags) {
    if (wants_saved_model() && is_set(flag)) {
      throw std::runtime_error("--load does not train, so it takes no " + flag + " (see --help)");
    }
  }
  check_outputs(files_, inputs);
}

void Session::restore_flags() {
  metadata_ = weft::load_metadata(path_of(saved_path()));
  if (saved("example") != command_.name) {
    throw std::runtime_error(
        fmt::format("{} was saved by {}, not {}", saved_path(), saved("example"), command_.name));
  }
  for (const Flag& flag : saved_flags_) {
    if (flag.is_switch())
      metadata_.try_emplace(flag.name, "false");  // the checkpoint may be older than the switch
    const bool may_differ =
        flag.name == "--epochs" || flag.name == "--steps" || (flag.name == "--seed" && wants_saved_model());
    if (!is_set(flag.name)) {
      flag.set(saved(flag.name));
      given_.push_back(flag.name);
    } else if (flag.get() != saved(flag.name) && !may_differ) {
      throw std::runtime_error(fmt::format("{} was trained with {} {}, not {}", saved_path(), flag.name,
                                           saved(flag.name), flag.get()));
    }
  }
}

bool Session::is_set(const std::string& flag) const { return std::ranges::count(given_, flag) > 0; }

const std::string& Session::saved(const std::string& key) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) {
    throw std::runtime_error(
        fmt::format("{} is not a checkpoint of {}: it lacks '{}'", saved_path(), command_.name, key));
  }
  return found->second;
}

Vocabulary Session::saved_vocabulary(const std::string& name) const {
  return Vocabulary(split(saved(name), token_separator));
}

void Session::keep_vocabulary(const std::string& name, const Vocabulary& vocabulary) {
  keep(name, join(vocabulary.tokens(), {&token_separator, 1}), name + " differ");
}

void Session::keep(const std::string& key, const std::string& value, const std::string& complaint) {
  if (!files_.resume.empty() && saved(key) != value) {
    throw std::runtime_error(fmt::format("{} was trained on other data: its {}", files_.resume, complaint));
  }
  metadata_[key] = value;
}

void Session::load(weft::nn::Module& model) const {
  weft::nn::load(path_of(files_.load), model);
  model.to(device());
  model.eval();
}

void Session::resume(weft::nn::Module& model, weft::optim::Optimizer& optimizer) {
  const std::string digest = fmt::format("{:016x}", digest_);
  metadata_.try_emplace("digest", digest);  // the first release's checkpoints have none
  keep("digest", digest, "contents differ");
  if (!files_.resume.empty()) weft::nn::load_checkpoint(path_of(files_.resume), model, optimizer);
}

void Session::save(const weft::nn::Module& model, const weft::optim::Optimizer& optimizer) {
  if (processes_->rank() > 0) return;
  if (checkpoint_path().empty()) spare_checkpoint_ = claim_fresh_checkpoint(command_.name + "-interrupted");
  metadata_["example"] = command_.name;
  for (const Flag& flag : saved_flags_) metadata_[flag.name] = flag.get();
  std::erase_if(metadata_, [](const auto& entry) { return entry.first.starts_with("weft."); });
  weft::nn::save_checkpoint(path_of(checkpoint_path()), model, optimizer, metadata_);
}

}  // namespace examples
