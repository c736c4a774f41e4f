"""usage: printers_test.py PRINTERS SUBJECT

Has gdb print the variables of subject.cpp. This also holds the printers to the layout of a tensor.
"""

import shutil
import subprocess
import sys

SKIPPED = 77
EXPECTED = [
    "matrix = tensor([[1, 2.5], [3, 4]], shape=[2, 2], dtype=float32, requires_grad=true)",
    "columns = tensor([[1, 3], [2.5, 4]], shape=[2, 2], dtype=float32)",
    "flags = tensor([true, false], shape=[2], dtype=boolean)",
    "counts = tensor([0, 1, ..., 998, 999], shape=[1000], dtype=int64)",
    "none = tensor(undefined)",
    "shape = [2, 2]",
]


def main() -> int:
    printers, subject = sys.argv[1:]
    if shutil.which("gdb") is None:
        print("skipped: gdb is not installed")
        return SKIPPED
    commands = [f"source {printers}", "run", "frame function main", "info locals"]
    options = [word for command in commands for word in ("-ex", command)]
    gdb = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", *options, subject]
    output = subprocess.run(
        gdb, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    ).stdout
    print(output)
    if "ptrace" in output and "SIGTRAP" not in output:
        print("skipped: this system does not let gdb trace a program")
        return SKIPPED
    missing = [line for line in EXPECTED if line not in output.splitlines()]
    for line in missing:
        print(f"missing: {line}")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
