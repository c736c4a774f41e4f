#pragma once

#include <optional>
#include <string>

namespace weft::detail {

// How many whole CPUs this process's control groups allow it, at least 1; none where they set no quota.
// `root` is the folder that holds proc/ and sys/.
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace weft::detail
