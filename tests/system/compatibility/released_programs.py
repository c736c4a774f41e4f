"""Builds a release's own tests and examples against today's library, and runs them."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from releases import COMPILER, CORES, ROOT, Release, include_folders, write_if_changed

FOLDERS = ["examples", "tests/support", "tests/engine", "tests/ops", "tests/nn", "tests/op_table"]
# These helpers are written against the library's internals, so the released tests get today's.
TODAYS_HELPERS = ["tests/support/counting_backend.hpp", "tests/support/memory.hpp"]
# Internals that a released helper calls, with the names that they have today.
RENAMED = {"detail::copied": "detail::unrecorded_copy"}
SKIPPED = 77


def public_part(text: str) -> str:
    """Without the test cases that reach into the library. The switch to the plain twins stays."""

    def blank(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n")

    def unless_internal(case: re.Match[str]) -> str:
        return blank(case) if re.search(r"detail::(?!PlainTwins)", case[0]) else case[0]

    text = re.sub(r'^#include "(engine|ops|nn)/(?!src/twin.hpp).*\n', blank, text, flags=re.MULTILINE)
    return re.sub(r"^TEST_CASE\(.*?^}\n", unless_internal, text, flags=re.MULTILINE | re.DOTALL)


def copy_sources(release: Release, source: Path, work: Path) -> None:
    for path in (path for folder in FOLDERS for path in (source / folder).rglob("*")):
        name = path.relative_to(source)
        if path.suffix in (".cpp", ".hpp") and str(name) not in TODAYS_HELPERS:
            text = public_part(path.read_text())
            for old, new in RENAMED.items():
                text = text.replace(old, new)
            for excuse in release.excused:
                text = text.replace(excuse.statement, "")
            write_if_changed(work / name, text)
        elif path.suffix == ".safetensors":
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(path.read_bytes())


def write_ninja_file(source: Path, work: Path, build: Path) -> list[Path]:
    """Gives the test programs. Each source with a `main` or with test cases is a program."""
    folders = " ".join(f"-I{folder}" for folder in [work, ROOT, *include_folders(ROOT)])
    flags = f"-std=c++20 -w {folders} -DWEFT_OP_HEADERS='\"{source}/ops/include/weft\"'"
    lines = [
        f"rule compile\n  command = {COMPILER} {flags} -MD -MF $out.d -o $out -c $in\n  depfile = $out.d",
        f"rule link\n  command = {COMPILER} $in -o $out -L{build} -Wl,-rpath,{build} -lweft -lfmt -pthread",
    ]
    lines += [f"build {path}.o: compile {path}" for path in work.rglob("*.cpp")]

    def link(main: Path, *others: Path) -> str:
        objects = " ".join(f"{path}.o" for path in [main, *others])
        return f"build {main.with_suffix('')}: link {objects}"

    tests = sorted(work.glob("tests/*/*_test.cpp"))
    for test in tests:
        helpers = [path for path in test.parent.glob("*.cpp") if path not in tests]
        lines.append(link(test, work / "tests/support/main.cpp", *helpers))
    lines += [link(example, *work.glob("examples/common/*.cpp")) for example in work.glob("examples/*.cpp")]
    write_if_changed(work / "build.ninja", "\n".join(lines) + "\n")
    return [test.with_suffix("") for test in tests]


def failures_of(program: Path) -> list[tuple[str, str]]:
    """Each failed assertion of a Catch2 program, with the name of its test case."""
    report = program.with_suffix(".xml")
    status = subprocess.run([program, "-r", "xml", "-o", report], capture_output=True).returncode
    if status in (0, SKIPPED):
        return []
    try:
        cases = list(ElementTree.parse(report).iter("TestCase"))
    except ElementTree.ParseError:
        cases = []
    failures = [
        (case.attrib["name"], f"line {node.get('line')}: {' '.join(' '.join(node.itertext()).split())}")
        for case in cases
        for node in case.iter()
        if node.get("success") == "false" or node.tag in ("Exception", "FatalErrorCondition", "Failure")
        if node.tag != "OverallResult"
    ]
    return failures or [(program.name, f"ended with status {status}")]


def failures_of_examples(source: Path, work: Path) -> list[tuple[str, str]]:
    command = [
        sys.executable,
        str(source / "tests/examples/examples_test.py"),
        str(work / "examples/char_rnn"),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    failures = re.findall(r"^(?:FAIL|ERROR): (\w+)(.*?)\n\n", result.stderr, flags=re.MULTILINE | re.DOTALL)
    return failures or ([("examples_test.py", result.stderr)] if result.returncode != 0 else [])


def faults(release: Release, build: Path) -> Iterator[str]:
    source, work = release.source(build), release.work(build) / "programs"
    copy_sources(release, source, work)
    tests = write_ninja_file(source, work, build)
    if subprocess.run(["ninja", "--quiet", "-C", work, "-k", "0", "-j", str(CORES)]).returncode != 0:
        yield "a released program no longer compiles"
        return

    with ThreadPoolExecutor(CORES) as pool:
        examples = pool.submit(failures_of_examples, source, work)
        failures = [failure for own in [*pool.map(failures_of, tests), examples.result()] for failure in own]
    for test, failure in failures:
        if not release.excuses(test, failure):
            yield f'"{test}" fails, {failure[:1000]}'
    for excuse in release.excused:
        state = "excused" if excuse.statement or excuse.test in dict(failures) else "needs no excuse here"
        print(f'{state}: "{excuse.test}": {excuse.reason}')
