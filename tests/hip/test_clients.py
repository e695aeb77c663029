"""Compiling with no device, the eager mode, and the calls of AMD's plug-in for ONNX Runtime."""

import ctypes
import json
import os

import numpy as np
import pytest

import migraphx
from networks import cnn
from onnx_text import assert_matches, compiled, feeds_for, model, normal, parse, peer_outputs

ARCHITECTURE = os.environ.get("HIP_STAND_IN_ARCH", "gfx942")
RANGE = ["--default-dyn-dim", "{min:1, max:300}"]


def products():
    graph = "(float[n,128] x) => (y) { h = MatMul(x, w) r = Relu(h) y = Softmax(r) }"
    return model(graph, w=normal(128, 128) / 8)


@pytest.mark.parametrize(
    ("network", "flags"), [(cnn(1), ["--fp16"]), (products(), RANGE)], ids=["fixed", "ranged"]
)
def test_a_program_compiled_with_no_device_runs_without_the_compiler(driver, monkeypatch, network, flags):
    monkeypatch.setenv("HIP_STAND_IN_DEVICES", "0")
    named = [network, *flags, "--gpu-arch", "gfx1100"]
    driver("compile", *named, "--gpu-num-cus", 7, "--binary", "-o", "saved.mxr", DISABLE_CACHE="1")
    assert "save it, and load it where there is one" in driver("run", *named, status=1).stderr

    monkeypatch.delenv("HIP_STAND_IN_DEVICES")
    monkeypatch.setenv("HIP_STAND_IN_ARCH", "gfx1100")
    monkeypatch.setenv("HIP_STAND_IN_COMPILER_FAILS", "1")
    driver("verify", network, *flags, "--compiled-model", "saved.mxr", DISABLE_CACHE="1")
    driver("run", network, *flags, status=1, DISABLE_CACHE="1")

    monkeypatch.delenv("HIP_STAND_IN_COMPILER_FAILS")
    monkeypatch.setenv("HIP_STAND_IN_ARCH", "gfx942")
    driver("verify", network, *flags, "--compiled-model", "saved.mxr", SKIP_BENCHMARKING="1")


def test_the_eager_mode_tunes_nothing_and_builds_only_what_runs(driver):
    def output(*words, **variables):
        return driver(*words, "--compile-mode", "EAGER", DISABLE_CACHE="1", **variables).stdout

    large = [products(), "--batch", 200]
    assert "Benchmarking" in driver("compile", *large, DISABLE_CACHE="1", TRACE_BENCHMARKING="1").stdout
    assert "Benchmarking" not in output("compile", *large, TRACE_BENCHMARKING="1")
    assert "__global__" not in output("compile", products(), *RANGE, GPU_DUMP_SRC="1")
    assert "__global__" in output("verify", products(), *RANGE, GPU_DUMP_SRC="1")


def test_backend_options_name_problem_caches(driver, tmp_path):
    def tuned(**keys):
        variables = {"GPU_OPTIONS": json.dumps(keys), "DISABLE_CACHE": "1", "TRACE_BENCHMARKING": "1"}
        return driver("compile", products(), "--batch", 200, **variables).stdout.count("Fastest solution")

    (tmp_path / "amd.db").write_bytes(b"SQLite format 3\0")
    assert tuned(problem_cache_files=["own.json"]) > 0
    assert tuned(read_only_problem_cache_files=["amd.db", "absent.json", "own.json"]) == 0
    assert not (tmp_path / "absent.json").exists()


def test_the_calls_of_the_plug_in_with_capture(tmp_path):
    proto, hip = cnn(1), ctypes.CDLL("libamdhip64.so.7")
    assert {node.op_type for node in proto.graph.node} <= set(migraphx.get_onnx_operators())
    program = parse(proto, map_input_dims={"x": [1, 3, 12, 12], "y": [1, 10]})
    keys = {"standardize_outputs": True, "mlss_use_specific_ops": ["conv"], "hiprtc_disable_processes": True}
    keys |= {"convolution_layout": "channels_first", "read_only_problem_cache_files": [tmp_path / "absent"]}
    modes = migraphx.compile_modes
    compiled(
        program,
        "gpu",
        offload_copy=False,
        fast_math=False,
        compile_mode=modes.eager,
        advance_backend_options=keys,
    )
    migraphx.save(program, str(tmp_path / "cached.mxr"))
    program = migraphx.load(str(tmp_path / "cached.mxr"))

    shapes = program.get_parameter_shapes()
    assert all(shape.standard() for shape in program.get_output_shapes())
    assert all(name == "x" or "#output_" in name for name in shapes)
    buffers = {name: migraphx.allocate_gpu(shape) for name, shape in shapes.items()}
    stream, graph, executable = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    assert hip.hipStreamCreateWithFlags(ctypes.byref(stream), 0) == 0
    program.run_async(buffers, stream.value, "ihipStream_t")
    assert hip.hipStreamSynchronize(stream) == 0

    assert hip.hipStreamBeginCapture(stream, 0) == 0
    program.run_async(buffers, stream.value, "ihipStream_t")
    assert hip.hipStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert hip.hipGraphInstantiate(ctypes.byref(executable), graph, None, None, ctypes.c_size_t(0)) == 0
    for seed in (1, 2):
        x = normal(1, 3, 12, 12, seed=seed)
        to, source = ctypes.c_void_p(buffers["x"].data_ptr()), ctypes.c_void_p(x.ctypes.data)
        assert hip.hipMemcpyAsync(to, source, ctypes.c_size_t(x.nbytes), 1, stream) == 0
        assert hip.hipGraphLaunch(executable, stream) == 0 == hip.hipStreamSynchronize(stream)
        result = np.array(migraphx.from_gpu(buffers["main:#output_0"]))
        assert_matches([result], peer_outputs(proto, feeds_for(proto, {"x": x})))


class Foreign:
    """Another library's array, which offers DLPack alone."""

    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def copies():
    return ctypes.c_size_t.in_dll(ctypes.CDLL("libamdhip64.so.7"), "hip_stand_in_copies").value


def test_a_session_copies_nothing_of_device_tensors():
    graph = "(float[n,8] x) => (y, total) { y = Tanh(x) total = ReduceSum<keepdims=0>(y) }"
    proto, x = model(graph), normal(5, 8)
    session = migraphx.InferenceSession(proto.SerializeToString())
    given = Foreign(migraphx.to_gpu(x))
    start = copies()
    session.run(None, {"x": x})
    before = copies()
    assert before > start
    first, _ = session.run(None, {"x": given})
    second = session.run(None, {"x": Foreign(first)})
    assert copies() == before
    assert [each.__dlpack_device__() for each in second] == [(10, 0)] * 2
    # Later runs, and the end of the session, leave these results as they are.
    session.run(None, {"x": given})
    del session
    assert_matches([migraphx.from_gpu(Foreign(first)).to_numpy()], [np.tanh(x)])
    found = [migraphx.from_gpu(Foreign(each)).to_numpy() for each in second]
    assert_matches(found, peer_outputs(proto, {"x": np.tanh(x)}))


@pytest.mark.parametrize("offload_copy", [True, False])
def test_a_session_takes_tensors_from_anywhere(offload_copy):
    proto = model(
        "(float[4,8] x, float[8] b) => (y, same, where) { "
        "y = Add(x, b) same = Identity(b) where = NonZero(b) }"
    )
    feeds = {"x": normal(8, 4).T, "b": np.float32([0, 1, 0, 2, 3, 0, 0, 4])}
    saved = migraphx.save_buffer(compiled(parse(proto), "gpu", offload_copy=offload_copy))
    session, wanted = migraphx.InferenceSession(saved), peer_outputs(proto, feeds)
    assert_matches(session.run(None, feeds), wanted)
    for name in feeds:
        results = session.run(None, feeds | {name: migraphx.to_gpu(feeds[name])})
        assert {each.__dlpack_device__() for each in results} == {(10, 0)}
        assert_matches([migraphx.from_gpu(each).to_numpy() for each in results], wanted)
    with pytest.raises(RuntimeError, match="memory of GPU 0, but the program runs on GPU 1"):
        migraphx.InferenceSession(saved, device=1).run(None, feeds | {"b": migraphx.to_gpu(feeds["b"])})
