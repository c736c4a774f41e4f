"""Runs `speech`, and `tagger` on entities, as a user would, on small generated files.

Usage: sequence_tasks_test.py PATH/TO/tagger [PATH/TO/speech]
"""

import math
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TAGGER, SPEECH = ([str(Path(path).resolve()) for path in sys.argv[1:]] + [""])[:2]

PHRASES = ["see O", "# O", "ann B-PER", "ann B-PER\nlee I-PER", "new B-LOC\nyork I-LOC\ncity I-LOC"]
SMALL_TAGGER = "--width 16 --layers 1 --batch 8 --lr 0.03"
SMALL_SPEECH = "--width 16 --layers 1 --batch 4 --lr 0.02"


def entities() -> str:
    choose = random.Random(0)
    return "\n".join("\n".join(choose.choices(PHRASES, k=3)) + "\n" for _ in range(40))


def beep(digit: int, length: int = 900) -> list[float]:
    """Each digit is a tone of its own that swells and fades, over a little noise."""
    noise = random.Random(length)
    return [
        0.4 * math.sin(math.pi * i / length) * math.sin(0.3 * (digit + 1) * i) + noise.gauss(0, 0.003)
        for i in range(length)
    ]


def write_wav(name: str, samples: list[float], bits: int = 16, channels: int = 1, rate: int = 8000) -> None:
    """32 bits are floating."""

    def encode(sample: float) -> bytes:
        if bits == 32:
            return struct.pack("<f", sample)
        return round(sample * 2 ** (bits - 1)).to_bytes(bits // 8, "little", signed=True)

    data = b"".join(encode(sample) * channels for sample in samples)
    frame = channels * bits // 8
    form = struct.pack("<IHHIIHH", 16, 3 if bits == 32 else 1, channels, rate, rate * frame, frame, bits)
    body = b"WAVEfmt " + form + b"data" + struct.pack("<I", len(data)) + data
    Path(name).write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


class Example(unittest.TestCase):
    program = ""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(folder.name)

    def result(self, arguments: str, stdin: str) -> subprocess.CompletedProcess[str]:
        command = [self.program, "--threads", "1", *arguments.split()]
        return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=False)

    def output(self, arguments: str, stdin: str = "") -> str:
        result = self.result(arguments, stdin)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def scores(self, arguments: str) -> dict[str, float]:
        lines = re.findall(r"^([\w ]+): ([\d.]+)$", self.output(arguments), re.MULTILINE)
        return {name: float(score) for name, score in lines}

    def assert_refused(self, arguments: str, message: str, stdin: str = "") -> None:
        result = self.result(arguments, stdin)
        self.assertEqual(result.returncode, 1, arguments)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        self.assertIn(message, result.stderr)


class Tagger(Example):
    program = TAGGER

    def setUp(self) -> None:
        super().setUp()
        Path("train").write_text(entities())

    def test_a_crf_learns_entities_and_is_saved(self) -> None:
        scores = self.scores(f"--crf train train {SMALL_TAGGER} --save model")
        self.assertEqual(scores, {"accuracy": 100, "span F1": 100})
        self.assertIn(b"crf.transitions", Path("model").read_bytes())
        self.assertEqual(self.output("--load model", "see ann lee\n"), "see/O ann/B-PER lee/I-PER\n")

    def test_a_span_is_right_only_if_its_kind_and_both_ends_are(self) -> None:
        # The tagger finds 4 spans, the file has 5, and they agree in 2; an I after an O begins a span.
        truth = [
            "ann B-PER\nlee I-PER\nsee O\nann I-PER",
            "see O\nann B-LOC",
            "new B-LOC\nyork I-LOC\ncity B-LOC",
        ]
        Path("test").write_text("\n\n".join(truth))
        self.assertEqual(self.scores(f"train test {SMALL_TAGGER}"), {"accuracy": 66.67, "span F1": 44.44})

    def test_tags_without_spans_have_no_f1(self) -> None:
        Path("verbs").write_text("I PRON\nsee VERB\n")
        self.assertEqual(list(self.scores(f"verbs verbs {SMALL_TAGGER} --epochs 1")), ["accuracy"])

    def model_of(self, text: str) -> bytes:
        Path("other").write_bytes(text.encode())
        self.output(f"other train {SMALL_TAGGER} --epochs 1 --save model --overwrite")
        return Path("model").read_bytes()

    def test_columns_as_people_save_them(self) -> None:
        plain = entities() + '\n, O\n" O\n, O\n" O\n'
        tabs = plain.replace(" ", "\t")
        clean = self.model_of(plain)
        for text in (
            "\ufeffToken\tTag\r\n" + tabs.replace("\n", "\t\r\n"),
            "-DOCSTART- O\n\n" + tabs.replace("\n\n", "\n\n\n# id = 1\n"),
            plain.replace("\n\n", "\n\n# id=1\n"),
            "-DOCSTART- -X- -X- O\n\n" + plain.replace(" ", " NN I-NP "),
            "-DOCSTART-\t-X-\t-X-\tO\n\n" + plain.replace(" ", "\tNN\tI-NP\t"),
            tabs.replace('"', '""""').replace(",", '","'),
            "Tag\tRemark\tWord\n" + re.sub(r"(\S+) (\S+)", r"\2\tchecked\t\1", plain),
            *(title + text for title in ("Training data\n", "NER DATA\n\n") for text in (plain, tabs)),
        ):
            self.assertEqual(self.model_of(text), clean, text[:60])

    def test_a_first_word_with_a_tag_of_its_own_is_kept(self) -> None:
        for text in ("Oh INTJ\nsee VERB\nsee VERB\n", "1996\tCD\tI-NP\tB-DATE\n" + "see\tVB\tI-VP\tO\n" * 2):
            Path("other").write_text(text)
            result = self.result(f"other other {SMALL_TAGGER} --epochs 1", "")
            self.assertEqual(result.stderr, "")
            self.assertIn("tags: 2\n", result.stdout)

    def test_doubtful_lines_are_reported(self) -> None:
        Path("other").write_text("Training data\n" + entities() + "ann B-PER.\n")
        warnings = self.result(f"other train {SMALL_TAGGER} --epochs 1", "").stderr
        self.assertIn("other:1: passed over as a title", warnings)
        self.assertIn("'B-PER.' occurs only here; is it 'B-PER'?", warnings)
        Path("other").write_text("NER DATA\n" + entities())
        self.assertIn(
            "other:1: read as data", self.result(f"other train {SMALL_TAGGER} --epochs 1", "").stderr
        )

    def test_bad_files_get_one_line(self) -> None:
        messages = {
            "see O\nann NNP B-PER\n": "bad:2: expected CoNLL-U with tabs, or 2 columns",
            "see,O\n": "but got 1",
            "O see\nB-PER ann\n": "the first column holds the tags",
            "1 see O\n2 ann B-PER\n": "the first column holds numbers",
            "see O checked\n" * 10: "the last column hardly changes",
            "see O\n" * 2001: "bad:2001: expected at most 2000 words",
        }
        for text, message in messages.items():
            Path("bad").write_text(text)
            self.assert_refused("bad train", message)
        self.output(f"train train {SMALL_TAGGER} --epochs 1 --save model")
        self.assert_refused("train train --resume model --crf", "trained with --crf false")


@unittest.skipUnless(SPEECH, "speech needs libsndfile")
class Speech(Example):
    program = SPEECH

    def setUp(self) -> None:
        super().setUp()
        Path("beeps").mkdir()
        for digit in (0, 4, 7):
            for take in range(3, 20):
                write_wav(f"beeps/{digit}_robot_{take}.wav", beep(digit, 800 + 20 * take))

    def test_it_learns_and_transcribes_any_kind_of_file(self) -> None:
        self.assertEqual(
            self.scores(f"beeps {SMALL_SPEECH} --epochs 30 --save model"), {"digit error rate": 0}
        )
        sound = beep(7) + beep(0) + beep(4)
        write_wav("plain.wav", sound)
        write_wav("two ears.wav", sound, channels=2)
        write_wav("24.wav", sound, bits=24)
        write_wav("float.wav", sound, bits=32)
        names = ["plain.wav", "two ears.wav", "24.wav", "float.wav"]
        for flags in ("", "--beams 4"):
            lines = self.output(f"--load model {flags}", "\r\n".join(names)).splitlines()
            self.assertEqual(lines, [f"{name}\t704" for name in names])
        write_wav("click.wav", [0.1])
        self.assertRegex(self.output("--load model", "click.wav"), r"^click.wav\t\d?\n$")

    def test_bad_files_get_one_line(self) -> None:
        self.output(f"beeps {SMALL_SPEECH} --epochs 1 --save model")
        write_wav("fast.wav", beep(1), rate=44100)
        write_wav("empty.wav", [])
        write_wav("nan.wav", [math.nan], bits=32)
        Path("text.wav").write_text("this is no sound at all")
        messages = {
            "fast.wav": "expected a sample rate of 8000 Hz, but got 44100 Hz",
            "empty.wav": "has no samples",
            "nan.wav": "expected samples from -1 to 1",
            "text.wav": "cannot read text.wav as sound",
            "missing.wav": "No such file",
        }
        for name, message in messages.items():
            self.assert_refused("--load model", message, stdin=name)
        self.assert_refused("fast.wav", "is not a folder")
        self.assert_refused(".", "expected a name like")
        write_wav("beeps/0_robot_9.wav", beep(1))
        self.assert_refused("beeps --resume model", "trained on other data")
        for path in Path("beeps").glob("*_[34].wav"):
            path.unlink()
        self.assert_refused("beeps", "takes 0 to 4")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
