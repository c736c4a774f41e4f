"""Builds the programs that the benchmarks time, for today's library or for the last release."""

import fcntl
import os
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RELEASES = tomllib.loads((ROOT / "tests/system/compatibility/releases.toml").read_text())["release"]
LAST_RELEASE: str = RELEASES[-1]["commit"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft"


def run(*command: object) -> None:
    if subprocess.run([str(word) for word in command], stdout=sys.stderr).returncode != 0:
        sys.exit(f"bench: {command[0]} failed")


def ninja(build: Path, target: str) -> None:
    run("ninja", "--quiet", "-C", build, "-j", len(os.sched_getaffinity(0)), target)


def program(build: Path, name: str) -> Path:
    """Builds the executable of that name in this folder's meson.build."""
    ninja(build, f"tests/benchmarks/{name}")
    return build.resolve() / "tests/benchmarks" / name


def release_build(commit: str = LAST_RELEASE) -> Path:
    """The build folder of a release, with its library and workloads. The first call takes minutes."""
    source = CACHE / "releases" / commit
    build = source / "build"
    source.mkdir(parents=True, exist_ok=True)
    with (source / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (build / "build.ninja").exists():
            run("git", "-C", ROOT, "archive", "--output", source / "source.tar", commit)
            run("tar", "-xf", source / "source.tar", "-C", source)
            run("meson", "setup", build, source)
        program(build, "workloads")
    return build


def release_program(build: Path, source_name: str) -> Path:
    """Compiles one source of this folder against the last release, with WEFT_RELEASE defined."""
    library = release_build()
    output = build.resolve() / "tests/benchmarks" / f"{Path(source_name).stem}-{LAST_RELEASE}"
    source = HERE / source_name
    if not output.exists() or output.stat().st_mtime < source.stat().st_mtime:
        headers = [f"-I{folder}" for folder in [*library.parent.glob("*/include"), ROOT, build]]
        libraries = [f"-L{library}", f"-Wl,-rpath,{library}", "-lweft", "-lfmt"]
        run("g++", "-std=c++20", "-O2", "-DWEFT_RELEASE", source, *headers, *libraries, "-o", output)
    return output
