#include "report.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <span>

#include "outputs.hpp"

namespace examples {
namespace {

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

struct Beginning {
  std::uintmax_t bytes = 0;
  std::int64_t last_step = 0;
};

// The part of the file that leads up to the  Empty if the file is no log of this run.
Beginning beginning_of(const std::string& path, std::int64_t step, const std::string& figures) {
  std::ifstream file(path_of(path), std::ios::binary);
  std::string header(log_header.size(), ' ');
  if (step == 0 || !file.read(header.data(), std::ssize(header)) || header != log_header) return {};

  Beginning beginning{.bytes = header.size()};
  // A row without a line end was cut off.
  for (std::string row; std::getline(file, row) && !file.eof();) {
    const std::int64_t row_step = std::strtoll(row.c_str(), nullptr, 10);
    if (row_step > step) break;
    if (row_step == step && !row.starts_with(figures)) return {};
    beginning = {beginning.bytes + row.size() + 1, row_step};
  }
  return beginning;
}

}  // namespace

Progress::Progress(std::int64_t steps_done, std::int64_t steps)
    : is_terminal_(isatty(STDOUT_FILENO) != 0), first_step_(steps_done), steps_(steps) {}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Progress::step(double loss, double tokens) {
  losses_.push_back(loss);
  tokens_ += tokens;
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

void Progress::note(const std::string& text) const {
  fmt::print("{}{}\n", is_terminal_ ? "\r\x1b[K" : "", text);
  std::fflush(stdout);
}

void Progress::finish() const {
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

Log::Log(std::string path, std::int64_t step, const std::string& figures, bool overwrite)
    : path_(std::move(path)) {
  if (path_.empty()) return;
  Beginning kept;
  if (has_contents(path_)) {
    kept = beginning_of(path_, step, figures);
    if (kept.bytes == 0 && !overwrite) {
      throw std::runtime_error(
          path_ + " exists, and is no log of this run; give --log another name, or add --overwrite");
    }
    std::filesystem::resize_file(path_of(path_), kept.bytes);
  }
  file_.open(path_of(path_), std::ios::app | std::ios::binary);
  write(kept.bytes == 0 ? log_header : "");
  // The run may have ended between a step's checkpoint and its row.
  if (kept.bytes > 0 && kept.last_step == step - 1 && !figures.empty()) add_row(figures, 0);
}

void Log::add_row(const std::string& figures, double seconds) {
  write(fmt::format("{},{:.3f}\n", figures, seconds));
}

void Log::write(std::string_view text) {
  if (!path_.empty() && !(file_ << text << std::flush)) throw std::runtime_error("cannot write " + path_);
}

}  // namespace examples
