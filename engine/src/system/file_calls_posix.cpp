#ifndef _WIN32

#include "engine/src/system/file_calls.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace weft::detail::file_calls {

namespace fs = std::filesystem;

namespace {

std::error_code error_unless(bool succeeded) {
  return succeeded ? std::error_code() : std::error_code(errno, std::generic_category());
}

}  // namespace

// A link may lead to a file that does not exist yet, where `weakly_canonical` would stop.
fs::path final_target(const fs::path& path, std::error_code& error) {
  constexpr int most_links = 40;
  fs::path target = fs::path(".") / path;
  for (int links = 0; fs::is_symlink(target, error); ++links) {
    if (links == most_links) {
      error = std::make_error_code(std::errc::too_many_symbolic_link_levels);
      return {};
    }
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  return fs::weakly_canonical(target, error);
}

bool may_write(const fs::path& path) { return ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0; }

int create(const fs::path& path) {
  return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

std::error_code flush(int descriptor) {
#ifdef __APPLE__
  // There `fsync` leaves the data in the drive's own cache. Some file systems have nothing better.
  if (::fcntl(descriptor, F_FULLFSYNC) == 0) return {};
#endif
  return error_unless(::fsync(descriptor) == 0);
}

std::error_code replace(const fs::path& from, const fs::path& to) {
  const int folder = ::open(to.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return error_unless(false);
  std::error_code error;
  fs::rename(from, to, error);
  if (!error) {
    error = flush(folder);
    // A file system's way to say that its folders need no flush.
    if (error == std::errc::invalid_argument) error.clear();
  }
  ::close(folder);
  return error;
}

}  // namespace weft::detail::file_calls

#endif
