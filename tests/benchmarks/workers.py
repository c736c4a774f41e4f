"""Workloads, and the processes that time them."""

import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

HERE = Path(__file__).resolve().parent
SENTENCE_LENGTHS = [int(word) for word in (HERE / "sentence_lengths.txt").read_text().split()]
WORDS, TAGS, LETTERS, BATCH_COUNT = 5000, 17, 65, 16


@dataclass(frozen=True)
class Spec:
    name: str
    width: int
    layers: int = 1
    batch: int = 1
    length: int = 0  # 0 for real sentence lengths
    train: bool = True

    def lengths(self, index: int) -> list[int]:
        rows = range(index * self.batch, (index + 1) * self.batch)
        return [self.length or SENTENCE_LENGTHS[row % len(SENTENCE_LENGTHS)] for row in rows]

    def flops(self) -> float:
        """The matrix arithmetic of a mean training step, on real tokens."""
        lengths = [length for index in range(BATCH_COUNT) for length in self.lengths(index)]
        square, pairs = self.width**2, 0.0
        if self.name == "char_lstm":
            weights = 4 * square * (2 * self.layers - 0.5) + self.width * LETTERS
        elif self.name.startswith("tagger"):
            gates = 4 if self.name == "tagger_lstm" else 3
            weights = 2 * gates * square * (3 * self.layers - 1) + 2 * self.width * TAGS
        else:
            causal = self.name == "gpt"
            weights = 12 * square * self.layers + self.width * (LETTERS if causal else TAGS)
            pairs = sum(length * (length + 1) / 2 if causal else length**2 for length in lengths)
        return 6 * (weights * sum(lengths) + 2 * self.width * self.layers * pairs) / BATCH_COUNT


class Worker:
    """A process that is stopped between requests, so that its idle threads take nothing from its rival."""

    def __init__(self, command: list[object], **environment: object) -> None:
        self.command = [str(word) for word in command]
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {name: str(value) for name, value in environment.items()},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def ask(self, request: str) -> str:
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # one that has ended is reported below
            print(request, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline() if self.process.stdout else ""
        if not answer:
            sys.exit(f"bench: {self.command[0]} ended with status {self.process.wait()} on '{request}'")
        self.process.send_signal(signal.SIGSTOP)
        return answer.strip()

    def time(self, spec: Spec, steps: int, request: str = "time") -> float:
        """Seconds a step."""
        sizes = f"{spec.width} {spec.layers} {spec.batch} {spec.length}"
        return float(self.ask(f"{request} {spec.name} {sizes} {spec.train:d} {steps}"))

    def fma_peak(self) -> float:
        """FLOP/s, after a first try that wakes the threads."""
        return max(float(self.ask("peak")) for _ in range(2))

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@dataclass(frozen=True)
class Setup:
    build: Path
    threads: int
    device: str = "cpu"
    avx2: bool = False  # holds both sides to it

    def weft(self) -> Worker:
        program = "workloads" if self.device == "cpu" else "workloads-cuda"
        command = [self.build / "tests/benchmarks" / program, HERE / "sentence_lengths.txt", self.device]
        return Worker(
            command, OMP_NUM_THREADS=self.threads, **({"WEFT_CPU_TARGET": "avx2"} if self.avx2 else {})
        )

    def pytorch(self) -> Worker:
        limits = {
            "ATEN_CPU_CAPABILITY": "avx2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
            "ONEDNN_MAX_CPU_ISA": "AVX2",
        }
        command = [sys.executable, HERE / "torch_worker.py", self.device]
        return Worker(command, OMP_NUM_THREADS=self.threads, **(limits if self.avx2 else {}))


def medians(measurements: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """They take turns, after a round to warm up, so that a busy machine slows them all alike."""
    results = [[measure() for measure in measurements] for _ in range(rounds + 1)]
    return [statistics.median(own) for own in zip(*results[1:], strict=True)]


def race(runs: list[tuple[Worker, Spec]], steps: int, rounds: int) -> list[float]:
    """Each one's median seconds a step."""
    return medians([partial(worker.time, spec, steps) for worker, spec in runs], rounds)
