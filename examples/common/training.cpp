#include "training.hpp"

#include <fmt/core.h>
#include <weft/cpu.hpp>

#include <cmath>
#include <csignal>

#include "processes.hpp"

namespace examples {

using namespace weft;

namespace {

volatile std::sig_atomic_t stop_signal = 0;

// What became of a run that failed. It outlives the run, for `fail` to add to the error.
std::string aftermath;

// mpirun passes Ctrl-C on as SIGTERM. The last two come with a write that fails. Under nohup, SIGHUP stays
// ignored.
void handle_signals(void (*handler)(int)) {
#ifdef _WIN32
  std::signal(SIGINT, handler);
#else
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}) {
    if (std::signal(signal, handler) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
  }
#endif
}

std::string describe(const std::exception& error) {
  const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return is_memory ? "out of memory; try a smaller model or --batch" : error.what();
}

}  // namespace

Training::Training(Session& session, nn::Module& model, optim::Optimizer& optimizer, Ids items)
    : session_(session),
      processes_(*session.processes_),
      model_(model),
      optimizer_(optimizer),
      steps_(session.recipe_.steps),
      items_(std::move(items)) {
  const Recipe& recipe = session.recipe_;
  const Files& files = session.files_;
  if (recipe.epochs > 0) {
    session.keep("items", std::to_string(items_.size()), "number of sequences differs");
    // Batches are dealt by count. Packed sequences have no padding, so their lengths do not matter.
    batcher_ = nn::Batcher(Ids(items_.size(), 1),
                           {.batch_size = recipe.batch, .seed = static_cast<std::uint64_t>(recipe.seed)});
    if (!files.resume.empty()) batcher_->restore(session.saved("batcher"));
    steps_ = recipe.epochs * batcher_->size();
  } else if (processes_.size() > 1) {
    throw std::runtime_error(session.command_.name + " trains in one process, not under mpirun");
  }
  session.resume(model, optimizer);
  if (processes_.world) processes_.world->broadcast_parameters(model);

  if (processes_.rank() == 0)
    log_ = Log(files.log, optimizer.steps(), session.metadata_["figures"], files.overwrite);
  fmt::print("training {} parameters on {}", model.parameter_count(), to_string(session.device()));
  if (processes_.size() > 1) fmt::print(", in {} processes (threads: {})", processes_.size(), num_threads());
  fmt::print("\n");
  progress_ = Progress(optimizer.steps(), steps_);
  handle_signals([](int signal) { stop_signal = signal; });
}

Training::~Training() {
  if (!to_rescue_ || processes_.rank() > 0) return;
  try {
    set_rng_state(*to_rescue_);
    session_.save(model_, optimizer_);
    aftermath =
        fmt::format("; go on from step {} with --resume {}", optimizer_.steps(), session_.checkpoint_path());
  } catch (const std::exception& error) {
    aftermath = "; the last steps are not saved: " + describe(error);
  }
}

bool Training::begin_step() {
  if (is_stopped_ || optimizer_.steps() >= steps_) {
    finish();
    return false;
  }
  // A checkpoint holds the first process's generator. The others draw from streams that follow from the step.
  if (const auto rank = static_cast<std::uint64_t>(processes_.rank()); rank > 0) {
    set_rng_state({.seed = session_.recipe_.seed + (rank << 50U),
                   .stream = static_cast<std::uint64_t>(optimizer_.steps()) << 32U});
  }
  if (batcher_) deal_batch();
  lr_ = optimizer_.lr();
  return true;
}

void Training::deal_batch() {
  const Ids whole = batcher_->next();
  batch_.clear();
  for (std::int64_t i = processes_.rank(); i < std::ssize(whole); i += processes_.size())
    batch_.push_back(items_[whole[i]]);
  // So that no loop must allow for an empty batch, an idle process gets an item that counts for nothing.
  is_idle_ = batch_.empty();
  if (is_idle_) batch_.push_back(items_[whole[0]]);
}

void Training::average_gradients(std::int64_t tokens) {
  if (processes_.world) processes_.world->average_gradients(model_.parameters(), is_idle_ ? 0 : tokens);
}

void Training::end_step(const Tensor& loss, const Tensor& gradient_norm, std::int64_t tokens) {
  to_rescue_ = get_rng_state();
  if (batcher_) session_.metadata_["batcher"] = batcher_->state();
  std::string& figures = session_.metadata_["figures"];
  figures.clear();

  const double own_tokens = is_idle_ ? 0 : static_cast<double>(tokens);
  const double all_tokens = processes_.sum(own_tokens);
  const double mean_loss = processes_.sum(own_tokens / all_tokens * loss.item<double>());
  if (const auto norm = gradient_norm.item<double>(); !std::isfinite(mean_loss) || !std::isfinite(norm)) {
    to_rescue_.reset();  // such weights are worth less than the last checkpoint
    throw std::runtime_error(
        fmt::format("the loss is {} at step {}, with a gradient of norm {}; try a lower --lr", mean_loss,
                    optimizer_.steps(), norm));
  }
  figures = fmt::format("{},{:.6f},{:.6g},{:.0f}", optimizer_.steps(), mean_loss, lr_, all_tokens);

  if (progress_.seconds() - saved_at_ >= session_.save_every_) save_on_the_way();
  log_.add_row(figures, progress_.seconds());
  progress_.step(mean_loss, all_tokens);
  is_stopped_ = processes_.sum(stop_signal) > 0;
}

// A run may be killed with no time to save, as mpirun's processes are soon after Ctrl-C. So even one without
// --save keeps a checkpoint, though it need not fail for want of that.
void Training::save_on_the_way() {
  const bool is_asked = !session_.files_.save.empty();
  const bool is_first = !is_asked && !has_contents(session_.checkpoint_path());
  try {
    session_.save(model_, optimizer_);
    if (is_first)
      progress_.note("should this run be killed, go on with --resume " + session_.checkpoint_path());
  } catch (const std::exception& error) {
    if (is_asked) throw;
    warn(describe(error));
  }
  saved_at_ = progress_.seconds();
}

// Only the first process goes on to score the model.
void Training::finish() {
  to_rescue_.reset();
  const bool keeps_model = is_stopped_ || !session_.files_.save.empty();
  if (keeps_model) session_.save(model_, optimizer_);
  const bool is_first = processes_.rank() == 0;
  processes_.world.reset();
  handle_signals(SIG_DFL);
  progress_.finish();
  if (keeps_model) fmt::print("saved {}\n", session_.checkpoint_path());
  if (is_stopped_) {
    fmt::print("stopped at step {}; go on with --resume {}\n", optimizer_.steps(),
               session_.checkpoint_path());
    std::exit(128 + SIGINT);
  }
  if (!is_first) std::exit(0);
}

int fail(const std::exception& error) {
  std::fflush(stdout);
  std::fputs(("error: " + describe(error) + aftermath + "\n").c_str(), stderr);
  return 1;
}

}  // namespace examples
