"""Times CTC against PyTorch's, what a CRF adds to tagger_lstm, and pooling packed against dense."""

import argparse
import statistics
import subprocess
import timeit
from pathlib import Path

import programs
import torch


def torch_ctc(target_length: int) -> float:
    log_probs = torch.randn(400, 16, 32).log_softmax(2).requires_grad_()
    targets = torch.randint(1, 32, (16, target_length))

    def step() -> None:
        loss = torch.nn.functional.ctc_loss(log_probs, targets, [400] * 16, [target_length] * 16)
        torch.autograd.grad(loss, log_probs)

    return statistics.median(timeit.repeat(step, number=1, repeat=7))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench sequences", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    program = programs.program(options.build, "sequences")
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)

    def weft(part: str) -> dict[str, float]:
        command = [str(program), str(options.threads), part, str(programs.HERE / "sentence_lengths.txt")]
        lines = subprocess.check_output(command, text=True).splitlines()
        return {name: float(seconds) for name, seconds in map(str.split, lines)}

    print("CTC, forward and backward: 400 frames, 16 sequences, 32 classes.")
    for length, ours in weft("ctc").items():
        theirs = torch_ctc(int(length))
        print(
            f"{length:>5} labels: {ours * 1e3:6.2f} ms, PyTorch {theirs * 1e3:6.2f} ms, {theirs / ours:4.1f}x"
        )

    steps = weft("crf")
    print(f"\ntagger_lstm with a CRF of 72 tags: {steps['crf'] * 1e3:.2f} ms.")
    for tags in ("72", "17"):
        added = 100 * (steps["crf"] / steps[tags] - 1)
        print(f"{tags:>5} tags without it: {steps[tags] * 1e3:6.2f} ms, so it adds {added:.1f} %")

    print(f"\n{'Pooling':28}{'packed us':>10}{'dense us':>10}{'speed':>8}")
    times = weft("pooling")
    for name in (name.removesuffix("/packed") for name in times if name.endswith("/packed")):
        packed, dense = times[f"{name}/packed"], times[f"{name}/dense"]
        print(f"{name.replace('/', ' '):28}{packed * 1e6:10.1f}{dense * 1e6:10.1f}{dense / packed:7.2f}x")


if __name__ == "__main__":
    main()
