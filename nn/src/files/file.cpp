#include "nn/src/files/file.hpp"

#include "engine/src/tensor/op.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

void check_call(bool succeeded, const char* action, const std::string& name) {
  if (!succeeded) refuse("cannot {} '{}': {}", action, name, std::generic_category().message(errno));
}

// Where a path leads, so that a save goes through a symbolic link, even to a file that does not exist yet.
fs::path final_target(const fs::path& path) {
  constexpr int most_links = 40;
  std::error_code error;
  fs::path target = fs::path(".") / path;
  for (int links = 0; links < most_links && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  target = fs::weakly_canonical(target, error);
  if (error) refuse("cannot write '{}': {}", path.native(), error.message());
  return target;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused.
InputFile::InputFile(const fs::path& path)
    : name_(path.native()), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  check_call(descriptor_.get() >= 0, "open", name_);
  struct stat status{};
  check_call(::fstat(descriptor_.get(), &status) == 0, "read", name_);
  check(S_ISREG(status.st_mode), "expected a regular file, but '{}' is not one", name_);
  size_ = status.st_size;
}

void InputFile::read(std::uint64_t offset, void* destination, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_.get(), static_cast<char*>(destination) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    check_call(count >= 0, "read", name_);
    check(count > 0, "'{}' was cut off while it was being read", name_);
    done += count;
  }
}

AtomicFile::AtomicFile(const fs::path& path) {
  check(path.has_filename(), "expected the name of a file, but got '{}'", path.native());
  target_ = final_target(path);
  std::error_code error;
  // A link in /dev/fd may lead to a pipe, or to a file that is in no folder. Its text is then no path.
  const fs::file_status previous = fs::status(path, error);
  check(!fs::exists(previous) || (fs::is_regular_file(previous) && fs::equivalent(path, target_, error)),
        "expected a regular file in a folder, or a new name, but '{}' is neither", path.native());
  // Renaming over a file asks nothing of the file itself. Its mode counts for the superuser too.
  constexpr fs::perms write_bits = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  check(!fs::exists(previous) || ((previous.permissions() & write_bits) != fs::perms::none &&
                                  ::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) == 0),
        "cannot write '{}': it is read-only", path.native());

  std::random_device entropy;
  temporary_ = target_.parent_path() / fmt::format(".weft-{:08x}{:08x}.tmp", entropy(), entropy());
  descriptor_ = Descriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  check_call(descriptor_.get() >= 0, "write", target_.native());
  // A private file stays private. A file system without modes refuses, which does no harm.
  if (fs::exists(previous)) fs::permissions(temporary_, previous.permissions(), error);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(const void* source, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::write(descriptor_.get(), static_cast<const char*>(source) + done, bytes - done);
    if (count < 0 && errno == EINTR) continue;
    check_call(count > 0, "write", target_.native());
    done += count;
  }
}

void AtomicFile::commit() {
  const Descriptor folder(::open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  check_call(folder.get() >= 0, "open the folder of", target_.native());
  check_call(::fsync(descriptor_.get()) == 0, "write", target_.native());
  check_call(::rename(temporary_.c_str(), target_.c_str()) == 0, "replace", target_.native());
  temporary_.clear();
  // EINVAL is a file system's way to say that its folders need no flush.
  check_call(::fsync(folder.get()) == 0 || errno == EINVAL, "flush the folder of", target_.native());
}

}  // namespace weft::detail
