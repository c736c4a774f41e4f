#ifdef _WIN32

#include "engine/src/system/file_calls.hpp"

#define WIN32_LEAN_AND_MEAN
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#include <windows.h>

#include <cerrno>
#include <string>

namespace weft::detail::file_calls {

namespace fs = std::filesystem;

namespace {

std::error_code last_error() { return {static_cast<int>(GetLastError()), std::system_category()}; }

// MinGW's <filesystem> knows neither links nor the prefixes with which Windows gives their targets.
fs::path target_of_link(const fs::path& link, std::error_code& error) {
  const HANDLE file = CreateFileW(link.c_str(), 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                                  nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    error = last_error();
    return {};
  }
  constexpr DWORD longest_path = 32'768;
  std::wstring name(longest_path, L'\0');
  name.resize(GetFinalPathNameByHandleW(file, name.data(), longest_path, FILE_NAME_NORMALIZED));
  if (name.empty()) error = last_error();
  CloseHandle(file);
  if (name.starts_with(LR"(\\?\UNC\)")) return LR"(\\)" + name.substr(8);
  return name.starts_with(LR"(\\?\)") ? name.substr(4) : name;
}

}  // namespace

fs::path final_target(const fs::path& path, std::error_code& error) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  const bool is_link =
      attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0;
  return is_link ? target_of_link(path, error) : fs::absolute(path, error);
}

bool may_write(const fs::path& path) { return _waccess(path.c_str(), W_OK) == 0; }

int create(const fs::path& path) {
  return _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT,
                _S_IREAD | _S_IWRITE);
}

std::error_code flush(int descriptor) {
  return _commit(descriptor) == 0 ? std::error_code() : std::error_code(errno, std::generic_category());
}

// A file that is open cannot be replaced, and virus scanners open each new one for a moment.
std::error_code replace(const fs::path& from, const fs::path& to) {
  constexpr int most_tries = 20;
  constexpr DWORD pause_milliseconds = 50;
  for (int tries = 1;; ++tries) {
    if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH)) return {};
    const std::error_code error = last_error();
    const bool is_in_use = error.value() == ERROR_ACCESS_DENIED || error.value() == ERROR_SHARING_VIOLATION;
    if (!is_in_use || tries == most_tries) return error;
    Sleep(pause_milliseconds);
  }
}

}  // namespace weft::detail::file_calls

#endif
