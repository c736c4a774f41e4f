#include <weft/nn/batcher.hpp>

#include "engine/src/tensor/op.hpp"

#include <algorithm>
#include <numeric>
#include <random>
#include <sstream>

namespace weft::nn {

using namespace detail;

namespace {

// The standard fixes the engine's numbers, but not what std::shuffle does with them.
template <class T>
void shuffle_portably(std::vector<T>& items, std::mt19937_64& engine) {
  for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[engine() % left]);
}

}  // namespace

Batcher::Batcher(std::vector<std::int64_t> lengths, const BatcherOptions& options)
    : lengths_(std::move(lengths)), options_(options) {
  const Op op("Batcher");
  check(!lengths_.empty(), "expected the lengths of some sequences, but got none");
  check(std::min(options.batch_size, options.max_tokens) >= 0 &&
            std::max(options.batch_size, options.max_tokens) > 0,
        "expected a positive batch_size or max_tokens, but got {} and {}", options.batch_size,
        options.max_tokens);
  for (std::size_t i = 0; i < lengths_.size(); ++i) {
    check(lengths_[i] >= 0, "expected lengths of at least 0, but sequence {} has {}", i, lengths_[i]);
    check(options.max_tokens == 0 || lengths_[i] <= options.max_tokens,
          "expected lengths within max_tokens {}, but sequence {} has {}", options.max_tokens, i,
          lengths_[i]);
  }
  batches_ = deal(0);
}

Batcher::Batches Batcher::deal(std::int64_t epoch) const {
  std::seed_seq seeds{options_.seed, options_.seed >> 32U, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 engine(seeds);
  std::vector<std::int64_t> order(lengths_.size());
  std::iota(order.begin(), order.end(), 0);
  if (options_.shuffle) shuffle_portably(order, engine);
  if (options_.group_by_length) {
    std::ranges::stable_sort(order, {}, [&](std::int64_t i) { return lengths_[i]; });
  }

  Batches batches;
  std::int64_t tokens_left = 0;
  for (const std::int64_t index : order) {
    const std::int64_t tokens = options_.max_tokens > 0 ? lengths_[index] : 0;
    if (batches.empty() || std::ssize(batches.back()) == options_.batch_size || tokens > tokens_left) {
      batches.emplace_back();
      tokens_left = options_.max_tokens;
    }
    batches.back().push_back(index);
    tokens_left -= tokens;
  }
  if (options_.shuffle && options_.group_by_length) shuffle_portably(batches, engine);
  return batches;
}

std::vector<std::int64_t> Batcher::next() {
  std::vector<std::int64_t> batch = batches_[position_];
  if (position_ + 1 < size()) {
    ++position_;
  } else {
    batches_ = deal(epoch_ + 1);
    ++epoch_;
    position_ = 0;
  }
  return batch;
}

// FNV-1a, a number at a time, of all that decides the order.
std::uint64_t Batcher::fingerprint() const {
  std::uint64_t hash = 0xCBF29CE484222325;
  auto mix = [&](std::uint64_t value) { hash = (hash ^ value) * 0x100000001B3; };
  mix(options_.batch_size);
  mix(options_.max_tokens);
  mix(options_.shuffle ? 1 : 0);
  mix(options_.group_by_length ? 1 : 0);
  mix(options_.seed);
  for (const std::int64_t length : lengths_) mix(length);
  return hash;
}

std::string Batcher::state() const { return fmt::format("{} {} {}", epoch_, position_, fingerprint()); }

void Batcher::restore(const std::string& state) {
  const Op op("Batcher::restore");
  std::istringstream words(state);
  std::int64_t epoch = 0;
  std::int64_t position = 0;
  std::uint64_t stored_fingerprint = 0;
  words >> epoch >> position >> stored_fingerprint;
  check(!words.fail() && words.eof() && epoch >= 0 && epoch < INT64_MAX / 2 && position >= 0,
        "expected the text of Batcher::state, but got '{}'", state);
  check(stored_fingerprint == fingerprint(),
        "expected the state of a batcher with the same lengths and options, but this one's differ");
  Batches batches = deal(epoch);
  check(position < std::ssize(batches), "expected a position below {}, but got {}", batches.size(), position);
  batches_ = std::move(batches);
  epoch_ = epoch;
  position_ = position;
}

}  // namespace weft::nn
