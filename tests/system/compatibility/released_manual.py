"""Holds today's library and examples to a release's README and manual, as git's history has them."""

import io
import os
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

from stored_files import INPUTS, run

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "tests/system/docs"))
import run_blocks  # noqa: E402

MPIRUN_FLAGS = {"--bind-to"}

Texts = dict[str, str]  # by path


def released_texts(commit: str) -> Texts:
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit, "README.md", "docs/*.md", "*/include/weft/*"],
        stdout=subprocess.PIPE,
    )
    if archive.returncode != 0:
        sys.exit(f"compatibility: needs commit {commit}; try 'git fetch --unshallow'")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tree:
        return {entry.name: file.read().decode() for entry in tree if (file := tree.extractfile(entry))}


def failed_programs(build: Path, pages: Texts, broken: dict[str, str], changelog: str) -> Iterator[str]:
    blocks = [block for name, text in pages.items() for block in run_blocks.blocks_of(text, name)]
    for place, step in broken.items():
        if place not in (block.place for block in blocks):
            yield f"{place} is listed as broken, but no program starts there"
        if not step or step not in changelog:
            yield f"{place} is listed as broken, but the changelog lacks its step '{step}'"
    kept = [block for block in blocks if block.place not in broken]
    yield from run_blocks.faults(kept, os.environ.get("CXX", "g++") + " -w", build)


def declared_names(headers: Texts) -> set[str]:
    code = "".join(text for path, text in headers.items() if "/detail/" not in path)
    code = re.sub(r"^namespace (weft::)?detail {$.*?^}(?!;)", "", code, flags=re.DOTALL | re.MULTILINE)
    code = re.sub(r"//.*", "", code)
    code = re.sub(r"\((?:[^()]|\([^()]*\))*\)", " ", code)  # no program names a parameter
    return set(re.findall(r"\w+", code))


def lost_names(pages: Texts, headers: Texts, changelog: str) -> Iterator[str]:
    """Many options stand only in the manual's sentences and tables, where nothing compiles them."""
    today = {str(path): path.read_text() for folder in run_blocks.INCLUDES for path in folder.rglob("*.hpp")}
    gone = declared_names(headers) - declared_names(today) - quoted_names(changelog)
    for page, text in pages.items():
        for name in sorted(gone & quoted_names(text)):
            yield f"{page} names `{name}`, which is gone from the headers and is not in the changelog"


def quoted_names(markdown: str) -> set[str]:
    prose = re.sub(r"```.*?```", "", markdown, flags=re.DOTALL)
    return {name for code in re.findall(r"`([^`]+)`", prose) for name in re.findall(r"\w+", code)}


def lost_flags(build: Path, page: str, changelog: str) -> Iterator[str]:
    flag = r"--[a-z][\w-]*"
    offered = {name: set(re.findall(flag, run(build / "examples" / name, "--help"))) for name in INPUTS}
    for line in page.splitlines():
        # A command's flags are its example's. Any other is one that the examples share.
        command = re.search(rf"\b({'|'.join(INPUTS)})( [^`]*)", line)
        known = offered[command[1]] if command else set().union(*offered.values())
        for name in set(re.findall(flag, command[2] if command else line)) - known - MPIRUN_FLAGS:
            if f"`{name}`" not in changelog:
                yield f"docs/examples.md shows {name}, which is gone and is not in the changelog"


def faults(build: Path, commit: str, broken: dict[str, str]) -> Iterator[str]:
    texts = released_texts(commit)
    # The page for contributors describes Weft's insides, which are no part of the promise.
    pages = {
        path: text for path, text in texts.items() if path.endswith(".md") and "architecture" not in path
    }
    headers = {path: text for path, text in texts.items() if path.endswith(".hpp")}
    changelog = " ".join((ROOT / "docs/changelog.md").read_text().split())
    yield from failed_programs(build, pages, broken, changelog)
    yield from lost_names(pages, headers, changelog)
    yield from lost_flags(build, pages["docs/examples.md"], changelog)
