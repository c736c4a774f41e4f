"""Turns a public header into Doxygen's input, so that the headers themselves need no Doxygen commands.

- A header becomes one page, under the `//` comment at its top.
- A `///` comment also covers the functions straight below its own, up to a blank line.
- An options struct is shown as a table, also beside each function that takes it. A field without a comment
  has that of the last field of its name and type in the header.
- `/// For Weft's own use.` hides what follows, up to a blank line.
"""

import re
import sys
from collections.abc import Iterator

OWN_USE = re.compile(r"^( +)/// For Weft's own use\.\n(\1.+\n)*", re.MULTILINE)
NAMESPACE_START = re.compile(r"^namespace (?!.*detail).*\{$", re.MULTILINE)
NAMESPACE_END = re.compile(r"^\}  // namespace (?!.*detail)", re.MULTILINE)
OPENS_SCOPE = re.compile(r"\s*(template <.*>\s*)?(namespace|class|struct|enum) [^;]*\{$")
FUNCTION = re.compile(r"\s*(?!using )(template <.*>)?[^;={]*(operator\S+|\w)\(")
# What would only clutter a page, such as the functions that copy, move and destroy.
BOILERPLATE = re.compile(
    r"= delete;|friend |operator \w+Options|~\w+\(\)|(\w+)(& operator=)?\((const )?\1&&?( other)?\)"
)
OPTIONS = re.compile(r"^struct (\w+Options) \{\n(.*?)^\};", re.MULTILINE | re.DOTALL)
FIELD = re.compile(
    r"(?P<above>(?: */// .*\n)*)"
    r"(?P<declaration>  (?!operator)(?P<type>[\w:]+(?:<[^;]*>)?\*?)\s+(?P<name>\w+)"
    r"(?: =\s+)?(?P<default>.*?);)"
    r"(?P<beside>(?:\s*///< .*)*)\n"
)


def with_fields_explained(header: str) -> str:
    """Gives each field of an options struct its meaning on its own line."""
    meanings: dict[tuple[str, ...], str] = {}

    def explained(field: re.Match[str]) -> str:
        if own := re.sub("///<?", "", field["above"] + field["beside"]):
            meanings[field.group("type", "name")] = " ".join(own.split())
        meaning = meanings.get(field.group("type", "name"))
        return f"{field['declaration']}  ///< {meaning}\n" if meaning else field[0]

    return OPTIONS.sub(lambda options: FIELD.sub(explained, options[0]), header)


def option_tables(header: str) -> Iterator[tuple[str, str]]:
    """Each options struct's name, and its fields as a Markdown table."""
    for name, body in OPTIONS.findall(with_fields_explained(header)):
        if re.search(r"^  (?!operator)\w", FIELD.sub("", body), re.MULTILINE):
            sys.exit(f"{name}: expected each field as `type name = default;`")
        table = "\n| option, in this order | type | default | meaning |\n| --- | --- | --- | --- |\n"
        for field in FIELD.finditer(body):
            option = f"<tt>.%{field['name']}</tt>"  # with %, `dropout` is no link to the op
            meaning = field["beside"].replace("///<", "").strip().replace("|", r"\|")
            table += f"| {option} | `{field['type']}` | `{field['default']}` | {meaning} |\n"
        for own_name in [name, *re.findall(rf"^using (\w+) = {name};", header, re.MULTILINE)]:
            yield own_name, table


def statements(header: str) -> Iterator[str]:
    """The lines, joined where a declaration or a function's body spans several."""
    text = code = ""
    for line in header.splitlines(keepends=True):
        text += line
        code = (code + " " + line.split("//")[0]).strip()
        is_whole = code.endswith((";", "}")) and code.count("{") <= code.count("}")
        if not code or code.startswith("#") or code.endswith(":") or is_whole or OPENS_SCOPE.match(code):
            yield text
            text = code = ""


def as_comment(text: str) -> str:
    return "".join(f"/// {line}\n" for line in text.splitlines())


def with_comments_spelled_out(header: str, tables: dict[str, str]) -> Iterator[str]:
    comment, is_used = "", False
    for statement in statements(header):
        if statement.lstrip().startswith("///"):
            comment, is_used = ("" if is_used else comment) + statement.lstrip(), False
        elif BOILERPLATE.search(statement.split("//")[0]) and (is_used or not comment):
            continue
        elif not statement.lstrip().startswith("// "):
            if not statement.strip() or (is_used and not FUNCTION.match(statement)):
                comment = ""
            options = re.search(r"(?:^struct (\w+) \{|(\w+)&? options\b)", statement)
            table = tables.get(options[1] or options[2], "") if options else ""
            # Without the blank line, Doxygen joins a comment to a `///<` on the line before.
            yield "\n" + comment + as_comment(table) + statement
            is_used = True


def reference_page(header: str, include: str, parent: str, tables: dict[str, str]) -> str:
    group = re.sub(r"\W", "_", include.removesuffix(".hpp"))
    top, body = header.split("#pragma once\n", 1)
    top = re.sub(r"^// ?", "", top, flags=re.MULTILINE)
    body = re.sub(r"\[\[[\w:, ]+\]\] ", "", OWN_USE.sub("", with_fields_explained(body)))
    body = "".join(with_comments_spelled_out(body, tables))
    body = NAMESPACE_START.sub(rf"\g<0>\n/// @addtogroup {group}\n/// @{{\n", body)
    body = NAMESPACE_END.sub(r"/// @}\n\g<0>", body)
    title = include.removeprefix("weft/")
    head = as_comment(f"@defgroup {group} {title}\n@ingroup {parent}\n{top}\n`#include <{include}>`")
    return f"{head}\n{body}"
