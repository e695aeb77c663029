"""The Windows build under Wine. scripts/test-platform makes it, and runs these."""

import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_text import model, normal

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["WINDOWS_BUILD"])
DRIVER = BUILD / "install/bin/migraphx-driver.exe"
DIGITS = ROOT / "examples/digits"
SKIPPED = 77


@pytest.fixture
def wine(tmp_path):
    def run(*words, status=0, **variables):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "errors": "replace", "timeout": 600}
        done = subprocess.run(["wine", *map(str, words)], env=os.environ | variables, input="", **options)
        if done.returncode == SKIPPED:
            pytest.skip(done.stdout + done.stderr)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("name", sorted(source.stem for source in ROOT.glob("capi-tests/*_test.c*")))
def test_c_and_cpp(wine, name):
    wine(BUILD / "capi-tests" / f"{name}.exe")


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_digits(wine, target):
    printed = wine(BUILD / "examples/digits.exe", DIGITS / "digits.onnx", DIGITS / "test_digits.csv", target)
    assert "288 of 300 digits" in printed


def test_verify(wine):
    assert "passed" in wine(DRIVER, "verify", DIGITS / "digits.onnx", "--cpu")


def test_external_data_and_saved_files_have_any_names(wine, tmp_path):
    folder, weights = tmp_path / "модели 模型", normal(64, 64)
    folder.mkdir()
    product = model("(float[1,64] x) => (y) { y = MatMul(x, w) }", w=weights)
    onnx.save(product, folder / "é.onnx", save_as_external_data=True, location="重み.bin")
    np.savez(tmp_path / "inputs.npz", x=np.ones((1, 64), np.float32))
    saved = f"{folder.name}\\é.mxr"
    # The second time, the file is replaced.
    for _ in range(2):
        wine(DRIVER, "compile", f"{folder.name}\\é.onnx", "--cpu", "--binary", "-o", saved)
    assert {file.name for file in folder.iterdir()} == {"é.onnx", "é.mxr", "重み.bin"}
    wine(DRIVER, "run", saved, "--migraphx", "--inputs", "inputs.npz", "--save-outputs", "outputs.npz")
    [result] = np.load(tmp_path / "outputs.npz").values()
    np.testing.assert_allclose(result[0], weights.sum(0), atol=1e-4)


def test_python(wine, tmp_path):
    shutil.copy(DIGITS / "digits.onnx", tmp_path / "数字.onnx")
    script = """
        import migraphx
        program = migraphx.parse_onnx("数字.onnx")
        program.compile(migraphx.get_target("cpu"))
        migraphx.save(program, "数字.mxr")
        image = migraphx.generate_argument(program.get_parameter_shapes()["image"])
        scores = migraphx.load("数字.mxr").run({"image": image})[0].tolist()
        assert len(scores) == 10 and abs(sum(scores) - 1) < 1e-5, scores
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    wine(os.environ["WINDOWS_PYTHON"], "script.py", PYTHONPATH=str(BUILD / "install/lib"))
    assert (tmp_path / "数字.mxr").exists()


@pytest.fixture
def nvidia_driver(tmp_path):
    """The folder of a stand-in for nvcuda.dll."""
    folder = tmp_path / "driver"
    folder.mkdir()
    command = [
        "x86_64-w64-mingw32-gcc-posix",
        "-shared",
        ROOT / "tests/cuda/driver.c",
        "-o",
        folder / "nvcuda.dll",
    ]
    subprocess.run([*command, "-DCAPABILITY=86", "-DSHARED_BYTES=101376", "-DVERSION=12080"], check=True)
    return folder


def test_no_library_is_loaded_from_the_current_folder(wine, nvidia_driver, tmp_path):
    words = [DRIVER, "compile", DIGITS / "digits.onnx", "--gpu"]
    assert "nvrtc64_120_0.dll cannot be loaded" in wine(*words, status=1, WINEPATH=f"Z:{nvidia_driver}")
    shutil.copy(nvidia_driver / "nvcuda.dll", tmp_path)
    assert "none of nvcuda.dll, amdhip64_7.dll" in wine(*words, status=1)


def test_pips_nvrtc_compiles_and_its_kernels_are_cached(wine, nvidia_driver, tmp_path):
    script = f"""
        import migraphx
        migraphx.parse_onnx({str(DIGITS / "digits.onnx")!r}).compile(migraphx.get_target("gpu"))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    variables = {"PYTHONPATH": str(BUILD / "install/lib"), "WINEPATH": f"Z:{nvidia_driver}"}
    variables |= {"MIGRAPHX_SKIP_BENCHMARKING": "1", "MIGRAPHX_CACHE_DIR": "cache"}

    def entries_after_compile():
        assert "stand-in: machine code" in wine(os.environ["WINDOWS_PYTHON"], "script.py", **variables)
        return {file: file.stat().st_ino for file in tmp_path.glob("cache/*/*")}

    first = entries_after_compile()
    assert first and entries_after_compile() == first
    # Wine shows a file's mode as its access rights. An entry that everyone may write is compiled anew.
    opened = min(first)
    opened.chmod(0o666)
    assert {file for file, inode in entries_after_compile().items() if inode != first[file]} == {opened}
