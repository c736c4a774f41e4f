// Finding where the time goes.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace weft {

namespace detail {
struct Timings;
}

/// Times this thread's ops while it lives, and prints time and calls by op when it ends.
/// Below that it says whether each `scan` was traced, and if not, why.
/// On a GPU that is the time taken to queue the work.
class Profiler {
 public:
  /// The figures of one op.
  struct Row {
    std::string name;        ///< such as "linear" or "linear backward"
    std::int64_t calls = 0;  ///< how often it ran
    double seconds = 0;      ///< without the ops that it called
  };

  /// Prints to standard error.
  [[nodiscard]] Profiler();
  /// Prints to `out`.
  [[nodiscard]] explicit Profiler(std::ostream& out);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// The figures so far, slowest first.
  std::vector<Row> rows() const;

 private:
  std::ostream& out_;
  std::unique_ptr<detail::Timings> timings_;
  detail::Timings* previous_;
};

}  // namespace weft
