// The random generator: its seed and its state.
#pragma once

#include <cstdint>

namespace weft {

/// All there is to the generator: each random op takes the next Philox stream under the seed.
struct RandomState {
  std::uint64_t seed = 0;    ///< as `manual_seed` set it
  std::uint64_t stream = 0;  ///< the stream that the next random op takes

  bool operator==(const RandomState&) const = default;
};

/// Restarts the generator, which all threads and devices share. A program starts with seed 0.
void manual_seed(std::uint64_t seed);

/// Reads or restores the generator, to draw the same numbers again.
RandomState get_rng_state();
void set_rng_state(RandomState state);

namespace detail {
class DrawLog;
}

/// Gives this thread a generator of its own, until the end of the scope. `manual_seed`, `get_rng_state` and
/// `set_rng_state` then concern that one, and the shared generator is left alone.
class RandomScope {
 public:
  [[nodiscard]] explicit RandomScope(std::uint64_t seed) : RandomScope(RandomState{.seed = seed}) {}
  [[nodiscard]] explicit RandomScope(RandomState state);
  ~RandomScope();
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;

 private:
  RandomState state_;
  RandomState* outer_state_;
  detail::DrawLog* outer_log_;
};

namespace detail {

// Reserves a stream for one random op.
RandomState next_random_stream();

}  // namespace detail
}  // namespace weft
