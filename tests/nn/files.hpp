// Scratch files and child processes for the tests of weight files.
#pragma once

#include "tests/support/close.hpp"
#include "tests/support/platform.hpp"

#ifdef __linux__
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

namespace weft::test {

namespace fs = std::filesystem;

class Folder {
 public:
  Folder() {
    std::random_device entropy;
    path_ =
        fs::temp_directory_path() / ("weft-" + std::to_string(entropy()) + "-" + std::to_string(entropy()));
    REQUIRE(fs::create_directory(path_));
  }
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  fs::path operator/(const char* name) const { return path_ / name; }
  std::ptrdiff_t file_count() const { return std::distance(fs::directory_iterator(path_), {}); }

 private:
  fs::path path_;
};

inline std::string bytes_of(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

#ifdef __linux__
// Runs one of this program's hidden cases in a new process, and gives its wait status.
inline int run_child(std::string test_case, const fs::path& path) {
  setenv("WEFT_TEST_FILE", path.c_str(), 1);
  std::string program = fs::read_symlink("/proc/self/exe");
  const std::array<char*, 3> arguments{program.data(), test_case.data(), nullptr};
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ) == 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}
#else
inline int run_child(const std::string& /*test_case*/, const fs::path& /*path*/) { return -1; }
#endif

inline fs::path path_from_parent() {
  const char* path = std::getenv("WEFT_TEST_FILE");
  REQUIRE(path != nullptr);
  return path;
}

}  // namespace weft::test
