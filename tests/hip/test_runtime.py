"""Programs beside a client's own streams, captures and devices.

MIGRAPHX_TEST_RUNS sets the number of runs over which memory must stay flat.
"""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import migraphx
from custom_operator import register_triple
from hip_runtime import call, capture, new_stream, queue_copy, used_bytes
from onnx_text import assert_matches, compiled, model, normal, parse

RUNS = int(os.environ.get("MIGRAPHX_TEST_RUNS", "1000"))
RESULT = "main:#output_0"
X, ORDER = normal(4), np.array([1, 2, 3, 0])


def rotations(count=10, **options):
    """Each gather is a kernel, and each sum one that reads the input."""
    steps = " ".join(f"g{n} = Gather(s{n}, order) s{n + 1} = Add(g{n}, s0)" for n in range(count))
    proto = model(f"(float[4] s0) => (s{count}) {{ {steps} }}", order=ORDER)
    return compiled(parse(proto), "gpu", offload_copy=False, **options)


def rotated(x, count=10):
    return x if count == 0 else rotated(x, count - 1)[ORDER] + x


def buffers(x=X):
    return {"s0": migraphx.to_gpu(x), RESULT: migraphx.to_gpu(np.zeros_like(x))}


def queue(program, arguments, stream):
    return program.run_async(arguments, stream.value, "ihipStream_t")


def check(result, x=X):
    assert_matches([np.array(migraphx.from_gpu(result))], [rotated(x)])


def in_child(child, script):
    """For what ends the process when it goes wrong, or depends on what the process has opened."""
    head = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\nfrom test_runtime import *\n"
    process = child(head + script, stderr=subprocess.PIPE)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors


@pytest.fixture(autouse=True)
def no_tuning(monkeypatch):
    monkeypatch.setenv("MIGRAPHX_SKIP_BENCHMARKING", "1")


@pytest.fixture
def program():
    return rotations()


def test_runs_over_changing_buffers_leave_memory_flat(program):
    inputs, stream, used = [X, -X], new_stream(), []
    sets = [buffers(x) for x in inputs]
    for run in range(RUNS):
        queue(program, sets[run % 2], stream)
        call("hipStreamSynchronize", stream)
        used.append(used_bytes())
    # The stand-in does count the updates, and they are given back.
    assert min(used) < max(used[RUNS // 2 :]) <= max(used[: RUNS // 2])
    for arguments, x in zip(sets, inputs, strict=True):
        check(arguments[RESULT], x)


def test_captures_that_are_destroyed_leave_memory_flat(program):
    arguments, stream, used = buffers(), new_stream(), []
    for _ in range(1000):
        with capture(stream) as captured:
            queue(program, arguments, stream)
        call("hipGraphExecDestroy", captured.executable)
        used.append(used_bytes())
    assert used[-1] <= used[1]


def test_a_capture_keeps_its_scratch_while_its_executable_lives(program):
    arguments, stream, kept, used = buffers(), new_stream(), [], []
    for _ in range(2):
        with capture(stream) as captured:
            queue(program, arguments, stream)
        kept.append(captured.executable)
        used.append(used_bytes())
    assert used[1] - used[0] >= 1 << 20
    call("hipGraphLaunch", kept[0], stream)
    check(arguments[RESULT])


def test_a_capture_may_follow_a_warm_up_on_its_stream(program):
    warm_up, arguments, stream = buffers(-X), buffers(), new_stream()
    queue(program, warm_up, stream)
    with capture(stream) as captured:
        queue(program, arguments, stream)
    call("hipGraphLaunch", captured.executable, stream)
    check(warm_up[RESULT], -X)
    check(arguments[RESULT])


def test_a_stream_may_be_destroyed_before_the_program(child):
    script = """
program, arguments = rotations(), buffers()
for stream in [new_stream(), new_stream()]:
    queue(program, arguments, stream)
    call("hipStreamDestroy", stream)
del program
check(arguments[RESULT])
"""
    in_child(child, script)


def test_other_programs_come_and_go_during_a_capture(program, monkeypatch):
    arguments, others, stream, other = buffers(), buffers(), new_stream(), rotations()
    queue(other, others, new_stream())
    with capture(stream) as captured:
        queue(program, arguments, stream)
        del other
        monkeypatch.delenv("MIGRAPHX_SKIP_BENCHMARKING")
        compiled(parse(model("(float[70,24] x) => (y) { y = MatMul(x, w) }", w=normal(24, 40))), "gpu")
        check(others[RESULT])
    call("hipGraphLaunch", captured.executable, stream)
    check(arguments[RESULT])


def test_calibration_waits_for_samples_on_the_callers_stream():
    x, w = normal(4, 8) * 50, normal(8, 8)
    program = parse(model("(float[4,8] x) => (y) { y = MatMul(x, w) }", w=w))
    sample, source = migraphx.to_gpu(x / 1000), migraphx.to_gpu(x)
    # A pointer says nothing of its memory, as in C.
    wrapped = migraphx.argument_from_pointer(sample.get_shape(), sample.data_ptr())
    queue_copy(sample, source, new_stream())
    migraphx.quantize_int8(program, migraphx.get_target("gpu"), [{"x": wrapped}])
    result = np.array(compiled(program, "ref").run({"x": x})[0])
    assert np.abs(result - x @ w).max() < 0.05 * np.abs(x @ w).max()


def test_a_program_on_another_device_leaves_the_threads_alone(child, monkeypatch):
    monkeypatch.setenv("HIP_STAND_IN_FULL_DEVICE", "0")
    script = """
call("hipSetDevice", 1)
arguments, source, stream = buffers(-X), migraphx.to_gpu(X), new_stream()
call("hipSetDevice", 0)
program = rotations(device=1)
queue_copy(arguments["s0"], source, stream)
check(program.run(arguments | {"s0": Interface(arguments["s0"], None)})[0])
"""
    in_child(child, script)


def test_memory_of_another_device_is_refused(child):
    script = """
arguments = buffers()
with pytest.raises(RuntimeError, match="memory of GPU 0, but the program runs on GPU 1"):
    rotations(device=1).run(arguments | {"s0": Dlpack(arguments["s0"], new_stream())})
"""
    in_child(child, script)


class Interface:
    """Another library's array, with the CUDA array interface."""

    def __init__(self, memory, stream):
        self.__cuda_array_interface__ = memory.__cuda_array_interface__ | {"stream": stream and stream.value}


class Dlpack:
    """Another library's array, with DLPack, whose producer makes the consumer's stream wait for its own."""

    def __init__(self, memory, stream):
        self.memory, self.stream = memory, stream

    def __dlpack_device__(self):
        return 10, 0

    def __dlpack__(self, stream=None):
        event = ctypes.c_void_p()
        call("hipEventCreateWithFlags", ctypes.byref(event), 0)
        call("hipEventRecord", event, self.stream)
        if stream is not None:
            call("hipStreamWaitEvent", ctypes.c_void_p(stream), event, 0)
        # NumPy's capsule starts with the address and the kind of device.
        capsule, get = np.zeros(4, np.float32).__dlpack__(), ctypes.pythonapi["PyCapsule_GetPointer"]
        get.restype = ctypes.c_void_p
        tensor = get(ctypes.py_object(capsule), b"dltensor")
        ctypes.c_void_p.from_address(tensor).value = self.memory.data_ptr()
        ctypes.c_int32.from_address(tensor + 8).value = 10
        return capsule


@pytest.mark.parametrize("protocol", [Interface, Dlpack])
def test_a_queued_run_follows_the_producer_of_an_array(program, protocol):
    arguments, source, producer, stream = buffers(-X), migraphx.to_gpu(X), new_stream(), new_stream()
    given = arguments | {"s0": protocol(arguments["s0"], producer)}
    queue_copy(arguments["s0"], source, producer)
    queue(program, given, stream)
    call("hipStreamSynchronize", stream)
    check(arguments[RESULT])
    # A capture cannot wait for work outside it.
    with capture(stream):
        queue(program, given, stream)


@pytest.mark.parametrize(
    "take", [lambda x: x.__cuda_array_interface__, lambda x: x.__dlpack__()], ids=["interface", "dlpack"]
)
def test_a_queued_result_is_complete_when_another_library_takes_it(program, take):
    arguments, copy, consumer = buffers(), migraphx.to_gpu(X), new_stream()
    (result,) = queue(program, arguments, new_stream())
    take(result)
    queue_copy(copy, result, consumer)
    call("hipStreamSynchronize", consumer)
    check(copy)


def test_a_host_operator_may_queue_work_on_its_buffers():
    statuses = []

    def clear(buffer):
        size, hip = ctypes.c_size_t(buffer.nbytes), ctypes.CDLL("libamdhip64.so.7")
        statuses.append(hip.hipMemsetAsync(ctypes.c_void_p(buffer.ctypes.data), 0, size, None))
        call("hipStreamSynchronize", None)

    register_triple(prepare=clear)
    program = migraphx.program()
    main, shape = program.get_main_module(), migraphx.shape(type="float", lens=[4])
    inputs = [main.add_parameter("x", shape), main.add_instruction(migraphx.op("allocate", shape=shape), [])]
    main.add_return([main.add_instruction(migraphx.op("triple"), inputs)])
    assert_matches([np.array(compiled(program, "gpu").run({"x": X})[0])], [3 * X])
    assert statuses == [0]


def test_devices_lists_cards_kernels_and_what_is_missing(driver, monkeypatch):
    def listed(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"HIP_STAND_IN_{name}", value)
            return driver("devices").stdout.partition("amd\n")[2]

    text = listed(ARCH="gfx1201")
    assert "runtime: HIP 7.2" in text and "compiler: hiprtc" in text and "GPU 1: HIP stand-in" in text
    assert "gfx1201, 8 multiprocessors" in text
    assert "products: plain for float; matrix_cores for half, bf16, int8, fp8e4m3fn" in text
    assert "attention_dot_products for half; attention_plain for bf16" in listed(ARCH="gfx1030")
    assert "unusable: this ROCm's hiprtc cannot compile for gfx1250" in listed(ARCH="gfx1250")
    assert "missing: hiprtc" in listed(VERSION="90000000")
    assert "finds no GPU" in listed(DEVICES="0")


def test_no_code_is_taken_from_a_cache_that_others_can_write_to(driver, monkeypatch, tmp_path):
    words, cache = ["compile", "--test", "--gpu"], tmp_path / "cache"
    driver(*words, CACHE_DIR=str(cache))
    monkeypatch.setenv("HIP_STAND_IN_COMPILER_FAILS", "1")
    driver(*words, CACHE_DIR=str(cache))
    for folder in cache.iterdir():
        folder.chmod(0o777)
    assert "told to fail" in driver(*words, CACHE_DIR=str(cache), status=1).stderr
