"""Times blocks of audio on one thread, without gradients and with the state carried, beside the release."""

import argparse
from functools import partial
from pathlib import Path

import programs
from release import NOISE
from workers import Worker, medians

WIDTHS = {
    "audio_lstm": [8, 20, 32, 33, 64, 96],
    "audio_gru": [8, 13, 16, 24, 37, 64],
    "audio_conv": [4, 11, 16, 23, 32],
}
SAMPLES = 8192


def seconds(worker: Worker, request: str) -> float:
    return float(worker.ask(request))


def compare(workers: list[Worker], block: int, rounds: int) -> None:
    print(f"{'ns a sample':12}{'width':>6}{'today':>8}{'release':>9}{'speed':>8}")
    for name, widths in WIDTHS.items():
        for width in widths:
            request = f"{name} {width} {block} {max(SAMPLES, block)}"
            today, release = medians([partial(seconds, worker, request) for worker in workers], rounds)
            speed = release / today
            verdict = "  SLOWER" if speed < 1 - NOISE else ""
            print(
                f"{name:12}{width:6}{today * 1e9:8.0f}{release * 1e9:9.0f}{speed:7.2f}x{verdict}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench audio", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--block", type=int, default=64, help="samples in a block")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with (
        Worker([programs.program(options.build, "audio")]) as today,
        Worker([programs.release_program(options.build, "audio.cpp")]) as release,
    ):
        compare([today, release], options.block, options.rounds)


if __name__ == "__main__":
    main()
