"""Runs clang-tidy once over each C++ file of a build, however many targets compile it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

build = Path(sys.argv[1]).resolve()
commands = {}
for command in json.loads((build / "compile_commands.json").read_text()):
    source = (build / command["file"]).resolve()
    # Generated sources include the real ones: in groups, or as kernels for the emulator.
    is_wrapper = "-unity" in source.name or "weft-cuda-emulated" in command["output"]
    if is_wrapper or not source.is_relative_to(build):
        # clang-tidy refuses a flag that only g++ has.
        command["command"] = command["command"].replace("-fno-reorder-blocks-and-partition", "")
        commands[source.read_text()] = command

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "compile_commands.json").write_text(json.dumps(list(commands.values())))
    jobs = str(len(os.sched_getaffinity(0)))
    sys.exit(subprocess.call(["run-clang-tidy-22", "-quiet", "-j", jobs, "-p", folder, *sys.argv[2:]]))
