// The steps of a durable save that the standard library lacks, once for POSIX and once for Windows.
#pragma once

#include <filesystem>
#include <system_error>

namespace weft::detail::file_calls {

// Where a path leads, so that a save goes through a symbolic link.
std::filesystem::path final_target(const std::filesystem::path& path, std::error_code& error);

bool may_write(const std::filesystem::path& path);

// Gives the descriptor of a file that did not exist before, or -1 and sets `errno`.
int create(const std::filesystem::path& path);

// Waits until the file's contents are on the disk.
std::error_code flush(int descriptor);

// Puts a closed file in the place of another in its folder, in one step, and waits until that is on the disk.
std::error_code replace(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace weft::detail::file_calls
