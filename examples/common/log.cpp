#include "log.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "outputs.hpp"

namespace examples {
namespace {

struct Beginning {
  std::uintmax_t bytes = 0;
  std::int64_t last_step = 0;
};

// The part of the file that leads up to the start. Empty if the file is no log of this run.
Beginning beginning_of(const std::string& path, const Log::Start& start) {
  std::ifstream file(path_of(path), std::ios::binary);
  std::string header(log_header.size(), ' ');
  if (start.step == 0 || !file.read(header.data(), std::ssize(header)) || header != log_header) return {};

  Beginning beginning{.bytes = header.size()};
  // A row without a line end was cut off.
  for (std::string row; std::getline(file, row) && !file.eof();) {
    const std::int64_t step = std::strtoll(row.c_str(), nullptr, 10);
    if (step > start.step) break;
    if (step == start.step && !row.starts_with(start.figures)) return {};
    beginning = {beginning.bytes + row.size() + 1, step};
  }
  return beginning;
}

}  // namespace

Log::Log(std::string path, const Start& start, bool overwrite) : path_(std::move(path)) {
  if (path_.empty()) return;
  Beginning kept;
  if (has_contents(path_)) {
    kept = beginning_of(path_, start);
    if (kept.bytes == 0 && !overwrite) {
      throw std::runtime_error(
          path_ + " exists, and is no log of this run; give --log another name, or add --overwrite");
    }
    std::filesystem::resize_file(path_of(path_), kept.bytes);
  }
  file_.open(path_of(path_), std::ios::app | std::ios::binary);
  write(kept.bytes == 0 ? log_header : "");
  // The run may have ended between a step's checkpoint and its row.
  if (kept.bytes > 0 && kept.last_step == start.step - 1 && !start.figures.empty()) add_row(start.figures, 0);
}

void Log::add_row(const std::string& figures, double seconds) {
  write(fmt::format("{},{:.3f}\n", figures, seconds));
}

void Log::write(std::string_view text) {
  if (!path_.empty() && !(file_ << text << std::flush)) throw std::runtime_error("cannot write " + path_);
}

}  // namespace examples
