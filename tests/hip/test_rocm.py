"""AMD's own hiprtc and runtime, from the ROCm 6.3 that ROCM_PATH names.

The library compiles for a device of the stand-in, which keeps the code objects that it is given.
MIGRAPHX_TEST_MODELS names a folder of benchmark models to compile in place of the small one, and
MIGRAPHX_TEST_PRECISIONS their precisions.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from code_objects import instructions, kernel_in
from networks import transformer
from onnx_text import integers, model, normal

ROCM = Path(os.environ["ROCM_PATH"])
FOLDER = os.environ.get("MIGRAPHX_TEST_MODELS")
# The instructions for halves and for bytes, and the processors that have them. This ROCm does not know gfx950
# or gfx1153.
FAMILIES = [
    ("v_mfma_f32_16x16x16f16", "v_mfma_i32_16x16x16i8", ["gfx908"]),
    ("v_mfma_f32_16x16x16f16", "v_mfma_i32_16x16x16i8", ["gfx90a"]),
    ("v_mfma_f32_16x16x16_f16", "v_mfma_i32_16x16x32_i8", ["gfx942"]),
    ("v_dot2c?_f32_f16", "v_dot4c?_i32_i8", ["gfx1030"]),
    (
        "v_wmma_f32_16x16x16_f16",
        "v_wmma_i32_16x16x16_iu8",
        ["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152"],
    ),
    ("v_wmma_f32_16x16x16_f16", "v_wmma_i32_16x16x16_iu8", ["gfx1201", "gfx1200"]),
]
PROCESSORS = {name: (halves, bytes_) for halves, bytes_, names in FAMILIES for name in names}


@pytest.fixture
def kernels_for(driver, monkeypatch, tmp_path):
    def compile_model(processor, *words):
        # The stand-in then passes for the runtime of ROCm 6.3, whose hiprtc has another name than its own.
        monkeypatch.setenv("HIP_STAND_IN_VERSION", "60300000")
        monkeypatch.setenv("HIP_STAND_IN_CODE_OBJECTS", str(tmp_path))
        monkeypatch.setenv("HIP_STAND_IN_ARCH", processor)
        driver("compile", *words, "--gpu", SKIP_BENCHMARKING="1", DISABLE_CACHE="1")
        return [kernel_in(path, processor) for path in tmp_path.glob("*.hsaco")]

    return compile_model


def checked_products(kernels, processor):
    """The instructions of each contraction and attention, which must be fit for speed."""
    listings = []
    for kernel in kernels:
        if kernel.name.startswith(("contraction", "attention")):
            text = "\n".join(instructions(ROCM, processor, kernel.code))
            assert re.search("|".join(PROCESSORS[processor]), text), kernel.name
            assert re.search("global_load_(b128|dwordx4)", text), kernel.name
            assert re.search("ds_(load|read)_b128", text), kernel.name
            assert kernel.private_bytes == 0, f"{kernel.name} spills"
            # Two blocks then share a compute unit's 64 KiB, and two waves the registers of all but gfx908.
            assert kernel.shared_bytes <= 32 << 10 and kernel.registers <= 256, kernel.name
            listings.append(text)
    assert listings
    return listings


@pytest.mark.parametrize("processor", [names[0] for *_, names in FAMILIES])
def test_halves_and_bytes_get_their_instructions(kernels_for, processor):
    graph = """(float16[1024,256] x, uint8[1024,256] u, float16[8,200,128] q, float16[8,128,200] k)
        => (y, z, o) {
        y = MatMul(x, w) z = MatMulInteger(u, s) a = MatMul(q, k) p = Softmax(a) o = MatMul(p, q) }"""
    weights = {"w": normal(256, 256, dtype=np.float16), "s": integers(-9, 9, 256, 256, dtype=np.int8)}
    listings = checked_products(kernels_for(processor, model(graph, **weights)), processor)
    counts = [sum(bool(re.search(name, text)) for text in listings) for name in PROCESSORS[processor]]
    assert counts == [2, 1]


def benchmark_models():
    if not FOLDER:
        reason = "`scripts/test-hip benchmarks` compiles the benchmark models"
        yield pytest.param(None, None, None, marks=pytest.mark.skip(reason))
    for path in sorted(Path(FOLDER).resolve().glob("*/model.onnx")) if FOLDER else []:
        sizes = ["--dim-param", "@sequence_length", "128"] if path.parent.name == "minilm" else []
        for precision in os.environ.get("MIGRAPHX_TEST_PRECISIONS", "fp16 fp16+int8 fp32").split():
            flags = [*sizes, *(f"--{kind}" for kind in precision.split("+") if kind != "fp32")]
            for processor in PROCESSORS:
                yield pytest.param(processor, path, flags, id=f"{path.parent.name}-{precision}-{processor}")


@pytest.mark.parametrize(("processor", "path", "flags"), list(benchmark_models()))
def test_a_benchmark_model_compiles(kernels_for, processor, path, flags):
    kernels = kernels_for(processor, path, *flags)
    assert kernels
    if "--fp16" in flags:
        listings = checked_products(kernels, processor)
        assert any(re.search(PROCESSORS[processor]["--int8" in flags], text) for text in listings)


def test_a_program_saved_for_a_named_card_holds_its_code_objects(driver, monkeypatch, tmp_path):
    sizes = ["--dyn-input-dim", "@bias", "[{min:1, max:12}]"]
    with monkeypatch.context() as patch:
        patch.delenv("LD_LIBRARY_PATH")
        named = ["--bf16", "--gpu-arch", "gfx1100", "--binary", "-o", "saved.mxr"]
        driver("compile", transformer(1), *sizes, *named, DISABLE_CACHE="1")
    # The stand-in's own compiler makes no code objects, so these come from the file.
    monkeypatch.setenv("HIP_STAND_IN_CODE_OBJECTS", str(tmp_path))
    monkeypatch.setenv("HIP_STAND_IN_COMPILER_FAILS", "1")
    monkeypatch.setenv("HIP_STAND_IN_ARCH", "gfx1100")
    driver("compile", "saved.mxr", DISABLE_CACHE="1")
    kernels = [kernel_in(path, "gfx1100") for path in tmp_path.glob("*.hsaco")]
    listings = ["\n".join(instructions(ROCM, "gfx1100", kernel.code)) for kernel in kernels]
    assert any("v_wmma_f32_16x16x16_bf16" in text for text in listings)


@pytest.mark.parametrize(("processor", "cause"), [("gfx950", "newer ROCm"), ("gfx701", "too old")])
def test_an_architecture_that_would_crash_hiprtc_is_refused(driver, monkeypatch, processor, cause):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert cause in driver("compile", "--test", "--gpu-arch", processor, status=1).stderr


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
def test_the_real_runtime_with_no_device_says_so(driver, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    done = driver("compile", "--test", "--gpu", status=1, GPU_VENDOR="amd")
    assert "AMD's HIP runtime is installed, but it finds no GPU" in done.stderr
