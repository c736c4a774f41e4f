// What the user sees of training.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace examples {

/// Loss, tokens a second and time left: a bar on a terminal, and otherwise a line every twentieth of the way.
class Progress {
 public:
  Progress(std::int64_t steps_done, std::int64_t steps) : first_step_(steps_done), steps_(steps) {}

  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  void step(double loss, std::int64_t tokens) {
    losses_.push_back(loss);
    tokens_ += static_cast<double>(tokens);
    const std::int64_t done = first_step_ + std::ssize(losses_);
    const bool is_due =
        is_terminal_ ? seconds() - shown_at_ > 0.1 : done * 20 / steps_ > (done - 1) * 20 / steps_;
    if (!is_due && done < steps_) return;

    shown_at_ = seconds();
    const double recent_loss = mean(std::span(losses_).last(std::min<std::size_t>(losses_.size(), 50)));
    const auto left =
        std::llround(shown_at_ * static_cast<double>(steps_ - done) / static_cast<double>(losses_.size()));
    const std::string start =
        is_terminal_ ? fmt::format("\r[{:<16}]", std::string(done * 16 / steps_, '=')) : "step";
    fmt::print("{} {}/{}  loss {:.3f}  {:.0f} tokens/s  {}:{:02} left{}", start, done, steps_, recent_loss,
               tokens_ / shown_at_, left / 60, left % 60, is_terminal_ ? "\x1b[K" : "\n");
    std::fflush(stdout);
  }

  /// Prints a line, above the bar if there is one.
  void note(const std::string& text) const {
    fmt::print("{}{}\n", is_terminal_ ? "\r\x1b[K" : "", text);
    std::fflush(stdout);
  }

  /// Ends the bar's line, and draws the loss curve.
  void finish() const {
    if (losses_.empty()) return;
    constexpr std::int64_t height = 10;
    const std::size_t count = losses_.size();
    const std::size_t width = std::min<std::size_t>(count, 64);
    std::vector<double> points;
    points.reserve(width);
    for (std::size_t column = 0; column < width; ++column) {
      points.push_back(
          mean({losses_.data() + column * count / width, losses_.data() + (column + 1) * count / width}));
    }
    const auto [low, high] = std::ranges::minmax(points);
    const double row_height = std::max(high - low, 1e-9) / (height - 1);

    fmt::print("{}\ntraining loss\n", is_terminal_ ? "\n" : "");
    for (std::int64_t row = height - 1; row >= 0; --row) {
      std::string marks;
      for (const double point : points) marks += std::llround((point - low) / row_height) == row ? '*' : ' ';
      marks.erase(marks.find_last_not_of(' ') + 1);
      fmt::print("{:7.3f} |{}\n", low + static_cast<double>(row) * row_height, marks);
    }
    fmt::print("        +{}\n         steps {} to {}\n\n", std::string(width, '-'), first_step_ + 1,
               first_step_ + count);
    fmt::print("trained on {:.0f} tokens in {:.1f} s\n", tokens_, seconds());
  }

 private:
  static double mean(std::span<const double> values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;
  std::int64_t first_step_;
  std::int64_t steps_;
  double tokens_ = 0;
  double shown_at_ = 0;
  std::vector<double> losses_;
};

}  // namespace examples
