"""Tests how ./run configures a build, on machines that stand-in programs play."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def nvcc_of(version: str) -> str:
    return (
        f'[ "$1" != --version ] || echo "Cuda compilation tools, release {version}, V{version}.1"\n'
        '[ "$1" != --list-gpu-arch ] || printf "compute_%s\\n" 75 80 100 90'
    )


WORKING = {
    "apt-get": "exit 1",
    "dpkg-query": "echo installed",
    "meson": '[ "$1" = --version ] && exec echo 1.0.1\n'
    'echo "$*" >> "$ROOT/setups"; mkdir -p "$ROOT/build"; touch "$ROOT/build/build.ninja"',
    "ninja": 'mkdir -p "$ROOT/build/examples" && ln -sf /bin/true "$ROOT/build/examples/hello"',
    "nvcc": nvcc_of("13.0"),
    "nvidia-smi": "echo 7.5",
}


def run(programs: dict[str, str], command: str = "hello") -> tuple[int, str, str]:
    """The status, the messages, and the arguments of each `meson setup` that worked."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in ("bin", "examples", "tests/cuda"):
            (root / name).mkdir(parents=True)
        for name in ("run", "tests/cuda/gpu-check"):
            shutil.copy(ROOT / name, root / name)
        (root / "examples/hello.cpp").write_text("int main() {}\n")
        (root / "setups").touch()
        for name, script in (WORKING | programs).items():
            (root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (root / "bin" / name).chmod(0o755)
        environment = os.environ | {"PATH": f"{root}/bin:{os.environ['PATH']}", "ROOT": folder}
        result = subprocess.run(
            [root / "run", *command.split()], env=environment, capture_output=True, text=True
        )
        return result.returncode, result.stderr, (root / "setups").read_text()


class Configuring(unittest.TestCase):
    def assert_cuda_is_off(self, programs: dict[str, str], reason: str) -> None:
        status, messages, setup = run(programs)
        self.assertEqual(status, 0, messages)
        self.assertRegex(messages, f"^run: CUDA is off, as .*{reason}.*\n$")
        self.assertNotIn("cuda=enabled", setup)

    def test_it_builds_for_the_gpus_present(self) -> None:
        for gpus, architectures in (("7.5", "75"), ("9.0 7.5 9.0", "75,90"), ("12.0", "100")):
            status, messages, setup = run({"nvidia-smi": f"printf '%s\\n' {gpus}"})
            self.assertEqual((status, messages), (0, ""))
            self.assertIn(f"-Dcuda=enabled -Dgpu_architectures={architectures} ", setup)

    def test_gpu_check_builds_for_the_gpu_present(self) -> None:
        status, messages, setup = run({}, "gpu-check build")
        self.assertEqual((status, messages), (0, ""))
        self.assertIn("-Dcuda=enabled -Dgpu_architectures=75 -Dmpi=disabled ", setup)

    def test_gpu_check_says_why_it_cannot_build(self) -> None:
        status, messages, setup = run({"nvcc": nvcc_of("12.2")}, "gpu-check build")
        self.assertEqual((status, setup), (1, ""))
        self.assertIn("needs nvcc 12.4", messages)

    def test_nvcc_is_judged_by_its_own_version(self) -> None:
        for version in ("11.8", "12.0", "12.3"):
            self.assert_cuda_is_off({"nvcc": nvcc_of(version)}, f"12.4 or later, .* is {version}")
        for version in ("12.4", "12.10", "13.0"):
            self.assertIn("cuda=enabled", run({"nvcc": nvcc_of(version)})[2])

    def test_without_a_gpu_nothing_is_said(self) -> None:
        status, messages, setup = run({"nvidia-smi": "echo 'No devices were found'; exit 6"})
        self.assertEqual((status, messages), (0, ""))
        self.assertNotIn("cuda=enabled", setup)

    def test_a_gpu_that_nvcc_has_dropped(self) -> None:
        self.assert_cuda_is_off({"nvidia-smi": "echo 6.1"}, "compute capability 6.1")

    def test_an_nvcc_without_cpp20(self) -> None:
        nvcc = "echo \"nvcc fatal : Value 'c++20' is not defined for option 'std'\" >&2; exit 1"
        self.assert_cuda_is_off({"nvcc": nvcc}, "is not defined")

    def test_a_toolkit_that_meson_cannot_use(self) -> None:
        refusal = 'case "$*" in *cuda=enabled*) echo "ERROR: Dependency cuda not found"; exit 1;; esac\n'
        self.assert_cuda_is_off({"meson": refusal + WORKING["meson"]}, "Dependency cuda not found")

    def test_an_old_meson_gets_one_line(self) -> None:
        status, messages, _ = run({"meson": "echo 0.61.2"})
        self.assertEqual(status, 1)
        self.assertRegex(messages, "^run: needs Meson 1.0 or later, but found 0.61.2; .*pip install.*\n$")


if __name__ == "__main__":
    unittest.main()
