"""Builds the site: the README, the manual and a reference of the public headers. Fails on a broken link."""

import argparse
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from html import escape, unescape
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reference import option_tables, reference_page

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
PARTS = {
    "engine": "Tensors and gradients",
    "ops": "Ops",
    "nn": "Modules, optimizers and files",
    "cuda": "CUDA",
}
CODE_BLOCK = re.compile(r"(^ *```.*?^ *```)", re.MULTILINE | re.DOTALL)
CONTENTS_ROW = re.compile(r"^\| \[(.+?)\]\(docs/(\w+)\.md\)", re.MULTILINE)
HEADING = re.compile(r"^(?P<level>#+) (?P<title>.+)", re.MULTILINE)
LINK = re.compile(r"(?P<image>!)?\[(?P<text>[^\]]+)\]\((?!\w+:)(?P<target>[^()\s]+)\)")


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def stage_headers(sources: Path) -> None:
    headers = {
        path: path.read_text(encoding="utf-8")
        for part in PARTS
        for path in (ROOT / part).glob("**/include/weft/**/*.hpp")
        if path.parent.name != "detail" and path.name != "weft.hpp"
    }
    tables = dict(table for text in headers.values() for table in option_tables(text))
    write(
        sources / "parts.dox",
        "".join(f"/// @defgroup part_{part} {title}\n\n" for part, title in PARTS.items()),
    )
    for path, text in headers.items():
        include = path.as_posix().rpartition("/include/")[2]
        part = path.relative_to(ROOT).parts[0]
        write(sources / include, reference_page(text, include, f"part_{part}", tables))


def page_name(page: Path) -> str:
    return "index" if page.name == "README.md" else page.stem


def stage_page(page: Path, sources: Path, site: Path) -> None:
    """Doxygen's anchors are global, so each heading gets GitHub's anchor after the name of its page."""
    slugs: Counter[str] = Counter()

    def labelled(heading: re.Match[str]) -> str:
        slug = re.sub(r"[^\w -]", "", heading["title"].lower()).replace(" ", "-")
        slugs[slug] += 1
        if heading["level"] == "#":
            return heading[0] if page.name == "README.md" else f"{heading[0]} {{#{page.stem}}}"
        repeat = f"-{slugs[slug] - 1}" if slugs[slug] > 1 else ""
        return f"{heading[0]} {{#{page_name(page)}-{slug}{repeat}}}"

    def published(link: re.Match[str]) -> str:
        path, _, anchor = link["target"].partition("#")
        target = page.parent / path if path else page
        if not target.is_file():
            sys.exit(f"{page.relative_to(ROOT)}: the link to {path} leads to no file")
        if target.suffix == ".md":
            name = f"{page_name(target)}.html" + (f"#{page_name(target)}-{anchor}" if anchor else "")
        else:
            name = target.name if link["image"] else f"{target.name}.txt"  # which a browser shows
            shutil.copy(target, site / name)
        if link["image"]:
            return f'<img src="{name}" alt="{escape(link["text"])}">'
        return f'<a href="{name}">{link["text"]}</a>'

    pieces = CODE_BLOCK.split(page.read_text(encoding="utf-8"))
    for i in range(0, len(pieces), 2):
        # The README's table of pages gives the site its contents, in order.
        prose = CONTENTS_ROW.sub(r'| @subpage \2 "\1"', pieces[i])
        pieces[i] = HEADING.sub(labelled, LINK.sub(published, prose))
    write(sources / page.relative_to(ROOT), "".join(pieces))


def broken_links(site: Path) -> Iterator[str]:
    """Doxygen reports only the links that it resolves itself, so every link of its result is followed too."""
    pages = {path.name: path.read_text(encoding="utf-8") for path in site.glob("*.html")}
    for name, page in pages.items():
        for link in set(re.findall(r'<\w+ [^<>]*?\b(?:href|src|data)="([^"]*)"', page)):
            url = urlsplit(unescape(link))
            target = unquote(url.path) or name
            if url.scheme:
                continue
            if not (site / target).is_file():
                yield f"{name}: the link to {link} leads to no file"
            elif url.fragment and f'id="{unquote(url.fragment)}"' not in pages.get(target, ""):
                yield f"{name}: the link to {link} leads to no heading"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="gets the site, in docs/html")
    parser.add_argument("--doxygen", default="doxygen")
    options = parser.parse_args()

    output = options.build / "docs"
    sources, site = output / "sources", output / "html"
    shutil.rmtree(output, ignore_errors=True)
    site.mkdir(parents=True)
    shutil.copytree(HERE / "site", sources)
    stage_headers(sources)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        stage_page(page, sources, site)

    status = subprocess.run([options.doxygen], cwd=sources).returncode
    if faults := "\n".join(sorted(broken_links(site))) or status:
        sys.exit(faults)
    print(f"The site is at {(site / 'index.html').resolve().as_uri()}")


if __name__ == "__main__":
    main()
