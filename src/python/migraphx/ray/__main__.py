"""Serves a model over HTTP with the Open Inference Protocol, on a new local Ray or on a cluster."""

import argparse
import sys
import threading
from contextlib import suppress
from pathlib import Path

from . import SharedModel, cluster, serving
from ._server import MAX_REQUEST_BYTES, TIMEOUT


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m migraphx.ray", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="an ONNX model, a TensorFlow graph or a saved program")
    add("--name", help="the model's name in URLs (default: the file's)")
    add("--address", help="a Ray cluster's address (default: start one on this machine)")
    add("--host", default="127.0.0.1", help="the IP address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, help="(default: %(default)s)")
    add("--target", choices=["gpu", "cpu", "ref"], help="(default: gpu if the cluster has one, else cpu)")
    add("--precision", choices=["fp32", "fp16", "bf16", "int8", "fp8"], default="fp32")
    add("--threads", type=int, help="cores for each replica (default: up to 4)")
    add("--replicas", type=int, help="(default: one for each GPU, or each set of cores)")
    add(
        "--max-batch-size",
        type=int,
        default=1,
        help="rows that may run together, if the model treats each row of its first axis by itself",
    )
    add("--max-request-bytes", type=int, default=MAX_REQUEST_BYTES, help="(default: %(default)s)")
    add("--timeout", type=float, default=TIMEOUT, help="seconds that a run may take (default: %(default)s)")
    options = parser.parse_args()
    if not options.model.is_file():
        parser.error(f"there is no file {options.model}")
    return options


def _serve(options: argparse.Namespace) -> None:
    name = options.name or options.model.stem
    with cluster(options.address):
        model = SharedModel(
            options.model,
            target=options.target,
            precision=options.precision,
            threads=options.threads,
            replicas=options.replicas,
            max_batch_size=options.max_batch_size,
        )
        limits = {"max_request_bytes": options.max_request_bytes, "timeout": options.timeout}
        with serving(model, host=options.host, port=options.port, name=name, **limits):
            url = f"http://{options.host}:{options.port}/v2/models/{name}"
            print(f"Serving {url} on {model.target}; replicas: {model.replicas}", flush=True)
            threading.Event().wait()


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            _serve(_options())
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
