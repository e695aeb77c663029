"""Every code block of the README and docs/ works as it is written, unless it needs a GPU, Ray or a download.

A block runs in a folder that looks like a checkout after `scripts/demo`, where `model.onnx` is the digit
classifier.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {
    "a GPU": re.compile(r'--gpu|"gpu"|migraphx-driver tune|scripts/test-gpu|benches gpu|-p migraphx-gpu'),
    "Ray, which scripts/test-ray has": re.compile(r"migraphx\.ray|tritonclient"),
    "a download": re.compile(r"scripts/|pip install|benches export|cmake -S|git clone"),
}


def blocks():
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            # A block with no language, or with `text`, is a diagram or a sample of output.
            if block[1] not in ("", "text"):
                line = text.count("\n", 0, block.start()) + 1
                yield pytest.param(page, block[1], block[2], id=f"{page.name}:{line}")


class Checkout:
    """Has a method for each language."""

    def __init__(self, folder, prefix, page):
        self.folder, self.prefix, self.page = folder, prefix, page
        for part in ("examples", "capi-tests/models/decoder"):
            shutil.copytree(ROOT / part, folder / part)
        shutil.copy(ROOT / "examples/digits/digits.onnx", folder / "model.onnx")
        (folder / "build").mkdir()
        (folder / "build/install").symlink_to(prefix)
        (folder / "app.c").write_text('#include "examples/classify/classify.c"\n')

    def run(self, *command, check=True):
        programs = [str(self.prefix / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        variables = os.environ | {"PATH": os.pathsep.join(programs), "PYTHONPATH": str(self.prefix / "lib")}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 300}
        done = subprocess.run(command, cwd=self.folder, env=variables, **options)
        assert not check or done.returncode == 0, done.stdout
        return done.stdout

    def sh(self, code):
        self.run("bash", "-euo", "pipefail", "-c", code)

    def console(self, code):
        """Each command prints the lines that follow it, where … stands for any text."""
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
            printed = self.run("bash", "-c", command, check=not shown)
            for line in shown.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("…"))), printed), (
                    f"no {line!r} in {printed}"
                )

    def python(self, code):
        self.run(sys.executable, "-c", code)

    def native(self, code, file, *compiler):
        """Statements that are not in a function become the body of `main`."""
        if "int main(" not in code:
            includes = "".join(re.findall(r"^#include.*\n", code, re.MULTILINE))
            code = f"{includes}int main() {{\n{re.sub('#include.*', '', code)}}}\n"
        (self.folder / file).write_text(code)
        library = [f"-L{self.prefix}/lib", f"-Wl,-rpath,{self.prefix}/lib", "-lmigraphx_c", "-pthread"]
        self.run(*compiler, file, f"-I{self.prefix}/include", *library)
        self.run("./a.out")

    def c(self, code):
        self.native(code, "block.c", "cc", "-std=c99", "-Werror=implicit-function-declaration")

    def cpp(self, code):
        self.native(code, "block.cpp", "c++", "-std=c++14")

    def cmake(self, code):
        opening = "cmake_minimum_required(VERSION 3.25)\nproject(app C)\nadd_executable(app app.c)\n"
        (self.folder / "CMakeLists.txt").write_text(opening + code)
        self.run("cmake", "-B", "app", "-G", "Ninja", "-DCMAKE_PREFIX_PATH=build/install")
        self.run("cmake", "--build", "app")
        assert self.run("app/app", "model.onnx", "cpu").startswith("class 3")

    def json(self, code):
        json.loads(code)

    def toml(self, code):
        for name, source in tomllib.loads(code)["dependencies"].items():
            manifest = ROOT / source["path"].removeprefix("../migraphx-rs/") / "Cargo.toml"
            assert tomllib.loads(manifest.read_text())["package"]["name"] == name

    def rust(self, _code):
        """`cargo test` runs the pages that the crate includes."""
        assert (
            f'include_str!("../../../{self.page.relative_to(ROOT)}")'
            in (ROOT / "src/engine/src/lib.rs").read_text()
        )


@pytest.mark.parametrize(("page", "language", "code"), list(blocks()))
def test_block(prefix, tmp_path, page, language, code):
    for need, pattern in NEEDS.items():
        if pattern.search(re.sub(r"\s(#|//) .*", "", code)):
            pytest.skip(f"it needs {need}")
    getattr(Checkout(tmp_path, prefix, page), language)(code)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                anchor
            )
