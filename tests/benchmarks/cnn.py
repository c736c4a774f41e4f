"""Time and memory beside PyTorch's: a training step of the MNIST network, and layers with their gradients."""

import argparse
import ctypes
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import programs
from workers import Worker, medians

# The layer, batch, in and out channels, side or length, taps, stride, padding and groups.
CASES = {
    "MNIST step": "mnist",
    "conv, padded": "conv 16 64 64 32 3 1 1 1",
    "conv, strided": "conv 16 64 128 32 3 2 1 1",
    "conv, 7 x 7 on colour": "conv 4 3 64 224 7 2 3 1",
    "conv, 1 x 1": "conv 16 256 64 14 1 1 0 1",
    "conv, few channels": "conv 64 8 8 14 3 1 1 1",
    "conv, small images": "conv 16 256 256 7 3 1 1 1",
    "conv, tiny images": "conv 32 512 512 2 3 1 1 1",
    "depthwise": "conv 8 96 96 56 3 1 1 96",
    "depthwise, strided": "conv 8 96 96 56 3 2 1 96",
    "depthwise, small images": "conv 16 512 512 7 3 1 1 512",
    "transposed": "transposed 4 128 64 1000 16 8 4 1",
    "max pool": "max 32 64 64 32 2 2 0 1",
    "max pool, overlapping": "max 4 64 64 112 3 2 1 1",
    "average pool": "avg 32 64 64 32 2 2 0 1",
    "average pool, overlapping": "avg 32 64 64 32 3 1 1 1",
    "average pool, wide": "avg 32 64 64 32 8 8 0 1",
    "average pool, global": "avg 32 512 512 7 7 7 0 1",
    "batch norm": "batch 32 64 64 32 0 0 0 1",
    "6 x conv, batch norm, relu": "blocks 16 16 16 64 3 1 1 1",
    "group norm": "group 32 64 64 32 0 0 0 8",
}


def mnist_step() -> Callable[[], object]:
    import torch
    from torch import nn

    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Dropout(0.25), nn.Linear(9216, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)]
    model = nn.Sequential(*features, nn.Flatten(), *head)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images, labels = torch.randn(64, 1, 28, 28), torch.randint(10, (64,))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def layer_step(kind: str, *numbers: str) -> Callable[[], object]:
    import torch
    from torch import nn

    batch, inputs, outputs, side, taps, stride, padding, groups = map(int, numbers)
    conv = partial(nn.Conv2d, inputs, outputs, taps, stride, padding, 1, groups)
    builders: dict[str, Callable[[], nn.Module]] = {
        "conv": conv,
        "blocks": lambda: nn.Sequential(
            *(nn.Sequential(conv(), nn.BatchNorm2d(inputs), nn.ReLU()) for _ in range(6))
        ),
        "transposed": lambda: nn.ConvTranspose1d(inputs, outputs, taps, stride, padding, 0, groups),
        "max": lambda: nn.MaxPool2d(taps, stride, padding),
        "avg": lambda: nn.AvgPool2d(taps, stride, padding),
        "batch": lambda: nn.BatchNorm2d(inputs),
        "group": lambda: nn.GroupNorm(groups, inputs),
    }
    layer = builders[kind]()
    x = torch.randn(batch, inputs, *[side] * (1 if kind == "transposed" else 2), requires_grad=True)
    gradient = torch.ones_like(layer(x))
    return lambda: torch.autograd.grad(layer(x), [*layer.parameters(), x], gradient)


def peak_growth(step: Callable[[], object]) -> float:
    def peak_megabytes() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = peak_megabytes()
    for _ in range(3):
        step()
    return peak_megabytes() - start


def serve() -> None:
    mnist_step()()  # so that the code which PyTorch loads on first use does not count as growth
    for request in map(str.split, sys.stdin):
        if request != ["time"]:
            step = mnist_step() if request == ["mnist"] else layer_step(*request)
            print(peak_growth(step), flush=True)
            continue
        start = time.perf_counter()
        step()
        step()
        print((time.perf_counter() - start) / 2, flush=True)


def ask(worker: Worker, request: str) -> float:
    return float(worker.ask(request))


def main() -> None:
    if sys.argv[1:] == ["--worker"]:
        return serve()
    parser = argparse.ArgumentParser(prog="./run bench cnn", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="a part of the names to run")
    options = parser.parse_args()
    print(f"{'':26}{'ms':>26}{'peak growth, MB':>18}")
    print(f"{'':26}{'Weft':>9}{'PyTorch':>9}{'speed':>8}{'Weft':>9}{'PyTorch':>9}")
    with (
        Worker([programs.program(options.build, "cnn")], OMP_NUM_THREADS=options.threads) as weft,
        Worker([sys.executable, __file__, "--worker"], OMP_NUM_THREADS=options.threads) as pytorch,
    ):
        for name, request in CASES.items():
            if options.only not in name:
                continue
            memory = "".join(f"{ask(worker, request):9.0f}" for worker in (weft, pytorch))
            ours, theirs = medians(
                [partial(ask, worker, "time") for worker in (weft, pytorch)], options.rounds
            )
            print(f"{name:26}{ours * 1e3:9.2f}{theirs * 1e3:9.2f}{theirs / ours:7.2f}x{memory}", flush=True)


if __name__ == "__main__":
    main()
