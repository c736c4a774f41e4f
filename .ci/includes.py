"""Checks that includes point one way: nn -> ops -> engine, and cuda -> engine and the kernels' contracts.

nn/ may use no more of ops/ than a user can, so that whatever it builds, a user can build too.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_INCLUDE = {
    "engine": ("engine/",),
    "ops/kernels": ("engine/", "ops/kernels/"),
    "ops/cpu": ("engine/", "ops/kernels/", "ops/cpu/", "ops/include/weft/cpu.hpp"),
    "ops/include": ("engine/", "ops/include/"),
    "ops/src": ("engine/", "ops/include/", "ops/kernels/", "ops/src/"),
    "nn/src/layers": ("engine/include/", "ops/include/", "nn/"),
    "nn/src/decoding": ("engine/include/", "ops/include/", "nn/"),
    "nn": ("engine/", "ops/include/", "nn/"),
    "cuda": ("engine/", "ops/kernels/", "cuda/"),
    "examples": (
        "engine/include/",
        "ops/include/",
        "nn/include/",
        "nn/mpi/include/",
        "cuda/include/",
        "examples/",
    ),
}
UMBRELLA = Path("nn/include/weft/weft.hpp")
INCLUDE_FOLDERS = [
    folder for layer in ("engine", "ops", "nn", "cuda") for folder in Path(layer).rglob("include")
]


def includes(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', file.read_text(encoding="utf-8"), re.MULTILINE)


def locate(name: str, file: Path) -> Path | None:
    """The file of ours that `#include name` means, or None for another project's header."""
    for folder in [file.parent, Path(), *INCLUDE_FOLDERS]:
        if (folder / name).is_file():
            return (folder / name).resolve().relative_to(Path.cwd())
    return None


def is_public(file: Path) -> bool:
    return "include" in file.parts


def wrong_includes(file: Path) -> Iterator[str]:
    layer = next(layer for layer in MAY_INCLUDE if file.is_relative_to(layer))
    for name in includes(file):
        header = locate(name, file)
        if header is None:
            is_standard = re.fullmatch("[a-z_]+", name)
            if is_public(file) and not is_standard:
                yield f"{file}: a public header includes the third-party {name}"
        elif not header.as_posix().startswith(MAY_INCLUDE[layer]):
            yield f"{file}: {layer} may not include {header}"
        elif is_public(file) and not is_public(header):
            yield f"{file}: a public header includes the private {header}"


def code_of(file: Path) -> str:
    return re.sub(r'//.*|"(?:[^"\\\n]|\\.)*"', "", file.read_text(encoding="utf-8"))


def detail_names(layer: str) -> set[str]:
    """What a layer's public headers declare in `weft::detail`."""
    names = set()
    for header in Path(layer, "include").rglob("*.hpp"):
        for body in re.findall(
            r"^namespace (?:weft::)?detail \{$(.*?)^\}(?:  |$)(?!;)", code_of(header), re.S | re.M
        ):
            names |= set(re.findall(r"^(?:struct|class|enum class|concept|using) (\w+)", body, re.M))
            names |= set(re.findall(r"^(?!template)\w[^(=\n]* (\w+)\(", body, re.M))
    return names


def details_of_ops_in_nn() -> Iterator[str]:
    private = detail_names("ops") - detail_names("engine") - detail_names("nn")
    for file in Path("nn").rglob("*.[ch]pp"):
        # `using namespace detail` hides the prefix. A name of several words is then no coincidence.
        used = re.findall(r"(?<=detail::)\w+|\b\w+[_A-Z]\w+", code_of(file))
        for name in private.intersection(used):
            yield f"{file}: nn may not use detail::{name} of ops"


def missing_from_umbrella() -> Iterator[str]:
    listed = {locate(name, UMBRELLA) for name in includes(UMBRELLA)} | {UMBRELLA}
    for layer in ("engine", "ops", "nn"):
        for header in Path(layer, "include").rglob("*.hpp"):
            if "detail" not in header.parts and header not in listed:
                yield f"{UMBRELLA}: lacks {header}"


if __name__ == "__main__":
    files = {file for layer in MAY_INCLUDE for file in Path(layer).rglob("*.[ch][pu]*")}
    faults = [fault for file in files for fault in wrong_includes(file)]
    faults += [*details_of_ops_in_nn(), *missing_from_umbrella()]
    sys.exit("\n".join(sorted(faults)) or None)
