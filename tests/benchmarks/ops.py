"""Times every op of the op table beside PyTorch's, forward and backward, in several sizes and layouts.

The cases are in op_cases.cpp. PyTorch is called from Python, which adds about a microsecond to its times.
"""

import argparse
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import programs
from workers import Worker

# PyTorch's threads would spin for 200 ms after each turn, on the cores that Weft is about to be timed on.
SPIN_MILLISECONDS = 1
os.environ["KMP_BLOCKTIME"] = str(SPIN_MILLISECONDS)

import torch  # noqa: E402

LIMIT = 1.5
DTYPES = {"f": "float32", "d": "float64", "i": "int64", "b": "bool"}


@dataclass(frozen=True)
class Setting:
    name: str
    rows: int
    columns: int
    layout: str = "contiguous"
    letters: str = ""  # the inputs that this layout changes; a case needs one of them

    @property
    def is_large(self) -> bool:
        return self.rows * self.columns >= 1_000_000


SETTINGS = [
    Setting("tiny", 4, 8),
    Setting("cached", 128, 128),
    Setting("large", 1000, 1024),
    Setting("transposed", 1000, 1024, "transposed", "ap"),
    Setting("broadcast", 1000, 1024, "broadcast", "bm"),
    Setting("narrow", 500_000, 2),
]


@dataclass(frozen=True)
class Case:
    number: int
    op: str
    dtypes: str
    expression: str

    def uses(self, letters: str) -> str:
        return "".join(letter for letter in letters if re.search(rf"\b{letter}\b", self.expression))

    def runs_in(self, setting: Setting, dtype: str) -> bool:
        """Its first dtype runs in every setting, and the others in the large one."""
        if dtype not in (self.dtypes if setting.name == "large" else self.dtypes[0]):
            return False
        return not setting.letters or bool(self.uses(setting.letters))


@dataclass(frozen=True)
class Result:
    label: str
    setting: Setting
    threads: int
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def __str__(self) -> str:
        return f"{self.ratio:6.2f} {self.ours * 1e6:10.2f} {self.theirs * 1e6:10.2f}  {self.label}"


class OpsWorker(Worker):
    """The program of ops.cpp."""

    def __init__(self, path: Path) -> None:
        super().__init__([path])
        lines = [line.split("\t") for line in iter(self.read, "")]
        self.cases = [Case(number, *fields) for number, fields in enumerate(lines)]

    def send(self, *words: object) -> None:
        print(*words, file=self.process.stdin, flush=True)

    def seconds_for(self, case: Case, threads: int, variables: str) -> float:
        time.sleep(2 * SPIN_MILLISECONDS / 1000)
        return float(self.ask(f"time {case.number} {threads} {variables}"))

    def read(self) -> str:
        assert self.process.stdout is not None
        return str(self.process.stdout.readline() or sys.exit("bench: the worker failed")).strip("\n")


def make_inputs(setting: Setting, dtype: torch.dtype) -> dict[str, Any]:
    """The names that a case's expression may use; op_cases.hpp describes them."""
    rows, columns = shape = setting.rows, setting.columns

    def first(x: torch.Tensor) -> torch.Tensor:
        return x.T.contiguous().T if setting.layout == "transposed" else x

    def second(x: torch.Tensor) -> torch.Tensor:
        return x[0].clone() if setting.layout == "broadcast" else x

    def numbers(x: torch.Tensor) -> torch.Tensor:
        if dtype == torch.bool:
            return x > 0
        return x.to(dtype).requires_grad_() if dtype.is_floating_point else (x * 100).to(dtype)

    p = numbers(first(torch.rand(shape) + 0.5))
    q = torch.rand(shape, dtype=dtype if dtype.is_floating_point else None)
    return {
        "a": numbers(first(torch.randn(shape))),
        "b": numbers(second(torch.randn(shape))),
        "p": p,
        "v": numbers(torch.randn(columns)),
        "w": numbers(torch.randn(16, columns)),
        "d": p.detach().contiguous().clone(),
        "q": q,
        "m": second(q < 0.5),
        "i": torch.randint(columns, shape),
        "r": torch.randint(rows, (rows,)),
        "k": torch.randint(columns, (columns,)),
        "t": torch.randint(columns, (rows,)),
        "lengths": [rows // 4, rows - rows // 4],
        "rows": rows,
        "columns": columns,
        "dtype": dtype,
        "torch": torch,
        "F": torch.nn.functional,
        "rnn": torch.nn.utils.rnn,
    }


def seconds_for(work: Callable[[], object]) -> float:
    """The same rounds as `seconds_for` in ops.cpp."""
    best, spent, calls = float("inf"), 0.0, 1
    for attempt in range(8):
        if spent >= (0.015 if attempt < 3 else 0.003):
            break
        start = time.perf_counter()
        for _ in range(calls):
            work()
        elapsed = time.perf_counter() - start
        spent += elapsed
        best = min(best, elapsed / calls)
        calls = int(min(max(1e-4 / best, 1), 200))
    return best


def passes(case: Case, inputs: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    """The inputs to differentiate, or "-" for the forward pass, and PyTorch's work."""
    forward = eval(f"lambda: {case.expression}", inputs)
    with torch.no_grad():
        yield "-", forward
    variables = case.uses("abpvw") if inputs["dtype"].is_floating_point else ""
    result = forward() if variables else None
    if result is not None and result.requires_grad:
        wanted, upstream = [inputs[name] for name in variables], torch.ones(result.shape, dtype=result.dtype)
        yield variables, lambda: torch.autograd.grad(result, wanted, upstream, retain_graph=True)


def measure(
    worker: OpsWorker, cases: list[Case], setting: Setting, dtype: str, threads: list[int]
) -> Iterator[Result]:
    cases = [case for case in cases if case.runs_in(setting, dtype)]
    if not cases:
        return
    worker.send(DTYPES[dtype], setting.rows, setting.columns, setting.layout)
    inputs = make_inputs(setting, getattr(torch, DTYPES[dtype]))
    for count in threads:
        torch.set_num_threads(count)
        for case in cases:
            for variables, work in passes(case, inputs):
                direction = "forward" if variables == "-" else "backward"
                label = f"{case.expression}: {direction}, {setting.name}, {DTYPES[dtype]}, threads {count}"
                ours = theirs = float("inf")
                for _ in range(2):  # a miss is timed again, as it may have been chance
                    ours = min(ours, worker.seconds_for(case, count, variables))
                    theirs = min(theirs, seconds_for(work))
                    if ours <= LIMIT * theirs:
                        break
                yield Result(label, setting, count, ours, theirs)


def summarise(results: list[Result], threads: list[int], shown: int) -> None:
    print(" ratio   Weft, µs PyTorch, µs")
    for result in sorted(results, key=lambda result: -result.ratio)[:shown]:
        print(result)
    print(f"\nthreads  setting     cases  over {LIMIT}  geometric mean")
    for count in threads:
        own = [result for result in results if result.threads == count]
        groups = {each.name: [result for result in own if result.setting == each] for each in SETTINGS}
        groups["all large"] = [result for result in own if result.setting.is_large]
        for name, group in groups.items():
            if group:
                misses = sum(result.ratio > LIMIT for result in group)
                mean = statistics.geometric_mean(result.ratio for result in group)
                print(f"{count:7}  {name:10} {len(group):6} {misses:9} {mean:15.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench ops", description=__doc__)
    parser.add_argument("ops", nargs="*", help="names of ops; all of them by default")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--settings", nargs="+", choices=[each.name for each in SETTINGS])
    parser.add_argument("--show", type=int, default=30, help="how many of the slowest cases to list")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)

    with OpsWorker(programs.program(arguments.build, "ops")) as worker:
        if unknown := set(arguments.ops) - {case.op for case in worker.cases}:
            parser.error(f"no case for {', '.join(sorted(unknown))}")
        cases = [case for case in worker.cases if not arguments.ops or case.op in arguments.ops]
        results = [
            result
            for setting in SETTINGS
            if not arguments.settings or setting.name in arguments.settings
            for dtype in DTYPES
            for result in measure(worker, cases, setting, dtype, arguments.threads)
        ]
    summarise(results, arguments.threads, arguments.show)


if __name__ == "__main__":
    main()
