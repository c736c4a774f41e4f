"""Exports PyTorch's results, has the replayer check them in Weft, and reports.

Usage: main.py REPLAYER FOLDER. FOLDER is emptied and then holds a file for each sample and float type.
"""

import shutil
import subprocess
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import attention
import edges
import everyday
import layers
import mathematics
import optimizers
import recurrent
import refusals
import round_trip
import signals
import torch
from sample import Sample, write

import ops

SUITES = {
    "op_db": ops.samples,
    "refusals": refusals.samples,
    "edges": edges.samples,
    "everyday": everyday.samples,
    "mathematics": mathematics.samples,
    "layers": layers.samples,
    "recurrent": recurrent.samples,
    "signals": signals.samples,
    "attention": attention.samples,
    "optimizers": optimizers.samples,
}
LEAST_OP_DB_SAMPLES = 900


@dataclass
class Verdict:
    """`status` is "passed", "failed" or "skipped"."""

    status: str
    reason: str = ""


@dataclass
class Record:
    suite: str
    sample: Sample
    files: list[Path]


def export(folder: Path) -> list[Record]:
    records = []
    for suite, samples in SUITES.items():
        (folder / suite).mkdir(parents=True)
        torch.manual_seed(0)
        counts: Counter[str] = Counter()
        for sample in samples():
            stem = f"{sample.op}-{counts[sample.op]}"
            counts[sample.op] += 1
            files = [folder / suite / f"{stem}-float{bits}.safetensors" for bits in (64, 32)]
            exact = write(sample, torch.float64, files[0])
            write(sample, torch.float32, files[1], exact)
            records.append(Record(suite, sample, files))
    return records


def replay(replayer: Path, files: list[Path]) -> dict[Path, Verdict]:
    """A file that the replayer dies on fails, and a new replayer takes the rest."""
    verdicts: list[Verdict] = []
    while len(verdicts) < len(files):
        paths = "".join(f"{file}\n" for file in files[len(verdicts) :])
        process = subprocess.run([replayer], input=paths, stdout=subprocess.PIPE, text=True, check=False)
        verdicts += [Verdict(*line.split(" ", 1)) for line in process.stdout.splitlines()]
        if process.returncode != 0:
            del verdicts[len(files) - 1 :]
            verdicts.append(Verdict("failed", f"the replayer ended with status {process.returncode}"))
    return dict(zip(files, verdicts, strict=True))


def judge(record: Record, verdicts: dict[Path, Verdict]) -> Verdict:
    """A sample passes if it does in both float types."""
    for status in ("failed", "skipped"):
        for file in record.files:
            if verdicts[file].status == status:
                subject = file if status == "failed" else record.sample.op
                return Verdict(status, f"{subject}: {verdicts[file].reason}")
    difference = record.sample.difference
    return Verdict("passed", difference and f"as documented, unlike PyTorch: {difference}")


def report(results: dict[str, list[Verdict]]) -> Counter[str]:
    everything = [verdict for verdicts in results.values() for verdict in verdicts]
    for status in ("passed", "skipped", "failed"):
        reasons = Counter(v.reason for v in everything if v.status == status and v.reason)
        for reason, count in reasons.items():
            print(f"{count:4} {status} {reason}")
    print(f"\n{'distinct samples':16} {'ran':>7} {'passed':>7} {'failed':>7} {'skipped':>7}")
    for suite, verdicts in results.items():
        counts = Counter(verdict.status for verdict in verdicts)
        passed, failed = counts["passed"], counts["failed"]
        print(f"{suite:16} {passed + failed:7} {passed:7} {failed:7} {counts['skipped']:7}")
    return Counter(verdict.status for verdict in everything)


def main() -> int:
    replayer, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    if not replayer.is_file():
        sys.exit(f"{replayer} is missing: build the target tests/parity/replay")
    # op_db's samples include deprecated spellings and empty tensors on purpose.
    warnings.simplefilter("ignore", UserWarning)
    shutil.rmtree(folder, ignore_errors=True)
    print(f"Comparing with PyTorch {torch.__version__}, in float32 and float64", flush=True)

    # oneDNN's results at the edges depend on the processor: with AVX-512, gelu(inf) is NaN.
    with torch.backends.mkldnn.flags(enabled=False):
        records = export(folder)
    verdicts = replay(replayer, [file for record in records for file in record.files])
    results = {suite: [judge(r, verdicts) for r in records if r.suite == suite] for suite in SUITES}
    faults = round_trip.run(folder / "round_trips", lambda file: replay(replayer, [file])[file].reason)
    results["round trips"] = [Verdict("failed" if fault else "passed", fault) for fault in faults]
    ran = sum(verdict.status != "skipped" for verdict in results["op_db"])
    if ran < LEAST_OP_DB_SAMPLES:
        results["op_db"].append(Verdict("failed", f"expected {LEAST_OP_DB_SAMPLES} samples, but {ran} ran"))

    totals = report(results)
    print(f"\n{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
