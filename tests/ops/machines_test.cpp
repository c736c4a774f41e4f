// Machines unlike the one at hand: a CPU quota, memory that ends at a page.
#include <weft/cpu.hpp>
#include <weft/creation.hpp>
#include <weft/elementwise.hpp>
#include <weft/matmul.hpp>
#include <weft/normalization.hpp>
#include <weft/reductions.hpp>
#include <weft/views.hpp>

#include "engine/src/system/quota.hpp"
#include "tests/nn/files.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_target.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>

using namespace weft;

namespace {

// The quota on a machine with these files.
std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const test::Folder root;
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root / name.c_str();
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  return detail::cpu_quota(root / "");
}

}  // namespace

TEST_CASE("a thread limit holds in its scope, on its thread") {
  set_num_threads(4);
  {
    const ThreadLimit outer(2);
    CHECK(num_threads() == 2);
    CHECK(std::async(std::launch::async, num_threads).get() == 4);
    {
      const ThreadLimit higher(3);
      CHECK(num_threads() == 2);
    }
    CHECK_THROWS_WITH(ThreadLimit(0), mentions("at least 1"));
    CHECK(num_threads() == 2);
  }
  CHECK(num_threads() == 4);
}

TEST_CASE("the CPU quota is the least of a control group and its ancestors") {
  const std::string groups = "proc/self/cgroup";
  CHECK_FALSE(quota_with({}));
  CHECK_FALSE(quota_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}));
  CHECK(quota_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "250000 100000"}}) == 2);
  CHECK(quota_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "10000 100000"}}) == 1);
  CHECK(quota_with({{groups, "0::/pod/app"},
                    {"sys/fs/cgroup/pod/cpu.max", "300000 100000"},
                    {"sys/fs/cgroup/pod/app/cpu.max", "800000 100000"}}) == 3);

  const auto in_version_1 = [&](const std::string& quota) {
    return quota_with({{groups, "3:cpuset:/\n2:cpu,cpuacct:/docker/1f"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000"}});
  };
  CHECK(in_version_1("200000") == 4);
  CHECK_FALSE(in_version_1("-1"));
}

// AMD's manual allows a masked load to fault on the lanes that it leaves out.
TEST_CASE("kernels read nothing past a tensor that ends at a protected page") {
  test::require_cpu_target();
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* pages = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  float* const end = reinterpret_cast<float*>(static_cast<char*>(pages) + page);
  REQUIRE(mprotect(end, page, PROT_NONE) == 0);
  std::fill(static_cast<float*>(pages), end, 2.0F);

  for (std::int64_t width = 1; width <= 19; ++width) {
    const Tensor x = borrow(end - 7 * width, {7, width});
    const auto count = static_cast<double>(x.numel());
    CHECK(sum(x).item<double>() == 2 * count);
    CHECK(sum(x * x).item<double>() == 4 * count);
    CHECK(sum(sum(x, 0)).item<double>() == 2 * count);
    CHECK(sum(matmul(x, transpose(x, 0, 1))).item<double>() == 28 * count);
    CHECK(sum(matmul(ones({20, 7}), x)).item<double>() == 40 * count);
    CHECK(std::abs(sum(softmax(x, -1)).item<double>() - 7) < 1e-5);
  }
  munmap(pages, 2 * page);
}
