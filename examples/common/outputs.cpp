#include "outputs.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "log.hpp"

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
  if (lower_case(target.extension().string()) == ".txt" && is_same_file(target.parent_path(), folder))
    return true;
  if (!fs::is_regular_file(output) || is_earlier_output(output)) return false;
  return std::ranges::any_of(
      fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied),
      [&](const fs::path& file) { return is_same_file(output, file); });
}

void check_writable(const std::string& path) {
  const fs::path target = resolved(path);
  const fs::file_status status = fs::status(path);
  if (fs::is_directory(status)) throw std::runtime_error(path + " is a folder, not a file");
  if (fs::exists(status) && (!fs::is_regular_file(status) || access(path.c_str(), W_OK) != 0 ||
                             (status.permissions() & fs::perms{0222}) == fs::perms::none)) {
    throw std::runtime_error("cannot write " + path +
                             ": it is read-only, or not a regular file; give --save another name");
  }
  if (access((target.parent_path() / "").string().c_str(), W_OK) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
}

// MinGW's g++ 12 reads the bytes of a `std::string` as Latin-1, and would make a file of another name.
void check_spelling(const std::string& name) {
  if (fs::path(name).u8string() != std::u8string(name.begin(), name.end())) {
    throw std::runtime_error("this build cannot spell " + name + "; give the file a name in ASCII");
  }
}

}  // namespace

void check_outputs(const Files& files, const Strings& inputs) {
  for (const std::string& name : {files.save, files.resume, files.load, files.log}) check_spelling(name);
  if (is_same_file(files.log, files.save) || is_same_file(files.log, files.resume)) {
    throw std::runtime_error("--log needs a file of its own, not the checkpoint");
  }
  for (const std::string& output : {files.save, files.log}) {
    for (const std::string& input : inputs) {
      if (output.empty()) continue;
      if (fs::is_directory(input) ? is_data_of(input, output)
                                  : is_same_file(output, input == "-" ? "/dev/stdin" : input)) {
        throw std::runtime_error(output + " is among the inputs, and would be overwritten");
      }
    }
  }
  if (files.save.empty()) return;
  check_writable(files.save);
  if (has_contents(files.save) && !is_same_file(files.save, files.resume) && !files.overwrite) {
    throw std::runtime_error(
        files.save + " exists; go on from it with --resume, give --save another name, or add --overwrite");
  }
}

bool has_contents(const std::string& path) { return fs::is_regular_file(path) && !fs::is_empty(path); }

std::string claim_fresh_checkpoint(const std::string& name) {
  const fs::path folder = access(".", W_OK) == 0 ? fs::path() : fs::temp_directory_path();
  for (int number = 1;; ++number) {
    const fs::path path = folder / (name + (number > 1 ? "-" + std::to_string(number) : "") + ".safetensors");
    if (const int file = open(path.string().c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666); file >= 0) {
      close(file);
      return path.string();
    }
    if (errno != EEXIST)
      throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  }
}

}  // namespace examples
