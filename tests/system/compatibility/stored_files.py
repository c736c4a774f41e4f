"""Holds today's library and examples to the files that a release wrote, and to its command lines."""

import csv
import json
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from releases import HERE, Release

# Each example's inputs, and a model small enough to store.
SMALL = {
    "char_rnn": ("words.txt", "--hidden 4 --embedding 3 --layers 2 --batch 8"),
    "classify": ("classes", "--hidden 4 --embedding 3 --layers 1 --batch 8"),
    "g2p": ("sounds.dict", "--width 4 --heads 2 --encoder-layers 1 --decoder-layers 1 --batch 8"),
    "language_model": ("text.txt", "--width 4 --heads 2 --layers 1 --context 6 --batch 4 --length 30"),
    "tagger": ("tags.conllu tags.conllu", "--width 4 --heads 2 --layers 1 --batch 2"),
}
# Each stored checkpoint: its example, and the flag that picks the kind of model.
CHECKPOINTS = {
    **{f"char_rnn-{cell}": ("char_rnn", f"--cell {cell}") for cell in ("lstm", "gru", "rnn")},
    **{f"language_model-{kind}": ("language_model", f"--model {kind}") for kind in ("lstm", "transformer")},
    **{f"tagger-{kind}": ("tagger", f"--model {kind}") for kind in ("lstm", "gru", "transformer")},
    "classify": ("classify", ""),
    "g2p": ("g2p", ""),
}
QUESTIONS = {"classify": "abx\néay\n", "g2p": "ab béa\n", "tagger": "the dog sleeps\nsees a cat\n"}


class FailedError(Exception):
    pass


def run(program: Path, *arguments: object, stdin: str = "") -> str:
    command = [str(word) for word in (program, *arguments)]
    result = subprocess.run(command, cwd=HERE / "inputs", input=stdin, capture_output=True, encoding="utf-8")
    if result.returncode != 0:
        raise FailedError(f"{' '.join(command)}: status {result.returncode}\n{result.stderr}".strip())
    return result.stdout


def train(build: Path, example: str, rounds: int, *flags: object) -> None:
    length = ("--steps", 4 * rounds) if example == "language_model" else ("--epochs", rounds)
    inputs, model = SMALL[example]
    run(build / "examples" / example, *inputs.split(), *model.split(), *flags, *length, "--threads", 1)


def behaviour(build: Path, example: str, checkpoint: Path) -> dict[str, str]:
    """What the model prints, and the losses with which its training goes on."""
    output = run(build / "examples" / example, "--load", checkpoint, stdin=QUESTIONS.get(example, ""))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        train(build, example, 3, "--resume", checkpoint, "--log", log, "--save", Path(folder, "resumed"))
        rows = csv.DictReader(log.read_text().splitlines())
    return {"output": output, "resumed losses": " ".join(f"{row['step']}: {row['loss']}" for row in rows)}


def is_same(text: str, expected: str) -> bool:
    """But for rounding, which differs between processors."""
    parts, expected_parts = (re.split(r"(\d+\.\d+)", one) for one in (text, expected))
    return parts[::2] == expected_parts[::2] and all(
        math.isclose(float(a), float(b), abs_tol=max(2e-4, 1.5 * 10 ** -len(b.split(".")[1])))
        for a, b in zip(parts[1::2], expected_parts[1::2], strict=True)
    )


def flags_of(program: Path) -> dict[str, str]:
    """Each flag in --help, with its default or its choices as a|b. Those of files are in `behaviour`."""
    lines = re.findall(r"^  (--[\w-]+) (\S*) +.*?(?: \[(.*)\])?$", run(program, "--help"), flags=re.MULTILINE)
    return {flag: kind if "|" in kind else default or "a" for flag, kind, default in lines if kind != "FILE"}


def record(build: Path, folder: Path) -> None:
    folder.mkdir()  # a release's files are never written again
    run(build / "tests/system/compatibility/stored_models", "write", folder)
    behaviours = {}
    for name, (example, kind) in CHECKPOINTS.items():
        checkpoint = folder / f"{name}.safetensors"
        train(build, example, 2, *kind.split(), "--lr", 0.02, "--dropout", 0.1, "--save", checkpoint)
        behaviours[name] = behaviour(build, example, checkpoint)
    flags = {example: flags_of(build / "examples" / example) for example in SMALL}
    for name, content in (("behaviour.json", behaviours), ("flags.json", flags)):
        (folder / name).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def faults(release: Release, build: Path) -> Iterator[str]:
    try:
        run(build / "tests/system/compatibility/stored_models", "check", release.files)
    except FailedError as error:
        yield str(error)
    for name, expected in json.loads((release.files / "behaviour.json").read_text()).items():
        try:
            actual = behaviour(build, CHECKPOINTS[name][0], release.files / f"{name}.safetensors")
        except FailedError as error:
            yield str(error)
            continue
        for what in expected:
            if not is_same(actual[what], expected[what]):
                yield f"{name}, {what}\n  released: {expected[what]!r}\n  today:    {actual[what]!r}"


def refused_flags(release: Release, build: Path) -> Iterator[str]:
    """Trains with all of an example's flags at once, and again for each further choice."""
    for example, flags in json.loads((release.files / "flags.json").read_text()).items():
        small = SMALL[example][1].split()
        choices = {flag: values.split("|") for flag, values in flags.items() if flag not in small}
        for turn in range(max(map(len, choices.values()))):
            chosen = {flag: values[turn % len(values)] for flag, values in choices.items()} | {
                "--device": "cpu"
            }
            try:
                train(build, example, 1, *(word for pair in chosen.items() for word in pair))
            except FailedError as error:
                yield str(error)
