#include <weft/profiler.hpp>

#include "engine/src/tensor/op.hpp"
#include "engine/src/tensor/tracer.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>

namespace weft {
namespace detail {

// Time is charged to whichever op is on top of the stack; the bottom entry is the user's own code.
struct Timings {
  using Clock = std::chrono::steady_clock;

  std::map<std::string, Profiler::Row> rows;
  std::map<std::string, std::int64_t> notes;  // with the number of times that each was added
  std::vector<Profiler::Row*> stack{&rows["(outside ops)"]};
  Clock::time_point last_switch = Clock::now();

  void charge() {
    const Clock::time_point now = Clock::now();
    stack.back()->seconds += std::chrono::duration<double>(now - last_switch).count();
    last_switch = now;
  }
};

void add_profiler_note(const std::string& note) { ++this_thread.timings->notes[note]; }

}  // namespace detail

using namespace detail;

void checks::Op::start_timing() {
  const bool is_overload = outer_ != nullptr && std::string_view(outer_->name_) == name_;
  if (is_overload) return;
  for (const Op* op = outer_; op != nullptr; op = op->outer_) {
    if (op->is_backward()) return;  // a derivative counts as a whole
  }
  Timings& timings = *this_thread.timings;
  timings.charge();
  Profiler::Row& row = timings.rows[is_backward() ? std::string(name_) + " backward" : name_];
  timings.stack.push_back(&row);
  ++row.calls;
  timed_ = true;
}

void checks::Op::stop_timing() const noexcept {
  this_thread.timings->charge();
  this_thread.timings->stack.pop_back();
}

Profiler::Profiler() : Profiler(std::cerr) {}

Profiler::Profiler(std::ostream& out)
    : out_(out),
      timings_(std::make_unique<detail::Timings>()),
      previous_(std::exchange(detail::this_thread.timings, timings_.get())) {}

Profiler::~Profiler() {
  detail::this_thread.timings = previous_;
  const std::vector<Row> table = rows();
  double total = 0;
  for (const Row& row : table) total += row.seconds;
  out_ << fmt::format("{:<40}{:>10}{:>12}{:>8}\n", "op", "calls", "ms", "share");
  for (const Row& row : table) {
    out_ << fmt::format("{:<40}{:>10}{:>12.3f}{:>7.1f}%\n", row.name, row.calls, row.seconds * 1e3,
                        100 * row.seconds / total);
  }
  for (const auto& [note, calls] : timings_->notes) {
    out_ << fmt::format("{} ({} {})\n", note, calls, calls == 1 ? "call" : "calls");
  }
}

std::vector<Profiler::Row> Profiler::rows() const {
  timings_->charge();
  std::vector<Row> table;
  for (const auto& [name, row] : timings_->rows) table.push_back({name, row.calls, row.seconds});
  std::ranges::sort(table, std::greater{}, &Row::seconds);
  return table;
}

}  // namespace weft
