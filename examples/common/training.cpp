// The training loop of a Session.
#include <fmt/core.h>
#include <weft/cpu.hpp>
#include <weft/nn/serialization.hpp>
#include <weft/optim/clip.hpp>
#include <weft/random.hpp>

#include <cmath>
#include <csignal>

#include "processes.hpp"
#include "report.hpp"
#include "session.hpp"

namespace examples {

using namespace weft;

namespace {

volatile std::sig_atomic_t stop_signal = 0;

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

// The one failure that saves nothing, as such weights are worth less than the last checkpoint.
struct Diverged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace

void Session::train(nn::Module& model, optim::Optimizer& optimizer, const Ids& items,
                    const std::function<Loss(const Ids&)>& loss_of) {
  keep("items", std::to_string(items.size()), "number of sequences differs");
  // Batches are dealt by count. Packed sequences have no padding, so their lengths do not matter.
  nn::Batcher& batcher = batcher_.emplace(
      Ids(items.size(), 1),
      nn::BatcherOptions{.batch_size = recipe_.batch, .seed = static_cast<std::uint64_t>(seed_)});
  if (!files_.resume.empty()) batcher.restore(saved("batcher"));

  run(model, optimizer, recipe_.epochs * batcher.size(), [&](std::int64_t /*step*/) {
    const Ids batch = batcher.next();
    Ids share;
    for (std::int64_t i = processes_->rank(); i < std::ssize(batch); i += processes_->size())
      share.push_back(items[batch[i]]);
    return share.empty() ? Loss{} : loss_of(share);
  });
}

void Session::train(nn::Module& model, optim::Optimizer& optimizer, const LossAt& loss_at) {
  if (processes_->size() > 1)
    throw std::runtime_error(command_.name + " trains in one process, not under mpirun");
  run(model, optimizer, recipe_.steps, loss_at);
}

Session::Step Session::take_step(const std::vector<Tensor>& parameters, optim::Optimizer& optimizer,
                                 const LossAt& loss_at) {
  // A checkpoint holds the first process's generator. The others draw from streams that follow from the step.
  if (const auto rank = static_cast<std::uint64_t>(processes_->rank()); rank > 0) {
    set_rng_state(
        {.seed = seed_ + (rank << 50U), .stream = static_cast<std::uint64_t>(optimizer.steps()) << 32U});
  }
  optimizer.zero_grad();
  const Loss loss = loss_at(optimizer.steps());
  if (loss.tokens > 0) loss.mean.backward();
  const std::int64_t tokens =
      processes_->world ? processes_->world->average_gradients(parameters, loss.tokens) : loss.tokens;
  const Tensor norm = optim::clip_grad_norm_(parameters, 1.0);

  const double share = static_cast<double>(loss.tokens) / static_cast<double>(tokens);
  const Step step{processes_->sum(loss.tokens > 0 ? share * loss.mean.item<double>() : 0), optimizer.lr(),
                  tokens};
  if (!std::isfinite(step.loss) || !std::isfinite(norm.item<double>())) {
    throw Diverged(fmt::format("the loss is {} at step {}, with a gradient of norm {}; try a lower --lr",
                               step.loss, optimizer.steps() + 1, norm.item<double>()));
  }
  optimizer.step();
  random_after_step_ = get_rng_state();
  metadata_["figures"] = fmt::format("{},{:.6f},{:.6g},{}", optimizer.steps(), step.loss, step.lr, tokens);
  if (batcher_) metadata_["batcher"] = batcher_->state();
  return step;
}

// As of the last whole step, should the next one have begun.
void Session::save(const nn::Module& model, const optim::Optimizer& optimizer) {
  if (processes_->rank() > 0) return;
  if (checkpoint_path().empty()) spare_checkpoint_ = claim_fresh_checkpoint(command_.name + "-interrupted");
  metadata_["example"] = command_.name;
  for (const Flag& flag : saved_flags_) metadata_[flag.name] = flag.get();
  std::erase_if(metadata_, [](const auto& entry) { return entry.first.starts_with("weft."); });
  set_rng_state(random_after_step_);
  nn::save_checkpoint(path_of(checkpoint_path()), model, optimizer, metadata_);
}

// A run may be killed with no time to save, as mpirun's processes are soon after Ctrl-C. So even one without
// --save keeps a checkpoint, though it need not fail for want of that.
void Session::save_on_the_way(const nn::Module& model, const optim::Optimizer& optimizer,
                              const Progress& progress) {
  const bool is_first = files_.save.empty() && !has_contents(spare_checkpoint_);
  try {
    save(model, optimizer);
    if (is_first) progress.note("should this run be killed, go on with --resume " + checkpoint_path());
  } catch (const std::exception& error) {
    if (!files_.save.empty()) throw;
    warn(describe(error));
  }
}

void Session::run(nn::Module& model, optim::Optimizer& optimizer, std::int64_t steps, const LossAt& loss_at) {
  const bool is_leader = processes_->rank() == 0;
  // The first release's checkpoints have no digest.
  const std::string digest = fmt::format("{:016x}", digest_);
  metadata_.try_emplace("digest", digest);
  keep("digest", digest, "contents differ");
  model.to(device());
  if (!files_.resume.empty()) nn::load_checkpoint(path_of(files_.resume), model, optimizer);
  if (processes_->world) processes_->world->broadcast_parameters(model);
  // A short run keeps most of its steps for the cosine.
  optimizer.set_schedule(optim::cosine_schedule(
      steps, {.warmup_steps = std::min(recipe_.warmup, steps / 4), .final_factor = recipe_.final_lr_factor}));
  const std::vector<Tensor> parameters = model.parameters();
  const std::int64_t first_step = optimizer.steps();
  random_after_step_ = get_rng_state();

  Log log(is_leader ? files_.log : "", first_step, metadata_["figures"], files_.overwrite);
  fmt::print("training {} parameters on {}{}\n", model.parameter_count(), to_string(device()),
             processes_->size() > 1
                 ? fmt::format(", in {} processes (threads: {})", processes_->size(), num_threads())
                 : "");
  Progress progress(first_step, steps);
  handle_signals([](int signal) { stop_signal = signal; });
  bool is_stopped = false;
  try {
    for (double saved_at = 0; optimizer.steps() < steps && !is_stopped;) {
      const Step step = take_step(parameters, optimizer, loss_at);
      if (progress.seconds() - saved_at >= save_every_) {
        save_on_the_way(model, optimizer, progress);
        saved_at = progress.seconds();
      }
      log.add_row(metadata_["figures"], progress.seconds());
      progress.step(step.loss, static_cast<double>(step.tokens));
      is_stopped = processes_->sum(stop_signal) > 0;
    }
  } catch (const Diverged&) {
    throw;
  } catch (const std::exception& error) {
    if (!is_leader || optimizer.steps() == first_step) throw;
    save(model, optimizer);
    throw std::runtime_error(fmt::format("{}; go on from step {} with --resume {}", describe(error),
                                         optimizer.steps(), checkpoint_path()));
  }

  const bool keeps_model = is_stopped || !files_.save.empty();
  if (keeps_model) save(model, optimizer);
  processes_.reset();
  handle_signals(SIG_DFL);
  progress.finish();
  if (keeps_model) fmt::print("saved {}\n", checkpoint_path());
  if (is_stopped)
    fmt::print("stopped at step {}; go on with --resume {}\n", optimizer.steps(), checkpoint_path());
  if (is_stopped || !is_leader) std::exit(is_stopped ? 128 + SIGINT : 0);
  model.eval();
}

}  // namespace examples
