"""A run that would never end can be stopped, and its program lives on."""

import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import migraphx
from onnx_text import compiled, outputs, parse

# Doubles x until it reaches 1000, which 0 never does.
DOUBLING = Path(__file__).parents[1] / "capi-tests" / "models" / "doubling.onnx"
ZERO, ONE = ({"x": np.full(1, value, np.float32)} for value in (0, 1))


@pytest.fixture
def doubling(target):
    program = compiled(parse(onnx.load(DOUBLING)), target)
    yield program
    assert outputs(program, ONE)[0] == [1024]


def test_a_time_limit(doubling):
    options = migraphx.run_options(timeout=0.05)
    with pytest.raises(RuntimeError, match="passed its deadline"):
        doubling.run(ZERO, options=options)
    with pytest.raises(RuntimeError, match="passed its deadline"):
        doubling.run_trace(ZERO, lambda step: None, options=options)
    options.timeout = float("inf")
    assert doubling.run(ONE, options=options)[0].tolist() == [1024]
    with pytest.raises(RuntimeError, match="is not a time"):
        doubling.run(ONE, options=migraphx.run_options(timeout=-1))


def test_cancelling_from_another_thread(doubling):
    options = migraphx.run_options()
    threading.Timer(0.05, options.cancel).start()
    for inputs in (ZERO, ONE):
        with pytest.raises(RuntimeError, match="was cancelled"):
            doubling.run(inputs, options=options)


def test_a_session_takes_the_options_too():
    session = migraphx.InferenceSession(DOUBLING)
    with pytest.raises(RuntimeError, match="passed its deadline"):
        session.run(None, ZERO, migraphx.run_options(timeout=0.05))
    assert session.run(None, ONE, migraphx.run_options(timeout=600))[0] == [1024]


@pytest.mark.parametrize(
    "run",
    [
        "program.run(zero)",
        "program.run(zero, options=migraphx.run_options(timeout=600))",
        "program.run_trace(zero, lambda step: None)",
        "session.run(None, zero)",
    ],
)
def test_ctrl_c_in_python(child, run):
    script = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = migraphx.InferenceSession("{DOUBLING}")
        program, zero = session.program, {{"x": np.zeros(1, np.float32)}}
        for _ in range(2):
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                {run}
            except KeyboardInterrupt:
                print(session.run(None, {{"x": [1]}})[0])
        """
    process = child(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    out, err = process.communicate(timeout=120)
    assert out == "[1024.]\n" * 2 and "Traceback" not in err


def test_ctrl_c_is_not_lost_while_a_handle_is_freed(child):
    script = f"""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        program, zero = migraphx.InferenceSession("{DOUBLING}").program, {{"x": np.zeros(1, np.float32)}}
        for turn in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002 + turn / 200_000)
                program.run_trace(zero, lambda step: None, options=migraphx.run_options(timeout=0.2))
            except (KeyboardInterrupt, RuntimeError):
                pass
        """
    process = child(script, stderr=subprocess.PIPE)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0 and "__del__" not in errors, errors


def test_ctrl_c_while_compiling(child):
    script = """
        import signal
        layers = " ".join(f"v{i + 1} = Softmax(v{i})" for i in range(3000))
        program = parse(model(f"(float[4, 4] v0) => (v3000) {{ {layers} }}"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            program.compile("cpu")
        except KeyboardInterrupt:
            print(program.is_compiled())
        """
    assert child(script, stdout=subprocess.PIPE).communicate(timeout=120)[0] == "False\n"


def test_ctrl_c_in_the_driver(prefix):
    command = [prefix / "bin" / "migraphx-driver", "run", DOUBLING, "--cpu", "--fill0", "x"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
