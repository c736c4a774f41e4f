"""Times cells that are written with `scan`: small ones beside nn::LSTM, and large ones beside PyTorch."""

import argparse
import subprocess
from pathlib import Path

import chunked_cells
import programs
import torch


def time_large_cell(build: Path, name: str, threads: int) -> tuple[float, float, float]:
    """Weft's seconds and peak megabytes, and PyTorch's seconds."""
    program = programs.program(build, "large_cells")
    ours, peak = map(float, subprocess.check_output([program, name, str(threads)]).split())
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    return ours, peak, chunked_cells.best_seconds(name)


def compare_large_cells(build: Path) -> None:
    print(f"\n{'cell':<10}{'threads':>8}{'ms':>9}{'peak MB':>9}{'PyTorch ms':>12}")
    for threads in (1, 2):
        for name in ("delta", "gla", "mamba"):
            ours, peak, theirs = time_large_cell(build, name, threads)
            print(f"{name:<10}{threads:>8}{ours * 1e3:>9.1f}{peak:>9.0f}{theirs * 1e3:>12.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench cells", description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--seconds", default="2", help="for each width")
    parser.add_argument("widths", nargs="*", default=["32", "75", "128", "201", "256"])
    options = parser.parse_args()

    program = programs.program(options.build, "cells")
    command = [program, programs.HERE / "sentence_lengths.txt", options.seconds, *options.widths]
    rows = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
    fused = {width: float(seconds) for name, width, seconds in rows if name == "nn::LSTM"}
    print(f"{'cell':<18}{'width':>6}{'ms':>9}{'ratio':>8}")
    for name, width, seconds in rows:
        ratio = float(seconds) / fused[width]
        print(f"{name:<18}{width:>6}{float(seconds) * 1e3:>9.3f}{ratio:>8.2f}")
    compare_large_cells(options.build)


if __name__ == "__main__":
    main()
