"""Each message leaves in one write, so processes that share a log do not cut into each other's lines."""

import os
import socket
import subprocess
import sys

import onnx

from onnx_text import model

COMPILE = """
import migraphx
migraphx.parse_onnx("slow.onnx").compile(migraphx.get_target("cpu"))
"""


def writes_to_stderr(command, **options):
    """This kind of socket keeps the bounds between writes."""
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with reader:
        with writer:
            process = subprocess.Popen(command, stderr=writer, **options)
        writes = [each.decode() for each in iter(lambda: reader.recv(1 << 16), b"")]
    process.wait()
    return writes


def test_the_library_writes_whole_lines(prefix, tmp_path):
    onnx.save(model("(float[2, 2] x) => (y) { y = Det(x) }"), tmp_path / "slow.onnx")
    environment = os.environ | {"PYTHONPATH": str(prefix / "lib")}
    writes = writes_to_stderr([sys.executable, "-c", COMPILE], cwd=tmp_path, env=environment)
    assert writes[0] == "migraphx [INFO] No fast kernel, so the reference evaluates: determinant (1)\n"


def test_the_driver_writes_whole_lines(prefix, tmp_path):
    writes = writes_to_stderr([prefix / "bin" / "migraphx-driver", "read", "missing.onnx"], cwd=tmp_path)
    assert writes[-1].startswith("error: ") and "missing.onnx" in writes[-1]
    assert all(each.endswith("\n") for each in writes)
