#include "outputs.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "report.hpp"

namespace examples {
namespace {

namespace fs = std::filesystem;

// Where a write would land, also through a link to a file that is yet to be made.
fs::path resolved(fs::path path) {
  std::error_code error;
  for (int links = 0; links < 40 && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path);
  }
  return fs::weakly_canonical(fs::absolute(path), error);
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code missing;
  if (a.empty() || b.empty()) return false;
  return fs::exists(a, missing) ? fs::equivalent(a, b, missing) : resolved(a) == resolved(b);
}

// Whether an earlier run wrote it: a log, or a safetensors file, whose JSON follows a length of 8 bytes.
bool is_earlier_output(const fs::path& path) {
  std::string start(log_header.size(), ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == log_header || (start[7] == '\0' && start[8] == '{');
}

bool is_data_of(const fs::path& folder, const fs::path& output) {
  const fs::path target = resolved(output);
  if (lower_case(name_of(target.extension())) == ".txt" && is_same_file(target.parent_path(), folder))
    return true;
  if (!fs::is_regular_file(output) || is_earlier_output(output)) return false;
  return std::ranges::any_of(
      fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied),
      [&](const fs::path& file) { return is_same_file(output, file); });
}

void check_writable(const std::string& path) {
  const fs::path target = resolved(path_of(path));
  const fs::file_status status = fs::status(path_of(path));
  if (fs::is_directory(status)) throw std::runtime_error(path + " is a folder, not a file");
  if (fs::exists(status) && (!fs::is_regular_file(status) || access(path.c_str(), W_OK) != 0 ||
                             (status.permissions() & fs::perms{0222}) == fs::perms::none)) {
    throw std::runtime_error("cannot write " + path +
                             ": it is read-only, or not a regular file; give --save another name");
  }
  if (access(name_of(target.parent_path() / "").c_str(), W_OK) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
}

}  // namespace

void check_outputs(const Files& files, const Strings& inputs) {
  const fs::path save = path_of(files.save), resume = path_of(files.resume), log = path_of(files.log);
  if (is_same_file(log, save) || is_same_file(log, resume)) {
    throw std::runtime_error("--log needs a file of its own, not the checkpoint");
  }
  for (const fs::path& output : {save, log}) {
    for (const std::string& input : inputs) {
      if (output.empty()) continue;
      const fs::path source = path_of(input == "-" ? "/dev/stdin" : input);
      if (fs::is_directory(source) ? is_data_of(source, output) : is_same_file(output, source)) {
        throw std::runtime_error(name_of(output) + " is among the inputs, and would be overwritten");
      }
    }
  }
  if (files.save.empty()) return;
  check_writable(files.save);
  if (has_contents(files.save) && !is_same_file(save, resume) && !files.overwrite) {
    throw std::runtime_error(
        files.save + " exists; go on from it with --resume, give --save another name, or add --overwrite");
  }
}

bool has_contents(const std::string& path) {
  return fs::is_regular_file(path_of(path)) && !fs::is_empty(path_of(path));
}

std::string claim_fresh_checkpoint(const std::string& name) {
  const fs::path folder = access(".", W_OK) == 0 ? fs::path() : fs::temp_directory_path();
  for (int number = 1;; ++number) {
    const fs::path path = folder / (name + (number > 1 ? "-" + std::to_string(number) : "") + ".safetensors");
    if (const int file = open(name_of(path).c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666); file >= 0) {
      close(file);
      return name_of(path);
    }
    if (errno != EEXIST)
      throw std::system_error(errno, std::generic_category(), "cannot write " + name_of(path));
  }
}

}  // namespace examples
