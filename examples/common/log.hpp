// The file of --log: CSV with one row for each step.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>

namespace examples {

inline constexpr std::string_view log_header = "step,loss,lr,tokens,seconds\n";

class Log {
 public:
  /// Where training goes on from.
  struct Start {
    std::int64_t step;    ///< 0 for a new run
    std::string figures;  ///< that step's row without its seconds, or empty if the checkpoint lacks it
  };

  /// Goes on with the log of a resumed run, after dropping the rows past its checkpoint. Any other file is
  /// refused, unless `overwrite`. With an empty path, nothing is written.
  Log(std::string path, const Start& start, bool overwrite);

  void add_row(const std::string& figures, double seconds);

 private:
  void write(std::string_view text);

  std::string path_;
  std::ofstream file_;
};

}  // namespace examples
