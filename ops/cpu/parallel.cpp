#include "ops/cpu/parallel.hpp"

#include <weft/cpu.hpp>

#include "engine/src/system/fork.hpp"
#include "engine/src/system/quota.hpp"
#include "engine/src/tensor/op.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <mutex>

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int max_threads = 1024;

#ifdef _OPENMP

int offered_threads() { return omp_get_max_threads(); }

// Always the full team: a smaller one would make OpenMP retire threads and start them again.
template <class Share>
void run_on_team(const Share& share) {
#pragma omp parallel num_threads(num_threads())
  share(omp_get_thread_num(), omp_get_num_threads());
}

#else

int offered_threads() { return 1; }

template <class Share>
void run_on_team(const Share& share) {
  share(0, 1);
}

#endif

int default_thread_count() {
  const int offered = std::min(offered_threads(), max_threads);
  const char* asked = std::getenv("OMP_NUM_THREADS");
  if (asked != nullptr && *asked != '\0') return offered;
  return std::min(offered, detail::cpu_quota().value_or(offered));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count{default_thread_count()};
  return count;
}

// When other processes want the same cores, each region waits a whole time slice for a thread that is not
// running, while the others spin. So once regions have taken longer than their work would have taken on one
// thread, the caller runs the tasks alone for a while.
class Contention {
 public:
  bool is_high(Clock::time_point now) const { return now < alone_until_; }

  void observe(Clock::time_point start, Clock::time_point end, Clock::duration work) {
    lost_ = std::max(lost_ + (end - start) - work, -tolerance);
    if (lost_ < tolerance) return;
    const bool relapse = start - alone_until_ < 2 * pause_;
    pause_ = relapse ? std::min(2 * pause_, longest_pause) : shortest_pause;
    alone_until_ = end + pause_;
    lost_ = {};
  }

 private:
  static constexpr Clock::duration tolerance = 10ms;
  static constexpr Clock::duration shortest_pause = 25ms;
  static constexpr Clock::duration longest_pause = 800ms;

  Clock::duration lost_{};
  Clock::duration pause_{};
  Clock::time_point alone_until_{};
};

constinit thread_local Contention contention;
constinit thread_local int thread_limit = max_threads;

// OpenMP keeps a team of workers for each thread that has entered a region. A forked child has none of them,
// but would wait for them all the same.
enum class Team : std::uint8_t { none, started, lost };
constinit thread_local Team team = Team::none;

void forget_team() {
  if (team == Team::started) team = Team::lost;
}
const bool forgets_team_at_fork = detail::call_at_fork(nullptr, nullptr, forget_team);

}  // namespace

int num_threads() { return std::min(thread_count().load(std::memory_order_relaxed), thread_limit); }

void set_num_threads(int count) {
  const detail::Op op("set_num_threads");
  detail::check(count >= 1 && count <= max_threads, "expected a count from 1 to {}, but got {}", max_threads,
                count);
  thread_count() = count;
}

ThreadLimit::ThreadLimit(int count) : previous_(thread_limit) {
  detail::check(count >= 1, "ThreadLimit: expected a count of at least 1, but got {}", count);
  thread_limit = std::min(thread_limit, count);
}

ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

namespace detail::cpu {

std::int64_t available_threads() { return num_threads(); }

void run_in_parallel(std::int64_t tasks, void (*run)(const void*, std::int64_t), const void* context) {
  std::mutex failure_mutex;
  std::exception_ptr failure;
  auto run_share = [&](std::int64_t thread, std::int64_t threads) {
    const ThreadLimit alone(1);
    try {
      for (std::int64_t task = thread; task < tasks; task += threads) run(context, task);
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      failure = std::current_exception();
    }
  };

  const Clock::time_point start = Clock::now();
  if (num_threads() == 1 || team == Team::lost || contention.is_high(start)) {
    run_share(0, 1);
  } else {
    team = Team::started;
    std::atomic<Clock::rep> work = 0;
    run_on_team([&](int thread, int threads) {
      const Clock::time_point began = Clock::now();
      run_share(thread, threads);
      work += (Clock::now() - began).count();
    });
    contention.observe(start, Clock::now(), Clock::duration(work));
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace detail::cpu
}  // namespace weft
