"""Each crate's folders stay small, and its files do not import each other in circles."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "src"
CRATES = sorted(folder for folder in SOURCE.iterdir() if folder.is_dir())
MOST_FILES = 15
OPERATOR_TABLES = {"op", "ops"}


def expanded(tree):
    """The paths of a `use` tree such as `a::{b, c::{self, d as e}}`, each with the name that it brings in."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = ",".join(group[1] + member.strip() for member in group[2].split(",") if member.strip())
        tree = tree[: group.start()] + members + tree[group.end() :]
    for member in tree.split(","):
        path, _, alias = member.strip().partition(" as ")
        parts = path.removesuffix("::self").split("::")
        yield parts, alias or parts[-1]


class Crate:
    """The modules of a Rust crate, by their paths, with enough of name resolution to follow re-exports."""

    def __init__(self, folder):
        self.code, self.uses = {}, {}
        for file in folder.rglob("*.rs"):
            parts = file.relative_to(folder).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
            code = re.sub(r"#\[cfg\(test\)\]\nmod \w+ \{.*", "", file.read_text(), flags=re.DOTALL)
            self.code[module] = code = re.sub(r"//.*", "", code)
            self.uses[module] = [
                use for tree in re.findall(r"\buse ([\w:{},*\s]+);", code) for use in expanded(tree)
            ]

    def home(self, module, path, depth=0):
        """The module that defines what `path` names inside `module`, or None if another crate does."""
        first, *rest = path
        within = {"crate": (), "self": module, "super": module[:-1]}.get(first, (*module, first))
        if within in self.code:
            return (rest and self.home(within, rest, depth)) or within
        for used, name in self.uses[module] if depth < 8 else ():
            if name == first:
                return self.home(module, used + rest, depth + 1)
            source = name == "*" and self.home(module, used[:-1], depth + 1)
            if source and re.search(
                rf"\b(struct|enum|fn|trait|type|const) {re.escape(first)}\b", self.code[source]
            ):
                return source
        return None

    def imports(self):
        found = {}
        for module, code in self.code.items():
            inline = re.findall(r"(?<![\w$:])((?:crate|super)(?:::\w+)+)", code)
            paths = [path for path, _ in self.uses[module]] + [path.split("::") for path in inline]
            others = {self.home(module, path) for path in paths} - {None}
            # A parent and its own children may know each other.
            others = {other for other in others if other[: len(module)] != module[: len(other)]}
            found["/".join(module)] = {"/".join(other) for other in others}
        return found


def python_imports(package):
    found = {}
    for file in package.rglob("*.py"):
        module, found_here = file.relative_to(package).with_suffix("").parts, set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = [*module[: -node.level], *(node.module.split(".") if node.module else [])]
                found_here |= {"/".join(base), *("/".join([*base, name.name]) for name in node.names)}
        found["/".join(module)] = found_here
    return {module: others & found.keys() for module, others in found.items()}


def circles(imports):
    """For each set of files that reach each other, the imports among them."""
    reached = {}
    for start in imports:
        reached[start], pending = set(), [start]
        while pending:
            new = imports[pending.pop()] - reached[start]
            reached[start] |= new
            pending += new
    groups = {frozenset(other for other in reached[file] if file in reached[other]) for file in imports}
    return [{file: sorted(imports[file] & group) for file in sorted(group)} for group in groups if group]


def test_a_circle_is_found_through_a_re_export(tmp_path):
    (tmp_path / "lib.rs").write_text("mod a; mod b; mod c; pub use a::A; pub use b::*;")
    (tmp_path / "a.rs").write_text("use crate::{c::{self, C}, Error}; pub struct A(crate::B);")
    (tmp_path / "b.rs").write_text("use super::A; pub struct B;")
    (tmp_path / "c.rs").write_text("// use crate::A;\npub struct C;")
    assert circles(Crate(tmp_path).imports()) == [{"a": ["b"], "b": ["a"]}]


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_no_files_import_each_other_in_a_circle(crate):
    imports = python_imports(crate / "migraphx") if crate.name == "python" else Crate(crate / "src").imports()
    assert imports
    assert not (found := circles(imports)), found


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_no_folder_has_too_many_files(crate):
    counts = {
        str(folder.relative_to(SOURCE)): sum(path.is_file() for path in folder.glob("[!.]*"))
        for folder in crate.rglob("")
        if folder.name not in {"__pycache__", *OPERATOR_TABLES}
    }
    assert not (crowded := {folder: count for folder, count in counts.items() if count > MOST_FILES}), crowded
