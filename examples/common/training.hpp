// All that surrounds a training loop: its batches, progress, log and checkpoints, and Ctrl-C.
#pragma once

#include <weft/nn/batcher.hpp>
#include <weft/random.hpp>

#include "batches.hpp"
#include "report.hpp"
#include "session.hpp"

namespace examples {

/// The loop itself is the example's:
///
///     while (training.begin_step()) {
///       ... zero_grad, the loss of training.batch(), backward, clipping and the optimizer's step ...
///       training.end_step(loss, norm, tokens);
///     }
class Training {
 public:
  /// With --resume, loads the checkpoint into the model and the optimizer. A recipe of epochs needs the
  /// `items` to deal into batches; with one of steps, the example makes its own batches.
  Training(Session& session, weft::nn::Module& model, weft::optim::Optimizer& optimizer, Ids items = {});

  /// If an exception has ended the loop, saves the last whole step.
  ~Training();
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;

  /// Of the whole run. A short run warms up for less long than the recipe says.
  std::int64_t steps() const { return steps_; }
  std::int64_t warmup_steps() const { return std::min(session_.recipe_.warmup, steps_ / 4); }

  /// False once all steps are taken, and the model is saved. After Ctrl-C it saves and ends the program.
  bool begin_step();

  /// This step's items: under mpirun, this process's share of them.
  const Ids& batch() const { return batch_; }
  std::int64_t epoch() const { return optimizer_.steps() / batcher_->size(); }

  /// Does nothing but under mpirun. `tokens` is the number of terms in the mean loss.
  void average_gradients(std::int64_t tokens);

  /// Refuses a loss or norm that is not finite. Shows and logs the step, and saves if that is due.
  void end_step(const weft::Tensor& loss, const weft::Tensor& gradient_norm, std::int64_t tokens);

 private:
  void deal_batch();
  void save_on_the_way();
  void finish();

  Session& session_;
  Processes& processes_;
  weft::nn::Module& model_;
  weft::optim::Optimizer& optimizer_;
  std::int64_t steps_;

  Ids items_;
  std::optional<weft::nn::Batcher> batcher_;
  Ids batch_;
  bool is_idle_ = false;  ///< the batch had too few items to give this process one

  Log log_;
  Progress progress_;
  double lr_ = 0;
  double saved_at_ = 0;
  bool is_stopped_ = false;
  /// The generator after the last whole step, while that step is worth saving should the next one fail.
  std::optional<weft::RandomState> to_rescue_;
};

/// Reports an error in one line, with how to resume if training was saved, and gives the exit status.
int fail(const std::exception& error);

}  // namespace examples
