"""How the training workloads gain from threads, up to the cores of this machine."""

import argparse
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import programs
from bench import SPECS, TRAINING
from workers import Setup, Spec, medians

STEPS = 4


def speed(build: Path, spec: Spec, threads: int, rounds: int) -> float:
    """As times that of one thread."""
    with Setup(build, 1).weft() as one, Setup(build, threads).weft() as many:
        timers = [partial(one.time, spec, STEPS), partial(many.time, spec, STEPS)]
        alone, together = medians(timers, rounds)
    return alone / together


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench scaling", description=__doc__)
    names = [spec.name for spec in TRAINING]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--batch-scale", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    programs.program(options.build, "workloads")

    cores = len(os.sched_getaffinity(0))
    print(f"{'':12}{'threads':>8}{'speed':>8}")
    for name in options.only:
        spec = replace(SPECS[name], batch=SPECS[name].batch * options.batch_scale)
        for threads in range(2, cores + 1):
            gain = speed(options.build.resolve(), spec, threads, options.rounds)
            print(f"{name:12}{threads:8}{gain:7.2f}x", flush=True)


if __name__ == "__main__":
    main()
