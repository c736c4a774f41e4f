"""Small generated files, and ways to run the examples on them.

Each test that uses it takes the arguments PATH/TO/char_rnn [MPIRUN].
"""

import csv
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAMS = Path(sys.argv[1]).resolve().parent
MPIRUN = sys.argv[2] if len(sys.argv) > 2 else None

LATIN = "abcdef"
OTHER = "αбג日本🙂"
WORDS = ["".join(letters) for size in (2, 3) for letters in itertools.product(LATIN, repeat=size)]
TAGS = {"the": "DET", "a": "DET", "cat": "NOUN", "New York": "PROPN", "#": "SYM", "спит": "VERB"}

# For each example: its inputs, a model that trains in a blink, and the name of its score.
SMALL = {
    "char_rnn": ("words.txt --hidden 24 --embedding 8 --batch 16", "held-out loss"),
    "language_model": (
        "text.txt --width 16 --layers 1 --heads 2 --context 8 --lr 0.02 --length 40",
        "held-out loss",
    ),
    "tagger": ("tags.conllu tags.conllu --width 16 --batch 8 --lr 0.02", "accuracy"),
    "classify": ("classes --hidden 8 --embedding 8 --batch 16 --lr 0.02", "accuracy"),
    "g2p": (
        "sounds.dict --width 32 --encoder-layers 1 --decoder-layers 1 --batch 16 --lr 0.01",
        "word error rate",
    ),
}


def conllu() -> str:
    choose = random.Random(0)
    lines = []
    for _ in range(40):
        lines += ["# a comment", "1-2\tnot a word\t_\t_\t_\t_\t_\t_\t_\t_"]
        for number, word in enumerate(choose.choices(list(TAGS), k=choose.randint(2, 6)), 1):
            lines.append(f"{number}\t{word}\t_\t{TAGS[word]}\t_\t_\t_\t_\t_\t_")
        lines += ["1.1\tnor this\t_\tX\t_\t_\t_\t_\t_\t_", ""]
    return "\n".join(lines) + "\n"


def lines_of(items: list[str]) -> str:
    return "".join(item + "\n" for item in items)


FILES = {
    "words.txt": lines_of(WORDS),
    "text.txt": "abc def\n\n" * 60 + "abc def\n",
    "tags.conllu": conllu(),
    "classes/first.txt": lines_of([word + "x" for word in WORDS]),
    "classes/second.txt": lines_of([word + "y" for word in WORDS[:100]] * 2),
    "sounds.dict": ";;; a comment\n"
    + lines_of([f"{word} {' '.join(letter.upper() + '1' for letter in word)}" for word in WORDS])
    + "AB(2) A0 B2 # the same but for stress\n",
}


def small(name: str, flags: str = "") -> list[str]:
    return [str(PROGRAMS / name), *SMALL[name][0].split(), *flags.split()]


def short(name: str) -> str:
    return "--steps 10" if name == "language_model" else "--epochs 1"


def without_timings(output: str) -> list[str]:
    return [line for line in output.splitlines() if not line.startswith(("step ", "trained on "))]


class ExampleCase(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(folder.name)
        Path("classes").mkdir()
        for name, text in FILES.items():
            Path(name).write_bytes(text.encode())

    def output(self, command: list[str], stdin: str = "") -> str:
        result = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=False)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def score(self, name: str, flags: str) -> float:
        output = self.output(small(name, flags))
        return float(re.findall(rf"^{SMALL[name][1]}: (\S+)$", output, re.MULTILINE)[0])

    def loaded(self, name: str, flags: str = "", stdin: str = "") -> str:
        return self.output([str(PROGRAMS / name), "--load", "model", *flags.split()], stdin)

    def assert_refused(self, command: str, message: str) -> None:
        name, *arguments = command.split()
        result = subprocess.run(
            [PROGRAMS / name, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        self.assertEqual(result.returncode, 1, command)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        self.assertIn(message, result.stderr)


def column(path: str, name: str) -> list[float]:
    return [float(row[name]) for row in csv.DictReader(Path(path).read_text().splitlines())]


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    unittest.main(argv=sys.argv[:1], verbosity=2)
