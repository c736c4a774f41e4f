"""Holds today's library and examples to the files that a release wrote."""

import csv
import json
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent

INPUTS = {
    "char_rnn": "words.txt",
    "classify": "classes",
    "g2p": "sounds.dict",
    "language_model": "text.txt",
    "speech": "digits",
    "tagger": "tags.conllu tags.conllu",
}
# For the checkpoints that were not trained on those. This file has its accents apart from their letters.
OTHER_INPUTS = {"char_rnn-accents": "accents.txt"}
QUESTIONS = {
    "classify": "abx\néay\n",
    "g2p": "ab béa\n",
    "speech": "digits/1_tone_0.wav\n",
    "tagger": "the dog sleeps\nsees a cat\n",
}
# A seed's random draws are no part of the promise, so these models write their likeliest text.
GREEDY = {
    "char_rnn": "--temperature 0 --samples 1",
    "language_model": "--temperature 0 --prompt ab --length 20",
}
# The checkpoints that a release stores, named EXAMPLE or EXAMPLE-KIND, with the flags of a tiny model.
RECORDED = {
    "char_rnn-accents": "--hidden 3 --embedding 2 --layers 2 --batch 8",
    "classify": "--hidden 3 --embedding 2 --batch 8",
    "g2p": "--width 2 --heads 1 --encoder-layers 1 --decoder-layers 1 --batch 8",
    "language_model-lstm": "--model lstm --width 3 --context 6 --batch 4",
    "language_model-transformer": "--width 4 --heads 2 --layers 1 --context 6 --batch 4",
    "speech": "--width 2 --layers 1 --batch 1",
    "tagger-crf": "--model gru --crf --width 2 --layers 1 --batch 2",
}


class FailedError(Exception):
    pass


def run(program: Path, *arguments: object, stdin: str = "") -> str:
    command = [str(word) for word in (program, *arguments)]
    result = subprocess.run(command, cwd=HERE / "inputs", input=stdin, capture_output=True, encoding="utf-8")
    if result.returncode != 0:
        raise FailedError(f"{' '.join(command)}: status {result.returncode}\n{result.stderr}".strip())
    return result.stdout


def example_of(checkpoint: Path) -> str:
    return checkpoint.stem.split("-")[0]


def train(build: Path, checkpoint: Path, rounds: int, *flags: object) -> None:
    example = example_of(checkpoint)
    inputs = OTHER_INPUTS.get(checkpoint.stem, INPUTS[example]).split()
    length = ("--steps", 4 * rounds) if example == "language_model" else ("--epochs", rounds)
    run(build / "examples" / example, *inputs, *flags, *length, "--threads", 1)


def behaviour(build: Path, checkpoint: Path) -> dict[str, str]:
    """What the model prints, and the losses with which its training goes on, which are the finer test."""
    example = example_of(checkpoint)
    flags = ["--load", checkpoint, *GREEDY.get(example, "").split()]
    output = run(build / "examples" / example, *flags, stdin=QUESTIONS.get(example, ""))
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        train(build, checkpoint, 3, "--resume", checkpoint, "--log", log, "--save", Path(folder, "resumed"))
        rows = csv.DictReader(log.read_text().splitlines())
    return {
        "output": output[:100],
        "resumed losses": " ".join(f"{row['step']}: {row['loss']}" for row in rows),
    }


def is_same(text: str, expected: str) -> bool:
    """But for rounding, which differs between processors."""
    parts, expected_parts = (re.split(r"(\d+\.\d+)", one) for one in (text, expected))
    return parts[::2] == expected_parts[::2] and all(
        math.isclose(float(a), float(b), abs_tol=max(2e-4, 1.5 * 10 ** -len(b.split(".")[1])))
        for a, b in zip(parts[1::2], expected_parts[1::2], strict=True)
    )


def record(build: Path, folder: Path) -> None:
    folder.mkdir()  # a release's files are never written again
    run(build / "tests/system/compatibility/stored_models", "write", folder)
    behaviours = {}
    for name, model in RECORDED.items():
        checkpoint = folder / f"{name}.safetensors"
        train(build, checkpoint, 2, *model.split(), "--lr", 0.02, "--dropout", 0.1, "--save", checkpoint)
        behaviours[name] = behaviour(build, checkpoint)
    (folder / "behaviour.json").write_text(json.dumps(behaviours, indent=1, ensure_ascii=False) + "\n")


def faults(build: Path, folder: Path) -> Iterator[str]:
    try:
        run(build / "tests/system/compatibility/stored_models", "check", folder)
    except FailedError as error:
        yield str(error)
    for name, expected in json.loads((folder / "behaviour.json").read_text()).items():
        try:
            actual = behaviour(build, folder / f"{name}.safetensors")
        except FailedError as error:
            yield str(error)
            continue
        for what in expected:
            if not is_same(actual[what], expected[what]):
                yield f"{name}, {what}\n  released: {expected[what]!r}\n  today:    {actual[what]!r}"
