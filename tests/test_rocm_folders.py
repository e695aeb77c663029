"""ROCm 7 is found where it is installed. An empty library stands for it, which is then called too old."""

import subprocess
import sys

import pytest

FOUND = "HIP runtime is too old"


@pytest.fixture
def runtime_in(tmp_path, monkeypatch):
    def install(folder):
        (tmp_path / folder).mkdir(parents=True)
        command = ["cc", "-shared", "-xc", "-", "-o", tmp_path / folder / "libamdhip64.so.7"]
        subprocess.run(command, input="", text=True, check=True)

    monkeypatch.setenv("MIGRAPHX_GPU_VENDOR", "amd")
    monkeypatch.delenv("ROCM_PATH", raising=False)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    if "libamdhip64" in subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout:
        pytest.skip("this machine's own ROCm would be found first")
    return install


def test_in_a_versioned_folder(runtime_in, driver, monkeypatch, tmp_path):
    runtime_in("rocm/core-7.10/lib")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    assert FOUND in driver("compile", "--test", "--gpu", status=1).stderr


def test_among_pips_packages(runtime_in, prefix, monkeypatch, tmp_path):
    runtime_in("packages/_rocm_sdk_core/lib")
    monkeypatch.setenv("PYTHONPATH", f"{prefix / 'lib'}:{tmp_path / 'packages'}")
    command = [sys.executable, "-c", "import migraphx; migraphx.gpu_sync()"]
    assert FOUND in subprocess.run(command, capture_output=True, text=True).stderr
