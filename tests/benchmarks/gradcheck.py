"""Times the gradient check of a tagger of 300,000 parameters, beside PyTorch's two modes."""

import argparse
import re
import subprocess
import time
from functools import partial
from pathlib import Path

import programs
import torch
from torch import nn


class Tagger(nn.Module):
    """The model of gradcheck.cpp."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(1520, 64)
        self.rnn = nn.LSTM(64, 128, bidirectional=True)
        self.head = nn.Linear(256, 17)

    def forward(self, words: nn.utils.rnn.PackedSequence) -> torch.Tensor:
        features, _ = self.rnn(words._replace(data=self.embed(words.data)))
        scores: torch.Tensor = self.head(features.data)
        return scores


def with_one_element_off(gradient: torch.Tensor | None) -> torch.Tensor | None:
    if gradient is None:
        return None
    spoiled = gradient.clone()
    spoiled[300, 77] *= 1.01
    return spoiled


def peak_megabytes() -> float:
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(peak) * 1024 / 1e6


def show(title: str, seconds: float, megabytes: float, remark: str) -> None:
    print(f"{title:40}{seconds:9.2f}{megabytes:8.0f}  {remark}", flush=True)


def time_weft(program: Path) -> None:
    titles = {"right": "Weft", "planted": "Weft, one element 1 % off", "second": "Weft, gradgradcheck"}
    for mode, title in titles.items():
        seconds, megabytes, outcome = subprocess.check_output([program, mode], text=True).split(maxsplit=2)
        outcome = outcome.split(":")[0].strip()
        show(title, float(seconds), float(megabytes), outcome)


def time_pytorch() -> None:
    torch.manual_seed(0)
    model = Tagger().double()
    words = nn.utils.rnn.pack_sequence([torch.randint(1520, (length,)) for length in (7, 5)])

    def timed_check(parameters: list[nn.Parameter], fast: bool) -> tuple[float, str]:
        check = partial(torch.autograd.gradcheck, fast_mode=fast, raise_exception=False)
        start = time.perf_counter()
        passed = check(lambda *_: model(words), parameters)
        return time.perf_counter() - start, "passed" if passed else "failed"

    parameters = list(model.parameters())
    timed_check(parameters, fast=True)  # the first check imports modules
    seconds, outcome = timed_check(parameters, fast=True)
    show("PyTorch, fast mode", seconds, peak_megabytes(), outcome)
    hook = model.rnn.weight_hh_l0.register_hook(with_one_element_off)  # type: ignore[operator]
    seconds, outcome = timed_check(parameters, fast=True)
    show("PyTorch, fast mode, one element 1 % off", seconds, peak_megabytes(), outcome)
    hook.remove()

    # The difference of two sizes leaves out the backward passes, whose number depends on the output alone.
    biases = [parameter for name, parameter in model.named_parameters() if name.startswith("rnn.bias")]
    more = sum(bias.numel() for bias in biases[1:3])
    seconds = timed_check(biases[:3], fast=False)[0] - timed_check(biases[:1], fast=False)[0]
    count = sum(parameter.numel() for parameter in parameters)
    jacobians = 2 * count * model(words).numel() * 8 / 1e6
    show(
        "PyTorch, slow mode",
        seconds * count / more,
        jacobians,
        f"scaled up from {more} elements; its two Jacobians",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench gradcheck", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    program = programs.program(parser.parse_args().build, "gradcheck")
    print(f"{'':40}{'seconds':>9}{'MB':>8}")
    time_weft(program)
    time_pytorch()


if __name__ == "__main__":
    main()
