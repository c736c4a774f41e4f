#include <weft/random.hpp>

#include "engine/src/tensor/draw_log.hpp"

#include <atomic>
#include <utility>

namespace weft {

using namespace detail;

namespace {

// The shared generator takes no lock, so that a draw never waits for another thread.
std::atomic<std::uint64_t> shared_seed = RandomState{}.seed;
std::atomic<std::uint64_t> shared_stream = 0;

// The innermost of each on this thread, if any.
constinit thread_local RandomState* own_generator = nullptr;
constinit thread_local DrawLog* draw_log = nullptr;

RandomState next_stream(DrawLog* log) {
  if (log != nullptr) return log->next();
  if (own_generator != nullptr) return {own_generator->seed, own_generator->stream++};
  return {shared_seed, shared_stream++};
}

}  // namespace

void manual_seed(std::uint64_t seed) { set_rng_state({.seed = seed}); }

RandomState get_rng_state() {
  return own_generator != nullptr ? *own_generator : RandomState{shared_seed, shared_stream};
}

void set_rng_state(RandomState state) {
  if (own_generator != nullptr) {
    *own_generator = state;
  } else {
    shared_seed = state.seed;
    shared_stream = state.stream;
  }
}

RandomState detail::next_random_stream() { return next_stream(draw_log); }

// A scope repeats its draws by itself, so a log around it need not see them.
RandomScope::RandomScope(RandomState state)
    : state_(state),
      outer_state_(std::exchange(own_generator, &state_)),
      outer_log_(std::exchange(draw_log, nullptr)) {}

RandomScope::~RandomScope() {
  own_generator = outer_state_;
  draw_log = outer_log_;
}

DrawLog::DrawLog(std::vector<RandomState>& streams)
    : streams_(streams), outer_(std::exchange(draw_log, this)) {}

DrawLog::~DrawLog() { draw_log = outer_; }

RandomState DrawLog::next() {
  if (taken_ == streams_.size()) streams_.push_back(next_stream(outer_));
  return streams_[taken_++];
}

}  // namespace weft
