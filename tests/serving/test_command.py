"""`python -m migraphx.ray` serves a model, stays on loopback, and leaves no process behind."""

import ipaddress
import json
import re
import shutil
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import psutil
import pytest

from onnx_text import assert_matches
from served_model import expected, feeds

COMMAND = [sys.executable, "-m", "migraphx.ray"]


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is needed to see the addresses")
def test_a_local_server_uses_no_address_but_loopback(path, port, tmp_path):
    trace = tmp_path / "trace"
    tracer = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-s0",
        "-e",
        "connect,bind,listen,sendto,sendmmsg",
    ]
    words = [*tracer, *COMMAND, path, "--port", str(port), "--target", "cpu", "--replicas", "1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as traced:
        try:
            url = next(line for line in traced.stdout if line.startswith("Serving ")).split()[1]
            inputs = [
                {"name": name, "shape": x.shape, "datatype": kind, "data": x.tolist()}
                for (name, x), kind in zip(feeds(0).items(), ["INT64", "FP32"], strict=True)
            ]
            with urllib.request.urlopen(f"{url}/infer", json.dumps({"inputs": inputs}).encode()) as response:
                outputs = json.load(response)["outputs"]
            assert_matches([np.float32(x["data"]).reshape(x["shape"]) for x in outputs], expected(feeds(0)))
            sockets = [
                each
                for process in psutil.Process(traced.pid).children(recursive=True)
                for each in process.net_connections()
            ]
        finally:
            for command in psutil.Process(traced.pid).children():
                command.send_signal(signal.SIGINT)
        # strace ends only when every process that it traces has.
        assert traced.wait(120) == 0

    pattern = r'connect\(.*?port=htons\((\d+)\).*?"([^"]+)"|send.*?port=htons\((\d+)\).*?"([^"]+)"'
    contacted = {(int(a or c), b or d) for a, b, c, d in re.findall(pattern, trace.read_text())}
    listening = {(each.laddr.port, each.laddr.ip) for each in sockets if each.status == psutil.CONN_LISTEN}
    assert len(contacted) > 3 and (port, "127.0.0.1") in listening
    for number, address in contacted | listening:
        # A name server on loopback would pass the question on.
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback and number != 53, address


def test_a_missing_file_is_named_before_ray_starts():
    done = subprocess.run([*COMMAND, "absent.onnx"], capture_output=True, text=True)
    assert done.returncode == 2 and "there is no file absent.onnx" in done.stderr
