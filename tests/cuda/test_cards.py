"""What NVIDIA's cards and drivers are given, with the real NVRTC and a driver that runs nothing."""

import importlib.util
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from onnx_text import model, normal

NVIDIA = importlib.util.find_spec("nvidia")
if NVIDIA is None:
    pytest.skip("pip's NVRTC is not installed", allow_module_level=True)
NVRTC = Path(NVIDIA.submodule_search_locations[0]) / "cu13" / "lib"
SHARED_KIB = {70: 96, 75: 64, 86: 99, 89: 99, 90: 227, 130: 99}


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Puts a driver for CUDA `version` on the loader's path, with NVRTC 13 unless told otherwise."""

    def install(capability, version=13000, nvrtc=(NVRTC,)):
        settings = {
            "CAPABILITY": capability,
            "SHARED_BYTES": SHARED_KIB[capability] << 10,
            "VERSION": version,
        }
        command = [
            "cc",
            "-shared",
            "-fPIC",
            Path(__file__).with_name("driver.c"),
            "-o",
            tmp_path / "libcuda.so.1",
        ]
        subprocess.run([*command, *(f"-D{name}={value}" for name, value in settings.items())], check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join(map(str, [tmp_path, *nvrtc])))
        for name, value in {"SKIP_BENCHMARKING": "1", "GPU_DUMP_ASM": "1", "GPU_VENDOR": "nvidia"}.items():
            monkeypatch.setenv(f"MIGRAPHX_{name}", value)

    return install


def layers():
    text = "(float[96,128] x) => (y) { t = MatMul(x, w) u = Relu(t) y = MatMul(u, w) }"
    return model(text, w=normal(128, 128))


def products(done):
    return set(re.findall(r"\bmma\.sync\.aligned\.(\S+)", done.stdout))


def test_turing_multiplies_on_its_tensor_cores(card, driver):
    card(75)
    assert products(driver("compile", layers(), "--gpu", "--fp16")) == {"m16n8k8.row.col.f32.f16.f16.f32"}


def test_an_older_card_is_refused_by_name(card, driver):
    card(70)
    assert "is sm_70, and the gpu target needs sm_75" in driver("compile", layers(), "--gpu", status=1).stderr


def test_wide_heads_take_tensor_cores_in_99_kib(card, driver):
    card(86)
    text = """(float16[1,2,300,256] q, float16[1,2,300,256] k, float16[1,2,300,256] v) => (y) {
        t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)
    }"""
    done = driver("compile", model(text), "--gpu")
    assert re.findall(r"\.entry (\w+)", done.stdout) == ["attention"] and products(done)


def test_ada_sums_fp8_in_float_without_fast_math(card, driver):
    card(89)
    text = """(float8e4m3fn[96,128] x, float8e4m3fn[128,128] w) => (y) {
        a = DequantizeLinear(x, scale) b = DequantizeLinear(w, scale) p = MatMul(a, b) y = Cast<to = 10>(p)
    }"""
    product = model(text, scale=np.float32(0.5))
    assert products(driver("compile", product, "--gpu")) == {"m16n8k32.row.col.f32.e4m3.e4m3.f32"}
    exact = driver("compile", product, "--gpu", "--disable-fast-math")
    assert products(exact) == {"m16n8k16.row.col.f32.f16.f16.f32"}


def test_a_card_that_nvrtc_does_not_know_is_given_ptx(card, driver):
    card(130)
    done = driver("compile", layers(), "--gpu", "--fp16")
    assert set(re.findall("stand-in: (.*)", done.stderr)) == {"PTX"} and products(done)


@pytest.mark.parametrize(("version", "edge"), [(12020, "edge"), (12030, "early edge")])
def test_kernels_start_early_only_where_the_driver_can_say_so(card, driver, tmp_path, version, edge):
    # These drivers ask for NVRTC 12, which 13 can play where nothing runs.
    (tmp_path / "libnvrtc.so.12").symlink_to(NVRTC / "libnvrtc.so.13")
    card(90, version)
    done = driver("time", layers(), "--gpu", "--enable-offload-copy", "-n", 8)
    assert set(re.findall("stand-in: (.*edge)", done.stderr)) == {edge}


@pytest.mark.skipif(any(Path("/usr/local").glob("cuda*")), reason="a CUDA toolkit's NVRTC would be found")
@pytest.mark.parametrize(
    ("version", "package"), [(12080, "nvidia-cuda-nvrtc-cu12"), (13000, "nvidia-cuda-nvrtc")]
)
def test_the_missing_package_is_the_one_for_this_driver(card, driver, version, package):
    card(86, version, nvrtc=[])
    assert f"`pip install {package}`" in driver("compile", layers(), "--gpu", status=1).stderr


def test_python_finds_pips_nvrtc_with_no_variable(card, child):
    card(86, nvrtc=[])
    script = """
        program = migraphx.parse_onnx_buffer(model("(float[4] x) => (y) { y = Neg(x) }").SerializeToString())
        program.compile(migraphx.get_target("gpu"))
    """
    process = child(script, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert "stand-in: machine code" in process.communicate()[1] and process.returncode == 0


def test_a_process_may_exit_while_nvrtc_compiles_for_the_first_time(card, child, tmp_path, monkeypatch):
    card(90)
    monkeypatch.delenv("MIGRAPHX_GPU_DUMP_ASM")
    monkeypatch.setenv("MIGRAPHX_CACHE_DIR", str(tmp_path / "cache"))
    # Once the cache has the generic kernels, only the tuning of a size that recurs needs NVRTC.
    script = """
        import time
        proto = model("(float[n,128] x) => (y) {{ t = MatMul(x, w) y = Softmax(t) }}", w=normal(128, 512))
        sizes = migraphx.shape.dynamic_dimension(1, 9999)
        program = compiled(parse(proto, default_dyn_dim_value=sizes), "gpu")
        for _ in range(5):
            program.run({{"x": normal({rows}, 128)}})
        time.sleep({seconds})
    """
    for number, seconds in enumerate([0, 0, 0.02, 0.05, 0.1, 0.2]):
        process = child(script.format(rows=4000 + 64 * number, seconds=seconds), stderr=subprocess.DEVNULL)
        assert process.wait() == 0
