"""Times Conv1d beside PyTorch's: forward alone, and forward with all three gradients."""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import programs
from workers import Worker, medians

# Batch, in and out channels, length, taps, stride, padding, dilation and groups.
CASES = {
    "dense": "16 128 128 256 3 1 1 1 1",
    "dense, wide": "4 512 512 100 5 1 2 1 1",
    "dense, short": "200 256 256 8 5 1 2 1 1",
    "dense, narrow": "4 16 16 8000 3 1 0 64 1",
    "dense, odd": "7 45 77 333 7 1 3 1 1",
    "grouped": "4 256 256 200 31 1 15 1 16",
    "depthwise": "8 256 256 500 31 1 15 1 256",
    "depthwise, 4 taps": "8 256 256 500 4 1 3 1 256",
    "depthwise, short": "64 256 256 32 7 1 3 1 256",
    "depthwise, strided": "8 256 256 500 9 2 4 1 256",
    "strided": "8 128 256 500 3 2 1 1 1",
    "strided, 10 taps": "4 1 256 16000 10 5 0 1 1",
    "strided, 400 taps": "8 1 80 160000 400 160 0 1 1",
}


def pytorch_seconds(request: str) -> float:
    import torch

    batch, inputs, outputs, length, taps, stride, padding, dilation, groups, backward = map(
        int, request.split()
    )
    conv = torch.nn.Conv1d(inputs, outputs, taps, stride, padding, dilation, groups)
    x = torch.full((batch, inputs, length), 0.5, requires_grad=True)
    torch.set_grad_enabled(bool(backward))
    gradient = torch.ones_like(conv(x))

    def run() -> None:
        y = conv(x)
        if backward:
            torch.autograd.grad(y, [x, *conv.parameters()], gradient)

    run()
    start = time.perf_counter()
    run()
    run()
    return (time.perf_counter() - start) / 2


def seconds(worker: Worker, request: str) -> float:
    return float(worker.ask(request))


def compare(workers: list[Worker], rounds: int) -> None:
    print(
        f"{'':20}{'forward':>26}{'and backward':>26}\n{'ms':20}"
        + f"{'Weft':>9}{'PyTorch':>9}{'speed':>8}" * 2
    )
    for name, sizes in CASES.items():
        line = f"{name:20}"
        for backward in (0, 1):
            ours, theirs = medians(
                [partial(seconds, worker, f"{sizes} {backward}") for worker in workers], rounds
            )
            line += f"{ours * 1e3:9.2f}{theirs * 1e3:9.2f}{theirs / ours:7.2f}x"
        print(line, flush=True)


def main() -> None:
    if sys.argv[1:] == ["--worker"]:
        for request in sys.stdin:
            print(pytorch_seconds(request), flush=True)
        return
    parser = argparse.ArgumentParser(prog="./run bench convolution", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with (
        Worker([programs.program(options.build, "convolution")], OMP_NUM_THREADS=options.threads) as weft,
        Worker([sys.executable, __file__, "--worker"], OMP_NUM_THREADS=options.threads) as pytorch,
    ):
        compare([weft, pytorch], options.rounds)


if __name__ == "__main__":
    main()
