"""Each message leaves in one write, so processes that share a log do not cut into each other's lines."""

import socket
import subprocess
from functools import partial

import onnx

from onnx_text import model


def writes_to_stderr(start):
    """This kind of socket keeps the bounds between writes."""
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with reader:
        with writer:
            process = start(stderr=writer)
        writes = [each.decode() for each in iter(lambda: reader.recv(1 << 16), b"")]
    process.wait()
    return writes


def test_the_library_writes_whole_lines(child, tmp_path, monkeypatch):
    onnx.save(model("(float[2, 2] x) => (y) { y = Det(x) }"), tmp_path / "slow.onnx")
    script = 'migraphx.parse_onnx("slow.onnx").compile(migraphx.get_target("cpu"))'
    assert writes_to_stderr(partial(child, script)) == []
    monkeypatch.setenv("MIGRAPHX_LOG_LEVEL", "3")
    writes = writes_to_stderr(partial(child, script))
    assert writes[0] == "migraphx [INFO] No fast kernel, so the reference evaluates: determinant (1)\n"


def test_the_driver_writes_whole_lines(prefix, tmp_path):
    command = [prefix / "bin" / "migraphx-driver", "read", "missing.onnx"]
    writes = writes_to_stderr(partial(subprocess.Popen, command, cwd=tmp_path))
    assert writes[-1].startswith("error: ") and "missing.onnx" in writes[-1]
    assert all(each.endswith("\n") for each in writes)
