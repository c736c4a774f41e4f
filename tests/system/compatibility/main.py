"""Checks that the last release's manual still holds, and that the files of every release still open."""

import argparse
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

import released_manual
import stored_files

HERE = Path(__file__).resolve().parent


def report(title: str, check: Iterator[str]) -> bool:
    faults = list(check)
    print(*faults, f"{title}: {'BROKEN' if faults else 'kept'}", sep="\n", flush=True)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run compatibility", description=__doc__)
    parser.add_argument("--only", choices=("files", "manual"))
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--record", action="store_true", help="write this commit's files, for a new release")
    options = parser.parse_args()
    build = options.build.resolve()
    os.environ["OMP_WAIT_POLICY"] = "passive"  # programs run side by side
    if options.record:
        commit = subprocess.check_output(["git", "-C", HERE, "rev-parse", "--short", "HEAD"], text=True)
        return stored_files.record(build, HERE / commit.strip())

    releases = tomllib.loads((HERE / "releases.toml").read_text())["release"]
    checks = {}
    if options.only != "manual":
        for commit in (release["commit"] for release in releases):
            checks[f"files of {commit}"] = stored_files.faults(build, HERE / commit)
    if options.only != "files":
        last = releases[-1]
        checks[f"manual of {last['commit']}"] = released_manual.faults(
            build, last["commit"], last.get("broken", {})
        )
    verdicts = [report(title, check) for title, check in checks.items()]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
