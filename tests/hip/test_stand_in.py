"""The stand-in shows the faults that it is there to show, and the gpu target is right on it."""

import os
import random
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from networks import cnn, transformer
from node_suite import load_cases
from onnx_text import model
from test_node_suite import surprise

ARCHITECTURE = os.environ.get("HIP_STAND_IN_ARCH", "gfx942")
SAMPLED_CASES = int(os.environ.get("MIGRAPHX_TEST_CASES", "80"))

CLIENT = """
from ctypes import *
hip, out, function, module = CDLL("libamdhip64.so.7"), c_void_p(), c_void_p(), c_void_p()
hip.hipMalloc(byref(out), c_size_t(512))
host = (c_int * 128)()

def launch(body, buffer=out):
    source = f'// HIP stand-in code object for {ARCHITECTURE}\\nextern "C" void kernel(int* out) {{ {body} }}'
    assert hip.hipModuleLoadData(byref(module), source.encode()) == 0
    hip.hipModuleGetFunction(byref(function), module, b"kernel")
    assert hip.hipModuleLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, None, byref(pointer(buffer)), None) == 0

def fetch():
    assert hip.hipMemcpyAsync(host, out, c_size_t(512), 2, None) == 0
"""


def client(program):
    text = f"ARCHITECTURE = {ARCHITECTURE!r}\n{CLIENT}\n{program}"
    return subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)


def test_the_host_cannot_touch_device_memory_nor_a_kernel_the_hosts():
    assert client("string_at(out, 4)").returncode == -signal.SIGSEGV
    assert "host memory" in client("launch('', cast(host, c_void_p))").stderr
    assert client("launch('out[128] = 1;'); hip.hipDeviceSynchronize()").returncode == -signal.SIGSEGV


def test_work_runs_only_when_it_is_waited_for():
    done = client(
        "launch('*out = 7;'); fetch(); print(host[0]); hip.hipStreamSynchronize(None); print(host[0])"
    )
    assert done.stdout.split() == ["0", "7"], done.stderr


@pytest.mark.parametrize(("barrier", "is_right"), [("__syncthreads();", True), ("", False)])
def test_a_missing_barrier_shows(barrier, is_right):
    body = f"__shared__ int s[128]; int t = threadIdx.x; s[t] = t; {barrier} out[t] = s[127 - t];"
    done = client(f"launch({body!r}); fetch(); hip.hipDeviceSynchronize(); print(*host)")
    assert (done.stdout.split() == [str(127 - thread) for thread in range(128)]) == is_right
    assert done.returncode == 0, done.stderr


def test_a_shuffle_spans_one_wave():
    body = "out[threadIdx.x] = __shfl((int)threadIdx.x, 0);"
    done = client(f"launch({body!r}); fetch(); hip.hipDeviceSynchronize(); print(host[127])")
    assert int(done.stdout) == (64 if ARCHITECTURE.startswith("gfx9") else 96)


EVENT = """
stream, event, graph = c_void_p(), c_void_p(), c_void_p()
hip.hipStreamCreateWithFlags(byref(stream), 1)
hip.hipEventCreateWithFlags(byref(event), 0)
hip.hipEventRecord(event, stream)
"""


@pytest.mark.parametrize("call", ["hipEventQuery(event)", "hipDeviceSynchronize()"])
def test_some_calls_invalidate_even_a_relaxed_capture(call):
    begin = "hip.hipThreadExchangeStreamCaptureMode(byref(c_int(2))); hip.hipStreamBeginCapture(stream, 2)"
    done = client(f"{EVENT}{begin}; hip.{call}; print(hip.hipStreamEndCapture(stream, byref(graph)))")
    assert done.stdout.split() == ["901"], done.stderr


def test_an_event_that_outlives_its_stream_shows():
    done = client(f"{EVENT}hip.hipStreamDestroy(stream); hip.hipEventSynchronize(event)")
    assert "use after free" in done.stderr


def test_a_sample_of_the_node_suite_passes():
    cases = load_cases()
    names = random.Random(ARCHITECTURE).sample(sorted(cases), SAMPLED_CASES)
    surprises = [found for name in names if (found := surprise("gpu", cases[name]))]
    assert not surprises, "\n".join(surprises)


def kernels_of(driver, network, *flags, **variables):
    driver("verify", network, "--debug-symbols", "--no-rebuild", *flags, SKIP_BENCHMARKING="1", **variables)
    report = driver("perf", network, "-n", "1", *flags, SKIP_BENCHMARKING="1", **variables).stdout
    return set(re.findall(r"^gpu::(\w+)", report, re.MULTILINE))


def test_half_models_use_the_matrix_cores(driver):
    assert "matrix_cores" in kernels_of(driver, cnn(1), "--fp16")
    assert {"matrix_cores", "attention_matrix_cores"} <= kernels_of(driver, transformer(1), "--bf16")


def test_another_architecture_gets_the_plain_kernels(driver, monkeypatch):
    monkeypatch.setenv("HIP_STAND_IN_ARCH", "gfx906" if ARCHITECTURE.startswith("gfx9") else "gfx1010")
    kernels = kernels_of(driver, transformer(1), "--fp16")
    assert {"plain", "attention_plain"} <= kernels and not any("matrix_cores" in name for name in kernels)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("HIP_STAND_IN_ARCH", "gfx1250", "hiprtc cannot compile for gfx1250"),
        ("HIP_STAND_IN_ARCH", "unheard-of", "not an architecture"),
        ("HIP_STAND_IN_DEVICES", "0", "it finds no GPU"),
        ("HIP_STAND_IN_VERSION", "90000000", "libhiprtc.so.9 cannot be loaded"),
        ("MIGRAPHX_GPU_VENDOR", "intel", "not nvidia or amd"),
    ],
)
def test_what_is_missing_is_named(driver, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    assert cause in driver("compile", "--test", "--gpu", status=1).stderr


def test_a_full_device_is_an_error(driver):
    vast = model("(float[1] x) => (y) { y = Expand(x, sizes) }", sizes=np.array([50000, 50000]))
    assert "HIP: out of memory" in driver("run", vast, "--gpu", status=1).stderr
