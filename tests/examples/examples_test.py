"""Runs the examples as a user would, on small generated files."""

import contextlib
import math
import os
import pty
import re
import subprocess
import unittest
from pathlib import Path

from harness import (
    FILES,
    LATIN,
    MPIRUN,
    OTHER,
    PROGRAMS,
    SMALL,
    WORDS,
    ExampleCase,
    column,
    lines_of,
    main,
    short,
    small,
    without_timings,
)


class Examples(ExampleCase):
    def test_custom_op_checks_itself(self) -> None:
        output = self.output([str(PROGRAMS / "custom_op")])
        self.assertIn("log_cosh: the gradients agree", output)
        self.assertIn("the custom op 'faulty_log_cosh' is wrong", output)

    def test_own_cell_checks_its_gradients_and_learns(self) -> None:
        output = self.output([str(PROGRAMS / "own_cell"), "words.txt", "60"])
        losses = re.findall(r"^(.+): held-out loss (\S+)$", output, re.MULTILINE)
        self.assertEqual([name for name, _ in losses], ["layer-norm LSTM", "minGRU"])
        for _, loss in losses:
            self.assertLess(float(loss), math.log(7))  # an even guess among six letters and the end
        self.assert_refused("own_cell missing", "cannot read missing")

    def test_help_lists_the_shared_flags(self) -> None:
        for name in SMALL:
            self.assertIn("--resume FILE", self.output([str(PROGRAMS / name), "--help"]))

    def test_char_rnn_learns_and_samples(self) -> None:
        # No model can do better than to draw the words evenly; one that knows nothing scores log(7).
        best = len(WORDS) * math.log(len(WORDS)) / sum(len(word) + 1 for word in WORDS)
        for cell in ("lstm", "gru", "rnn"):
            loss = self.score("char_rnn", f"--cell {cell} --epochs 6 --save model --overwrite")
            self.assertAlmostEqual(loss, best, delta=0.2)
            self.assertIn(self.loaded("char_rnn", "--temperature 0 --samples 1").strip(), WORDS)
        self.assertEqual(self.loaded("char_rnn", "--seed 1"), self.loaded("char_rnn", "--seed 1"))
        self.assertNotEqual(self.loaded("char_rnn", "--seed 1"), self.loaded("char_rnn", "--seed 2"))

    def test_lower_precision_learns_as_well(self) -> None:
        exact = self.score("char_rnn", "--epochs 2")
        for precision in ("highest", "high", "medium"):
            self.assertAlmostEqual(
                self.score("char_rnn", f"--epochs 2 --precision {precision}"), exact, delta=0.05
            )

    def test_language_model_writes_past_its_context(self) -> None:
        for model in ("transformer", "lstm"):
            self.assertLess(
                self.score("language_model", f"--model {model} --steps 150 --save model --overwrite"), 0.1
            )
            sample = self.loaded("language_model", "--prompt ab --length 25 --temperature 0")
            self.assertEqual(sample, "abc def\n\n" * 3 + "\n")
        self.assert_refused("language_model --load model --prompt z", "has no 'z'")

    def test_tagger_learns_and_tags(self) -> None:
        for model in ("lstm", "gru", "transformer"):
            self.assertEqual(self.score("tagger", f"--model {model} --save model --overwrite"), 100)
            self.assertEqual(
                self.loaded("tagger", stdin="the  cat\xa0спит\r\n"), "the/DET cat/NOUN спит/VERB\n"
            )

    def test_classify_learns_and_predicts(self) -> None:
        output = self.output(small("classify", "--save model"))
        self.assertIn("distinct lines: 352, classes: 2\n", output)
        self.assertRegex(output, r"accuracy: 100.00\nmajority baseline: \S+ \(always first\)")
        answers = self.loaded("classify", stdin="abx\n\né日y").splitlines()
        self.assertEqual([line.split("\t")[:2] for line in answers], [["abx", "first"], ["é日y", "second"]])

    def test_g2p_learns_and_pronounces(self) -> None:
        self.assertLess(self.score("g2p", "--epochs 30 --save model"), 20)
        for flags in ("", "--beams 5"):
            self.assertEqual(self.loaded("g2p", flags, "Fad be\n"), "fad F A D\nbe B E\n")

    def test_a_tab_parts_a_word_from_its_sounds(self) -> None:
        spaced = [f"{word[0]} {word[1:]}\t{' '.join(word.upper())}" for word in WORDS]
        Path("sounds.dict").write_text(lines_of(spaced))
        output = self.output(small("g2p", "--epochs 30 --save model"))
        self.assertIn(f"words: {len(WORDS)}, letters: 7, sounds: 6\n", output)
        self.assertEqual(self.loaded("g2p", stdin="f  ad\n"), "f ad\tF A D\n")

    def test_dictionaries_as_people_save_them(self) -> None:
        def model_of(lines: list[str]) -> bytes:
            Path("sounds.dict").write_text(lines_of(lines))
            self.output(small("g2p", "--epochs 1 --save model --overwrite"))
            return Path("model").read_bytes()

        entries = [(word + "'", " ".join(word.upper())) for word in WORDS[:40]]
        plain = [f"{word} {sounds}" for word, sounds in entries]
        clean = model_of(plain)
        for lines in (
            ["My dictionary", *plain],
            [line.replace(" ", "\t") for line in plain],
            [line.replace(" ", "\xa0").replace("'", "\u2019") + "\t# a remark" for line in plain],
            ["Word list", *(f'"{word}"\t"{sounds}"' for word, sounds in entries)],
            ["Sounds\tCount\tWord", *(f"{sounds}\t3\t{word}" for word, sounds in entries)],
        ):
            self.assertEqual(model_of(lines), clean, lines[0])

        for form, message in {
            "{0}\t{1}\t12": "bad:1: expected only a word and its sounds",
            "{0} 1.0 {1}": "bad:1: expected only a word and its sounds",
            "{0},{1}": "not a comma",
            "{1}\t{0}": "in one piece",
        }.items():
            Path("bad").write_text(lines_of([form.format(*entry) for entry in entries]))
            self.assert_refused("g2p bad", message)
        Path("bad").write_text("ab\tA B\nba\tB A\nan toàn A B\n")
        self.assert_refused("g2p bad", "bad:3: expected a tab after the word")

    def test_an_accent_reads_alike_as_one_character_or_two(self) -> None:
        outputs = []
        for accented in ("\xe9", "e\u0301"):
            for name, text in FILES.items():
                Path(name).write_text(text.replace("a", accented))
            outputs.append([without_timings(self.output(small(name, short(name)))) for name in SMALL])
        self.assertEqual(outputs[0], outputs[1])

    def test_a_space_from_a_web_page_reads_as_a_plain_one(self) -> None:
        for name, file in (("char_rnn", "words.txt"), ("classify", "classes/first.txt")):
            models = []
            for space in (" ", "\xa0", "\u3000"):
                Path(file).write_text(FILES[file].replace("a", space), encoding="utf-8")
                self.output(small(name, "--epochs 1 --save model --overwrite"))
                models.append(Path("model").read_bytes())
            self.assertEqual(len(set(models)), 1, name)

    def test_output_that_is_lost_is_an_error(self) -> None:
        self.output(small("char_rnn", "--epochs 1 --save model"))
        commands = [small(name, short(name)) for name in SMALL]
        for words in ("char_rnn --load model", "char_rnn --help", "own_cell words.txt 1"):
            commands.append([str(PROGRAMS / words.split()[0]), *words.split()[1:]])
        for command in commands:
            with open("/dev/full", "w") as full_disk:
                result = subprocess.run(
                    command, stdout=full_disk, stderr=subprocess.PIPE, text=True, check=False
                )
            self.assertEqual(result.returncode, 1, command)
            self.assertIn("cannot write standard output", result.stderr)

    def test_windows_files_read_as_clean_ones(self) -> None:
        clean = {name: without_timings(self.output(small(name, short(name)))) for name in SMALL}
        for name, text in FILES.items():
            spaced = text if name == "text.txt" else text.replace("\n", "\n\n", 3)
            Path(name).write_bytes(("\ufeff\n" + spaced.rstrip("\n")).replace("\n", "\r\n").encode())
        for name in SMALL:
            self.assertEqual(without_timings(self.output(small(name, short(name)))), clean[name])

    def test_any_script_reads_as_latin_does(self) -> None:
        scores = {
            name: self.score(name, short(name)) for name in ("char_rnn", "language_model", "classify", "g2p")
        }
        for name, text in FILES.items():
            other = text.replace("AB(2)", "ab(2)").translate(str.maketrans(LATIN, OTHER))
            Path(name).write_bytes(other.encode())
        for name, score in scores.items():
            self.assertEqual(self.score(name, short(name)), score)

    def test_bad_input_gets_one_line(self) -> None:
        files = {
            "empty": b"\xef\xbb\xbf \r\n",
            "binary": b"ab\n\x00\x01",
            "latin1": b"ab\ncd\ncaf\xe9\n",
            "one": b"ab\n",
            "long": b"a" * 2001,
            "gap": b"1\ta\t_\tX\n3\tb\t_\tX\n",
        }
        for name, content in files.items():
            Path(name).write_bytes(content)
        for command, message in {
            "char_rnn missing": "cannot read missing",
            "char_rnn classes": "is a folder",
            "char_rnn empty": "empty is empty",
            "char_rnn binary": "binary:2: expected UTF-8",
            "char_rnn latin1": "latin1:3: expected UTF-8",
            "char_rnn one": "at least 2 sequences",
            "char_rnn long": "at most 2000 characters",
            "char_rnn --nonsense": "--nonsense",
            "char_rnn --cell tree": "expected lstm or gru or rnn",
            "char_rnn --hidden 0": "--hidden: expected a whole number from 1",
            "char_rnn --epochs 1.5": "--epochs: expected a whole number",
            "char_rnn --precision low": "expected highest or high or medium",
            "char_rnn --lr nan": "--lr: expected a number",
            "char_rnn --save missing/model": "cannot write missing/model",
            "char_rnn words.txt --log words.txt": "would be overwritten",
            "char_rnn --load words.txt": "words.txt",
            "language_model": "FILE is required",
            "language_model one": "at least 20 characters",
            "tagger words.txt words.txt": "words.txt:1: expected CoNLL-U",
            "tagger gap gap": "gap:2: expected word number 2",
            "classify words.txt": "is not a folder",
            "g2p words.txt": "words.txt:1: expected a word and its sounds",
        }.items():
            self.assert_refused(command, message)

    def test_progress_suits_a_pipe_and_a_terminal(self) -> None:
        piped = self.output(small("char_rnn", "--epochs 2 --log log.csv"))
        self.assertRegex(piped, r"\nstep 30/30  loss \S+  \d+ tokens/s  0:00 left\n")
        self.assertRegex(piped, r"training loss\n +[\d.]+ \| *\*")
        self.assertNotIn("\x1b", piped)
        self.assertEqual(column("log.csv", "step"), list(range(1, 31)))

        screen, terminal = pty.openpty()
        with (
            subprocess.Popen(small("char_rnn", "--epochs 2 --samples 0"), stdout=terminal),
            open(screen, "rb", 0) as file,
        ):
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):  # Linux reports the end of a terminal as an error
                while chunk := file.read(4096):
                    shown += chunk
        self.assertIn(b"\r[================] 30/30", shown)

    @unittest.skipUnless(MPIRUN, "weft-mpi is not built")
    def test_two_processes_train_as_one_does(self) -> None:
        # 226 lines in batches of 15 leave a last batch of one line, and so a process with nothing to do.
        flags = "--epochs 2 --batch 15"
        self.output(small("char_rnn", f"{flags} --log one.csv"))
        launch = [str(MPIRUN), "-n", "2"]
        output = self.output(launch + small("char_rnn", f"{flags} --log two.csv"))
        self.assertIn("in 2 processes", output)
        self.assertEqual(output.count("held-out loss"), 1)
        self.assertEqual(column("two.csv", "tokens"), column("one.csv", "tokens"))
        for one, two in zip(column("one.csv", "loss"), column("two.csv", "loss"), strict=True):
            self.assertAlmostEqual(one, two, delta=1e-3)


if __name__ == "__main__":
    main()
