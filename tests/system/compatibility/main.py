"""Checks that the programs and files of every release in releases.toml still work."""

import argparse
import os
import sys
from pathlib import Path

import interface
import released_programs
import stored_files
from releases import HERE, releases

CHECKS = {
    "interface": interface.faults,
    "files": stored_files.faults,
    "flags": stored_files.refused_flags,
    "programs": released_programs.faults,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run compatibility", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--record", metavar="VERSION", help="write the files of a new release instead")
    options = parser.parse_args()
    build = options.build.resolve()
    os.environ["OMP_WAIT_POLICY"] = "passive"  # programs run side by side
    if options.record:
        return stored_files.record(build, HERE / options.record)

    is_broken = False
    for release in releases():
        for name in options.only:
            faults = list(CHECKS[name](release, build))
            print(
                *faults, f"{release.version}, {name}: {'BROKEN' if faults else 'kept'}", sep="\n", flush=True
            )
            is_broken |= bool(faults)
    sys.exit(is_broken)


if __name__ == "__main__":
    main()
