// Dealing a data set out in batches.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::nn {

/// Give `batch_size`, `max_tokens` or both; 0 sets no limit.
struct BatcherOptions {
  std::int64_t batch_size = 0;   ///< the most sequences in a batch
  std::int64_t max_tokens = 0;   ///< the most that their lengths add up to
  bool shuffle = true;           ///< gives each epoch another order
  bool group_by_length = false;  ///< puts sequences of like length together
  std::uint64_t seed = 0;        ///< of that order, which does not follow `manual_seed`
};

/// Deals the indices of sequences out in batches, each once an epoch. The order depends only on the lengths,
/// the options and the epoch, on every platform.
class Batcher {
 public:
  /// `lengths` has the number of tokens in each sequence of the data set.
  Batcher(std::vector<std::int64_t> lengths, const BatcherOptions& options);

  /// The next batch. Taking an epoch's last one starts the next epoch.
  std::vector<std::int64_t> next();

  /// The number of finished epochs.
  std::int64_t epoch() const { return epoch_; }

  /// How many batches of this epoch have been taken.
  std::int64_t position() const { return position_; }
  /// How many batches this epoch has.
  std::int64_t size() const { return static_cast<std::int64_t>(batches_.size()); }

  /// The place reached, as text for a checkpoint's metadata.
  std::string state() const;

  /// Goes to the place that `state` gave. Refuses that of a batcher with other lengths or options.
  void restore(const std::string& state);

 private:
  using Batches = std::vector<std::vector<std::int64_t>>;

  Batches deal(std::int64_t epoch) const;
  std::uint64_t fingerprint() const;

  std::vector<std::int64_t> lengths_;
  BatcherOptions options_;
  Batches batches_;
  std::int64_t epoch_ = 0;
  std::int64_t position_ = 0;
};

}  // namespace weft::nn
