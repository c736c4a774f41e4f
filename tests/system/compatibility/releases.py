"""The list in releases.toml, and what all checks share."""

import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
COMPILER = os.environ.get("CXX", "g++")
CORES = len(os.sched_getaffinity(0))


@dataclass
class Excuse:
    test: str
    reason: str
    mentions: list[str] = field(default_factory=lambda: [""])
    statement: str = ""


@dataclass
class Release:
    version: str
    commit: str
    excused: list[Excuse]

    @property
    def files(self) -> Path:
        return HERE / self.version

    def work(self, build: Path) -> Path:
        return build / "compatibility" / self.commit

    def source(self, build: Path) -> Path:
        """The release's tree, taken from git's history."""
        folder = self.work(build) / "source"
        if not (folder / "meson.build").exists():
            archive = subprocess.run(["git", "-C", ROOT, "archive", self.commit], stdout=subprocess.PIPE)
            if archive.returncode != 0:
                sys.exit(f"compatibility: needs commit {self.commit}; try 'git fetch --unshallow'")
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        return folder

    def excuses(self, test: str, failure: str) -> bool:
        own = [one for one in self.excused if one.test == test and not one.statement]
        return any(text in failure for one in own for text in one.mentions)


def releases() -> list[Release]:
    entries = tomllib.loads((HERE / "releases.toml").read_text())["release"]
    return [
        Release(**entry | {"excused": [Excuse(**one) for one in entry.get("excused", [])]})
        for entry in entries
    ]


def include_folders(root: Path) -> list[Path]:
    return sorted([*root.glob("*/include"), *root.glob("nn/*/include")])


def write_if_changed(path: Path, text: str) -> None:
    """Keeps the time of a file that is the same, so that it is not compiled again."""
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
