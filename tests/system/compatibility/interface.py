"""Compares a release's public headers with today's, as clang reads them."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from releases import ROOT, Release, include_folders, write_if_changed

Node = dict[str, Any]  # of clang's syntax tree

FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl")


def headers(root: Path) -> set[str]:
    paths = (path.relative_to(folder) for folder in include_folders(root) for path in folder.rglob("*.hpp"))
    return {str(path) for path in paths if "detail" not in path.parts}


def includes(names: set[str]) -> str:
    return "".join(f"#include <{name}>\n" for name in sorted(names))


def clang(root: Path, source: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    folders = [f"-I{folder}" for folder in include_folders(root)]
    command = ["clang++-22", "-std=c++20", "-fsyntax-only", "-w", *folders, *flags, str(source)]
    return subprocess.run(command, capture_output=True, text=True)


def children(node: Node, *kinds: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child.get("kind") in kinds]


def texts_under(node: Node, key: str) -> Iterator[Any]:
    if key in node:
        yield node[key]
    for child in node.get("inner", []):
        yield from texts_under(child, key)


def described(field: Node) -> str:
    """A field's type, name and default. A default of zero is the same as none."""
    literals = [str(value) for value in texts_under(field, "value") if value not in (False, "0")]
    names = [declaration["name"] for declaration in texts_under(field, "referencedDecl")]
    default = " ".join([*texts_under(field, "opcode"), *literals, *names])
    return f"{field['type']['qualType']} {field['name']}{f' = {default}' if default else ''}"


class Interface:
    """The public declarations of a tree, by their qualified names."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.lists: dict[str, list[str]] = {}  # the fields of aggregates, and the values of enums
        self.may_grow: set[str] = set()
        self.functions: dict[str, list[Node]] = defaultdict(list)
        self.uses: list[str] = []  # C++ that compiles as long as the declarations stand

        write_if_changed(scratch, includes(headers(root)))
        dump = clang(root, scratch, "-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=weft")
        if dump.returncode != 0:
            raise SystemExit(dump.stderr)
        for node in json.loads("[" + dump.stdout.replace("}\n{", "},{") + "]"):
            if node["kind"] == "NamespaceDecl":
                self.read_namespace(node, node["name"])

    def read_namespace(self, namespace: Node, scope: str) -> None:
        for node in namespace.get("inner", []):
            name = f"{scope}::{node.get('name')}"
            if node["kind"] == "NamespaceDecl" and node["name"] != "detail":
                self.read_namespace(node, name)
            elif node["kind"] == "EnumDecl":
                self.lists[name] = [value["name"] for value in children(node, "EnumConstantDecl")]
                self.may_grow.add(name)
            elif node["kind"] == "ClassTemplateDecl":
                self.read_aggregate(children(node, "CXXRecordDecl")[0], name)
            elif node["kind"] == "CXXRecordDecl" and node.get("completeDefinition"):
                self.read_aggregate(node, name)
                self.read_class(node, scope)
            elif node["kind"] in ("FunctionDecl", "FunctionTemplateDecl"):
                self.functions[name].append(node)
                self.use(scope, [f"using {name};", *calls(node, node["name"])])
            elif node["kind"] == "UsingDecl" and node["name"] in self.lists:  # a type that moved
                self.lists[f"{scope}::{node['name'].split('::')[-1]}"] = self.lists[node["name"]]
            elif node["kind"] in ("TypeAliasDecl", "VarDecl", "ConceptDecl"):
                self.use(scope, [f"using {name};"])

    def read_aggregate(self, record: Node, name: str) -> None:
        if record.get("definitionData", {}).get("isAggregate"):
            self.lists[name] = [described(field) for field in children(record, "FieldDecl")]
            if name.endswith("Options"):  # users take any other apart with structured bindings
                self.may_grow.add(name)

    def read_class(self, record: Node, scope: str) -> None:
        owner, instance = record["name"], f"std::declval<{record['name']}&>()"
        is_public = record["tagUsed"] == "struct"
        statements = []
        for member in record["inner"]:
            kind, name = member["kind"], member.get("name")
            if kind == "AccessSpecDecl":
                is_public = member["access"] == "public"
            elif not is_public or member.get("isImplicit") or is_internal(member):
                continue
            elif kind in ("CXXRecordDecl", "EnumDecl", "TypeAliasDecl"):
                statements.append(f"using {name} = {owner}::{name};")
            elif kind == "FieldDecl":
                statements.append(f"using field_{name} = decltype({instance}.{name});")
            elif kind == "CXXMethodDecl":
                is_temporary = member["type"]["qualType"].removesuffix(" noexcept").endswith("&&")
                statements += calls(
                    member, f"{f'std::move({instance})' if is_temporary else instance}.{name}"
                )
            elif kind == "CXXConstructorDecl" and not record["definitionData"].get("isAbstract"):
                statements += calls(member, owner)
        self.use(scope, statements)

    def use(self, scope: str, statements: list[str]) -> None:
        self.uses.append("\n".join([f"namespace {scope}::use_{len(self.uses)} {{", *statements, "}\n"]))


def is_internal(member: Node) -> bool:
    return any("For Weft's own use" in text for text in texts_under(member, "text"))


def calls(function: Node, callee: str) -> Iterator[str]:
    """A call with each number of arguments that the function takes."""
    is_deleted = function.get("explicitlyDeleted")
    if function["kind"] not in FUNCTIONS or is_deleted or "detail::" in function["type"]["qualType"]:
        return
    parameters = children(function, "ParmVarDecl")
    arguments = [f"std::declval<{parameter['type']['qualType']}>()" for parameter in parameters]
    required = sum("init" not in parameter for parameter in parameters)
    for count in range(required, len(parameters) + 1):
        call = f"{callee}({', '.join(arguments[:count])})"
        yield f"static_assert(sizeof(std::type_identity<decltype({call})>));"


def is_passed_by_name(overloads: list[Node]) -> bool:
    """Whether it is a lone function of one tensor, as in `Sequential{linear, relu}`."""
    return [node.get("type", {}).get("qualType") for node in overloads] == ["Tensor (const Tensor &)"]


def faults(release: Release, build: Path) -> Iterator[str]:
    source, work = release.source(build), release.work(build)
    for header in sorted(headers(source) - headers(ROOT)):
        yield f"<{header}> is gone"
    old, new = Interface(source, work / "released.cpp"), Interface(ROOT, work / "today.cpp")

    for name, before in old.lists.items():
        now = new.lists.get(name, [])
        if (now[: len(before)] if name in old.may_grow else now) != before:
            rule = "may grow only at its end" if name in old.may_grow else "may not change"
            yield f"{name} {rule}\n  released: {'; '.join(before)}\n  today:    {'; '.join(now)}"

    for name, overloads in old.functions.items():
        if is_passed_by_name(overloads) and not is_passed_by_name(new.functions[name]):
            yield f"{name} can no longer be passed by name"

    write_if_changed(work / "uses.cpp", includes(headers(source) & headers(ROOT)) + "".join(old.uses))
    if (result := clang(ROOT, work / "uses.cpp")).returncode != 0:
        yield result.stderr
