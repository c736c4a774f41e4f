"""Stops and resumes the examples, and checks that they lose no work and destroy no file."""

import fcntl
import json
import os
import resource
import signal
import struct
import subprocess
import unittest
from pathlib import Path

from harness import (
    FILES,
    MPIRUN,
    SMALL,
    ExampleCase,
    column,
    main,
    short,
    small,
)


def interrupt(command: list[str]) -> tuple[str, bytes]:
    """Presses Ctrl-C after the first step. Gives the output and the log."""
    # The log is a small pipe, so the run cannot get far ahead of the signal.
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
    with (
        subprocess.Popen(
            [*command, "--log", "/dev/stderr"], stdout=subprocess.PIPE, stderr=writer
        ) as process,
        open(reader, "rb", 0) as pipe,
    ):
        os.close(writer)
        log = pipe.readline() + pipe.readline()
        process.send_signal(signal.SIGINT)
        log += pipe.readall()
        output, _ = process.communicate()
    assert process.returncode == 130, log
    return output.decode(), log


def contents() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


class Checkpoints(ExampleCase):
    def test_a_checkpoint_refuses_another_use(self) -> None:
        self.output(small("char_rnn", "--epochs 1 --save model"))
        self.assert_refused("tagger --load model", "saved by char_rnn")
        self.assert_refused("char_rnn words.txt --resume model --hidden 9", "trained with --hidden 24, not 9")
        self.assert_refused("char_rnn text.txt --resume model", "trained on other data")
        self.assert_refused("char_rnn words.txt --load model", "does not train")

    def test_ctrl_c_then_resume_equals_one_run(self) -> None:
        for name, flags in (
            ("char_rnn", "--epochs 20 --layers 2 --dropout 0.2"),
            ("language_model", "--steps 300 --model lstm"),
            ("language_model", "--steps 300 --dropout 0.1"),
        ):
            self.output(small(name, f"{flags} --save whole --log whole.csv --overwrite"))
            output, log = interrupt(small(name, flags))
            checkpoint = Path(f"{name}-interrupted.safetensors")
            self.assertIn(f"--resume {checkpoint}", output)

            Path("parts.csv").write_bytes(log)
            self.output([*small(name)[:2], "--resume", str(checkpoint), "--log", "parts.csv"])
            self.assertEqual(checkpoint.read_bytes(), Path("whole").read_bytes())
            self.assertEqual(column("parts.csv", "loss"), column("whole.csv", "loss"))
            checkpoint.unlink()

    def test_a_second_interrupted_run_gets_a_fresh_name(self) -> None:
        interrupt(small("char_rnn", "--epochs 20"))
        before = contents()
        output, _ = interrupt(small("char_rnn", "--epochs 21"))
        self.assertIn("--resume char_rnn-interrupted-2.safetensors", output)
        self.assertLess(before.items(), contents().items())

    def test_an_unasked_checkpoint_outlives_only_a_killed_run(self) -> None:
        before = contents()
        self.assertIn("--resume", self.output(small("char_rnn", "--epochs 1 --save-every 0")))
        self.assertEqual(contents(), before)

        command = small("char_rnn", "--epochs 9999 --save-every 0")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            advice = next(line for line in process.stdout if "--resume" in line)
            process.kill()
        self.output(small("char_rnn", f"--epochs 1 --resume {advice.split()[-1]}"))

    def test_a_file_that_exists_is_replaced_only_on_request(self) -> None:
        self.output(small("char_rnn", "--epochs 2 --save model --log model.csv"))
        self.output(small("char_rnn", "--epochs 1 --seed 1 --save other"))
        Path("notes").write_text("precious\n")
        before = contents()
        for flags in (
            "--save model",
            "--save notes",
            "--log notes",
            "--log model.csv",
            "--log model",
            "--resume other --save model",
            "--resume other --log notes",
            "--resume other --log model.csv",
        ):
            self.assert_refused(f"char_rnn {SMALL['char_rnn'][0]} {flags}", "--overwrite")
        self.assert_refused("char_rnn words.txt --save words.txt --overwrite", "among the inputs")
        self.assertEqual(contents(), before)

        Path("empty").touch()
        self.output(small("char_rnn", "--epochs 1 --save empty"))
        self.output(small("char_rnn", "--epochs 1 --save model --log model.csv --overwrite"))
        self.assertEqual(Path("model").read_bytes(), Path("empty").read_bytes())
        self.assertEqual(column("model.csv", "step"), list(range(1, 16)))

    def test_the_log_of_a_killed_run_has_one_row_a_step(self) -> None:
        self.output(small("char_rnn", "--epochs 1 --save model --log log.csv"))
        with open("log.csv", "a") as log:  # as a kill leaves it, with the last row cut off
            log.write("16,1.5,0.1,50,0.1\n17,1.5,0.1,50,0.1\n1")
        self.output(small("char_rnn", "--epochs 2 --resume model --log log.csv"))
        self.assertEqual(column("log.csv", "step"), list(range(1, 31)))

        rows = Path("log.csv").read_text().splitlines(keepends=True)
        Path("log.csv").write_text("".join(rows[:-1]))  # killed between the checkpoint and its row
        self.output(small("char_rnn", "--epochs 3 --resume model --log log.csv"))
        self.assertEqual(column("log.csv", "step"), list(range(1, 46)))

    def test_no_output_destroys_a_file_of_the_run(self) -> None:
        self.output(small("char_rnn", "--epochs 1 --save model"))
        Path("soft").symlink_to("model")
        Path("hard").hardlink_to("model")
        Path("dangling").symlink_to("new")
        Path("outside").write_text("abz\n")
        Path("classes/third.txt").symlink_to("../outside")
        Path("frozen").touch(mode=0o444)
        before = contents()
        for log in ("./model", "classes/../model", Path("model").resolve(), "soft", "hard"):
            self.assert_refused(f"char_rnn words.txt --resume model --log {log}", "a file of its own")
        for log in ("./new", "dangling"):
            self.assert_refused(f"char_rnn words.txt --save new --log {log}", "a file of its own")
        for output in ("classes/first.txt", "./classes//first.txt", "classes/new.txt", "outside"):
            for flag in ("--save", "--log"):
                self.assert_refused(f"classify classes {flag} {output}", "among the inputs")
        self.assert_refused("char_rnn words.txt --save ./words.txt", "among the inputs")
        self.assert_refused("char_rnn words.txt --save frozen", "read-only")
        self.assertEqual(contents(), before)

        for _ in range(2):  # its own files may lie beside the data
            self.output(
                small("classify", "--epochs 1 --save classes/model --log classes/log.csv --overwrite")
            )

    def test_resuming_on_other_text_of_the_same_alphabet_is_refused(self) -> None:
        edits = {
            "char_rnn": ("words.txt", "fff\n", "ffe\n"),
            "language_model": ("text.txt", "def\n\nabc", "def\n\nacb"),
            "classify": ("classes/first.txt", "fffx", "ffexx"),
            "g2p": ("sounds.dict", "F1 F1\n", "F1 E1\n"),
        }
        for name, (file, old, new) in edits.items():
            self.output(small(name, f"{short(name)} --save model --overwrite"))
            Path(file).write_text(FILES[file].replace("\n", "\r\n"), newline="")
            self.output(small(name, "--resume model"))
            Path(file).write_text(FILES[file].replace(old, new))
            self.assert_refused(f"{name} {SMALL[name][0]} --resume model", "its contents differ")

    def test_a_run_that_is_cut_short_can_be_resumed(self) -> None:
        flags = "--steps 200 --dropout 0.1"
        self.output(small("language_model", f"{flags} --save whole"))
        for ending, more in (("hang up", ""), ("close the log", ""), ("kill", "--save-every 0")):
            reader, writer = os.pipe()
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
            command = small("language_model", f"{flags} {more} --save part --log /dev/fd/{writer}")
            with (
                subprocess.Popen(
                    command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, pass_fds=[writer]
                ) as run,
                open(reader, "rb", 0) as log,
            ):
                os.close(writer)
                self.assertRegex(log.readline() + log.readline(), rb"\n1,")
                if ending != "close the log":
                    run.send_signal(signal.SIGHUP if ending == "hang up" else signal.SIGKILL)
                    log.readall()
            self.assertNotEqual(run.returncode, 0, ending)
            self.output(small("language_model", "--resume part --save part"))
            self.assertEqual(Path("part").read_bytes(), Path("whole").read_bytes(), ending)
            Path("part").unlink()

    def test_a_log_that_fills_up_leaves_a_checkpoint(self) -> None:
        self.output(small("char_rnn", "--epochs 1 --save model"))
        limit = 2 * Path("model").stat().st_size
        Path("log.csv").write_text("step,loss,lr,tokens,seconds" + "\n" * (limit - 100))
        result = subprocess.run(
            small("char_rnn", "--epochs 2 --resume model --log log.csv"),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        self.assertRegex(result.stderr, r"cannot write log.csv; .* --resume model\n")
        self.assertIn("30/30", self.output(small("char_rnn", "--resume model")))

    def test_a_loss_that_is_not_finite_leaves_the_checkpoint_as_it_is(self) -> None:
        self.output(small("char_rnn", "--epochs 1 --save model"))
        model = bytearray(Path("model").read_bytes())
        data_start = 8 + int.from_bytes(model[:8], "little")
        bias_start = json.loads(model[8:data_start])["head.bias"]["data_offsets"][0]
        struct.pack_into("<2f", model, data_start + bias_start, 3e38, -3e38)  # their difference overflows
        Path("model").write_bytes(model)
        before = contents()
        self.assert_refused("char_rnn words.txt --resume model --epochs 2 --save-every 0", "inf at step 16")
        self.assertEqual(contents(), before)

    @unittest.skipUnless(MPIRUN, "weft-mpi is not built")
    def test_each_process_has_its_own_dropout_and_resumes_with_it(self) -> None:
        # Two processes with the same line and the same masks would have the loss of one.
        Path("words.txt").write_text("abcdefabcdef\n" * 9)
        flags = "--layers 2 --dropout 0.5 --epochs 1 --lr 0"
        launch = [str(MPIRUN), "-n", "2"]
        self.output(small("char_rnn", f"{flags} --batch 1 --log one.csv"))
        self.output(launch + small("char_rnn", f"{flags} --batch 2 --log two.csv --save model"))
        self.assertNotEqual(column("two.csv", "loss")[0], column("one.csv", "loss")[0])

        self.output(launch + small("char_rnn", "--batch 2 --epochs 2 --log two.csv --resume model"))
        self.output(launch + small("char_rnn", f"{flags} --batch 2 --epochs 2 --log whole.csv"))
        self.assertEqual(column("two.csv", "loss"), column("whole.csv", "loss"))

    @unittest.skipUnless(MPIRUN, "weft-mpi is not built")
    def test_processes_that_are_stopped_without_save_leave_a_checkpoint(self) -> None:
        command = [str(MPIRUN), "-n", "2", *small("char_rnn", "--epochs 9999 --save-every 0")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
            assert launcher.stdout
            advice = next(line for line in launcher.stdout if "--resume" in line)
            launcher.terminate()
            launcher.communicate()
        self.output(small("char_rnn", f"--epochs 1 --resume {advice.split()[-1]}"))


if __name__ == "__main__":
    main()
