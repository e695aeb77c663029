"""The tests use the install in build/install, or the one that --prefix names."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest

NO_GPU = re.compile("no GPU driver was found|finds no GPU")


def pytest_addoption(parser):
    default = Path(__file__).parent.parent / "build" / "install"
    parser.addoption("--prefix", type=Path, default=default, help="where migraphx is installed")
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def pytest_configure(config):
    sys.path.insert(0, str(config.getoption("--prefix").absolute() / "lib"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    os.environ["MIGRAPHX_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def prefix(request):
    folder = request.config.getoption("--prefix").resolve()
    if not (folder / "lib" / "libmigraphx_c.so").exists():
        pytest.fail(f"nothing is installed in {folder}; run scripts/test", pytrace=False)
    return folder


@pytest.fixture
def driver(prefix, tmp_path):
    """Runs migraphx-driver in `tmp_path`, and checks its exit status unless that is None.

    Models among the words are saved first.
    """

    def run(*words, status=0, **variables):
        texts = []
        for position, word in enumerate(words):
            if isinstance(word, onnx.ModelProto):
                onnx.save(word, tmp_path / f"model{position}.onnx")
                word = f"model{position}.onnx"
            texts.append(str(word))
        environment = os.environ | {f"MIGRAPHX_{name}": value for name, value in variables.items()}
        command = [prefix / "bin" / "migraphx-driver", *texts]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert status in (None, done.returncode), done.stderr
        return done

    return run


@pytest.fixture
def child(prefix, tmp_path):
    """Starts a Python process in `tmp_path` that has imported numpy, migraphx and this folder's helpers."""

    def start(script, **options):
        source = f"import numpy as np, migraphx\nfrom onnx_text import *\n{textwrap.dedent(script)}"
        paths = os.pathsep.join([str(prefix / "lib"), *map(str, Path(__file__).parents[:2])])
        command, environment = [sys.executable, "-c", source], os.environ | {"PYTHONPATH": paths}
        return subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **options)

    return start


@pytest.fixture(scope="session", params=["ref", "cpu", "gpu"])
def target(request):
    """Each target in turn. `gpu` is skipped only where the machine has none."""
    if request.param == "gpu":
        import migraphx

        try:
            migraphx.gpu_sync()
        except RuntimeError as error:
            if not NO_GPU.search(str(error)):
                raise
            pytest.skip(f"no GPU: {error}")
    return request.param
