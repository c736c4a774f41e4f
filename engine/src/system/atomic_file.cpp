#include "engine/src/system/atomic_file.hpp"

#include "engine/src/system/file_calls.hpp"
#include "engine/src/tensor/op.hpp"

#include <unistd.h>

#include <cerrno>
#include <random>
#include <utility>

namespace weft::detail {
namespace {

namespace fs = std::filesystem;

void check_call(std::error_code error, const char* action, const fs::path& path) {
  if (error) refuse("cannot {} '{}': {}", action, utf8_of(path), error.message());
}

void check_written(bool succeeded, const fs::path& path) {
  if (!succeeded) check_call({errno, std::generic_category()}, "write", path);
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path) {
  check(path.has_filename(), "expected the name of a file, but got '{}'", utf8_of(path));
  std::error_code error;
  target_ = file_calls::final_target(path, error);
  check_call(error, "write", path);
  // A link in /dev/fd may lead to a pipe, or to a file that is in no folder. Its text is then no path.
  const fs::file_status previous = fs::status(path, error);
  check(!fs::exists(previous) || (fs::is_regular_file(previous) && fs::equivalent(path, target_, error)),
        "expected a regular file in a folder, or a new name, but '{}' is neither", utf8_of(path));
  // Renaming over a file asks nothing of the file itself. Its mode counts for the superuser too.
  constexpr fs::perms write_bits = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  check(!fs::exists(previous) ||
            ((previous.permissions() & write_bits) != fs::perms::none && file_calls::may_write(target_)),
        "cannot write '{}': it is read-only", utf8_of(path));

  std::random_device entropy;
  temporary_ =
      fs::path(target_).replace_filename(fmt::format(".weft-{:08x}{:08x}.tmp", entropy(), entropy()));
  descriptor_ = file_calls::create(temporary_);
  check_written(descriptor_ >= 0, target_);
  // A private file stays private. A file system without modes refuses, which does no harm.
  if (fs::exists(previous)) fs::permissions(temporary_, previous.permissions(), error);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void AtomicFile::write(const void* source, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const auto count = ::write(descriptor_, static_cast<const char*>(source) + done, bytes - done);
    if (count < 0 && errno == EINTR) continue;
    check_written(count > 0, target_);
    done += count;
  }
}

void AtomicFile::commit() {
  check_call(file_calls::flush(descriptor_), "write", target_);
  ::close(std::exchange(descriptor_, -1));
  check_call(file_calls::replace(temporary_, target_), "replace", target_);
  temporary_.clear();
}

}  // namespace weft::detail
