import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
def test_a_c_program_builds_against_a_moved_install(prefix, tmp_path):
    moved = shutil.copytree(prefix, tmp_path / "moved", symlinks=True)
    variables = {"PKG_CONFIG_PATH": str(moved / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(moved / "lib")}

    def output(*command):
        return subprocess.check_output(command, env=os.environ | variables, text=True)

    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "migraphx >= 2.18"))
    assert str(prefix) not in " ".join(flags)
    output("cc", "-std=c99", EXAMPLES / "classify/classify.c", "-o", tmp_path / "classify", *flags)
    assert output(tmp_path / "classify", EXAMPLES / "digits/digits.onnx", "ref").startswith("class 3: ")
