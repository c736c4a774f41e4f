// What the user sees of training: its progress on the screen, and the file of --log.
#pragma once

#include <chrono>
#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace examples {

/// Loss, tokens a second and time left: a bar on a terminal, and otherwise a line every twentieth of the way.
class Progress {
 public:
  Progress() = default;
  Progress(std::int64_t steps_done, std::int64_t steps);

  double seconds() const;
  void step(double loss, double tokens);

  /// Prints a line, above the bar if there is one.
  void note(const std::string& text) const;

  /// Ends the bar's line, and draws the loss curve.
  void finish() const;

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool is_terminal_ = false;
  std::int64_t first_step_ = 0;
  std::int64_t steps_ = 0;
  double tokens_ = 0;
  double shown_at_ = 0;
  std::vector<double> losses_;
};

inline constexpr std::string_view log_header = "step,loss,lr,tokens,seconds\n";

/// CSV with one row for each step. A step's figures are its row without the seconds.
class Log {
 public:
  /// Writes nothing, as does one with an empty path.
  Log() = default;

  /// Goes on with the log of a run that is resumed after `step`, and drops the rows past that. The step's
  /// figures, if the checkpoint has them, identify the run. Any other file is refused, unless `overwrite`.
  Log(std::string path, std::int64_t step, const std::string& figures, bool overwrite);

  void add_row(const std::string& figures, double seconds);

 private:
  void write(std::string_view text);

  std::string path_;
  std::ofstream file_;
};

}  // namespace examples
