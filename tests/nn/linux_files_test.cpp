// Weight files among pipes, modes, descriptors and signals.
#include <weft/creation.hpp>
#include <weft/safetensors.hpp>

#include "tests/nn/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

using namespace weft;
using namespace weft::test;

namespace {

// Saves 400 kB where the system allows a file only 100 kB.
void save_past_limit(void (*on_limit)(int)) {
  const Tensor large = zeros({100'000});
  const rlimit limit{100'000, 100'000};
  REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  REQUIRE(std::signal(SIGXFSZ, on_limit) != SIG_ERR);
  CHECK_THROWS_WITH(save_tensors(path_from_parent(), {{"x", large}}), mentions("cannot write"));
}

}  // namespace

TEST_CASE("a pipe is refused, without a wait for its other end") {
  const Folder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(load_tensors(folder / "pipe"), mentions("regular file"));
  CHECK_THROWS_WITH(save_tensors(folder / "pipe", {}), mentions("regular file"));
}

TEST_CASE("a save keeps the file's permissions, and goes through a link") {
  const Folder folder;
  save_tensors(folder / "file", {});
  fs::permissions(folder / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  save_tensors(folder / "link", {{"x", ones({1})}});
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(load_tensors(folder / "file").contains("x"));
  CHECK(fs::status(folder / "file").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("a save is refused through a link that leads to no ordinary file") {
  const Folder folder;
  std::array<int, 2> pipe_ends{};
  REQUIRE(pipe(pipe_ends.data()) == 0);
  const int deleted = creat((folder / "deleted").c_str(), 0600);
  fs::remove(folder / "deleted");
  for (const int descriptor : {pipe_ends[0], pipe_ends[1], deleted, memfd_create("weights", 0)}) {
    fs::create_symlink("/dev/fd/" + std::to_string(descriptor), folder / "link");
    CHECK_THROWS_WITH(save_tensors(folder / "link", {}), mentions("expected a regular file in a folder"));
    fs::remove(folder / "link");
    CHECK(folder.file_count() == 0);
    close(descriptor);
  }
}

TEST_CASE("child: the disk fills", "[.]") { save_past_limit(SIG_IGN); }

TEST_CASE("child: killed midway", "[.]") {
  save_past_limit([](int) { kill(getpid(), SIGKILL); });
}

TEST_CASE("the previous file is whole after a full disk or a killed save") {
  const Folder folder;
  save_tensors(folder / "file", {{"x", ones({3})}});
  const std::string before = bytes_of(folder / "file");

  CHECK(run_child("child: the disk fills", folder / "file") == 0);
  CHECK(bytes_of(folder / "file") == before);
  CHECK(folder.file_count() == 1);

  const int status = run_child("child: killed midway", folder / "file");
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  CHECK(bytes_of(folder / "file") == before);
  save_tensors(folder / "file", {{"y", ones({3})}});
  CHECK(load_tensors(folder / "file").contains("y"));
}
