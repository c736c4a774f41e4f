"""Compiles and runs the ```cpp blocks of README.md and docs/, each in an empty folder.

A block is a whole program, or statements that are put in a function of their own. One that cannot run here
has the line `<!-- compile only: REASON -->` above it. Messages point at the lines of the Markdown files.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
INCLUDES = [*ROOT.glob("*/include"), *ROOT.glob("nn/*/include")]
BLOCK = re.compile(r"^( *<!-- compile only: [^\n]+ -->\s*\n)? *```cpp\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


@dataclass
class Block:
    place: str
    code: str
    runs: bool


def blocks_of(text: str, name: str) -> Iterator[Block]:
    for match in BLOCK.finditer(text):
        line = text.count("\n", 0, match.start(2)) + 1
        yield Block(f"{name}:{line}", f'#line {line} "{name}"\n{match[2]}', runs=match[1] is None)


def as_one_program(fragments: list[Block]) -> str:
    """It runs the fragment whose number is its argument."""
    functions = "".join(f"void block_{i}() {{\n{block.code}}}\n" for i, block in enumerate(fragments))
    calls = "".join(f"if (std::stoi(argv[1]) == {i}) block_{i}();\n" for i in range(len(fragments)))
    prelude = "#include <weft/weft.hpp>\n#include <iostream>\nusing namespace weft;\n"
    return f"{prelude}{functions}int main(int, char** argv) {{\n{calls}}}\n"


def link_flags(build: Path) -> list[str]:
    environment = os.environ | {
        "PKG_CONFIG_PATH": f"{build}/meson-uninstalled:{os.getenv('PKG_CONFIG_PATH', '')}"
    }
    flags = subprocess.check_output(["pkg-config", "--libs", "weft"], env=environment, text=True)
    return [*shlex.split(flags), f"-Wl,-rpath,{build}"]


def failures(source: str, blocks: list[Block], compiler: list[str], libraries: list[str]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/program"
        output = (
            ["-x", "none", "-o", program, *libraries] if any(b.runs for b in blocks) else ["-fsyntax-only"]
        )
        if subprocess.run([*compiler, "-x", "c++", "-", *output], input=source.encode()).returncode != 0:
            yield "a block does not compile"
            return
        for number, block in enumerate(blocks):
            if not block.runs:
                continue
            command = [program] if source == block.code else [program, str(number)]
            result = subprocess.run(
                command, cwd=tempfile.mkdtemp(dir=folder), input=b"", capture_output=True, timeout=120
            )
            if result.returncode != 0:
                yield f"{block.place}: ended with status {result.returncode}\n{result.stderr.decode()}"


def faults(blocks: list[Block], compiler: str, build: Path) -> list[str]:
    command = [*compiler.split(), *(f"-I{folder}" for folder in INCLUDES), "-std=c++20"]
    libraries = link_flags(build.resolve())
    programs = [block for block in blocks if "int main(" in block.code]
    fragments = [block for block in blocks if block not in programs]
    sources = [(as_one_program(fragments), fragments), *((block.code, [block]) for block in programs)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        found = pool.map(lambda job: list(failures(job[0], job[1], command, libraries)), sources)
        return [fault for own in found for fault in own]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=[ROOT / "README.md", *ROOT.glob("docs/*.md")])
    parser.add_argument("--build", type=Path, required=True, help="Meson's build folder")
    parser.add_argument("--compiler", default="g++")
    options = parser.parse_args()

    blocks = [
        block
        for page in options.pages
        for block in blocks_of(page.read_text(encoding="utf-8"), str(page.resolve().relative_to(ROOT)))
    ]
    found = faults(blocks, options.compiler, options.build)
    print(f"{len(blocks)} blocks, of which {sum(not block.runs for block in blocks)} are only compiled")
    sys.exit("\n".join(found) or not blocks)


if __name__ == "__main__":
    main()
