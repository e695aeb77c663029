"""Throughput, latency and processor time of MiniLM behind migraphx.ray, with batching off and on.

Each client sends one sentence at a time as binary tensors, and waits for its answer. Every answer is checked
against ONNX Runtime's. The clients share the machine with the server.
"""

import argparse
import asyncio
import json
import socket
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import numpy as np
import onnxruntime
import psutil

import migraphx.ray
from benches.cpu.networks import checked_error
from benches.models.catalog import MODELS, Array

TOKENS = 16
MAX_BATCH_SIZE = 16
JSON_LENGTH = "Inference-Header-Content-Length"
# A part of each process's title.
ROLES = {"ProxyActor": "proxy", ":FrontEnd": "front end", ":Replica": "replica"}


class Case(NamedTuple):
    feeds: dict[str, Array]
    head: bytes
    expected: Array


def cases(peer: Any) -> list[Case]:
    made = []
    for seed in range(32):
        feeds = {name: x[:, :TOKENS].copy() for name, x in MODELS["minilm"].inputs(seed=seed).items()}
        inputs = [
            {
                "name": name,
                "shape": x.shape,
                "datatype": "INT64",
                "parameters": {"binary_data_size": x.nbytes},
            }
            for name, x in feeds.items()
        ]
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        made.append(Case(feeds, head, peer.run(None, feeds)[0]))
    return made


async def load(url: str, work: list[Case], clients: int, seconds: float) -> list[float]:
    """The latency of each request."""
    latencies: list[float] = []
    end = time.perf_counter() + seconds

    async def client(http: Any, turn: int) -> None:
        while (started := time.perf_counter()) < end:
            feeds, head, expected = work[(turn := turn + 1) % len(work)]
            body = b"".join([head, *(x.tobytes() for x in feeds.values())])
            async with http.post(url, data=body, headers={JSON_LENGTH: str(len(head))}) as response:
                response.raise_for_status()
                answer = (await response.read())[int(response.headers[JSON_LENGTH]) :]
            latencies.append(time.perf_counter() - started)
            checked_error("server", [np.frombuffer(answer, np.float32).reshape(expected.shape)], [expected])

    async with aiohttp.ClientSession() as http:
        await asyncio.gather(*(client(http, number) for number in range(clients)))
    return latencies


def processor_milliseconds() -> Counter[str]:
    """For each role among Ray's processes."""
    used: Counter[str] = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            title = " ".join(process.cmdline())
            role = next((role for part, role in ROLES.items() if part in title), "other")
            used[role] += round(1000 * sum(process.cpu_times()[:2]))
    return used


def measure(url: str, work: list[Case], clients: int, seconds: float) -> str:
    # A replica plans each batch size when it first meets it.
    asyncio.run(load(url, work, clients, seconds / 4))
    before, started = processor_milliseconds(), time.perf_counter()
    latencies = asyncio.run(load(url, work, clients, seconds))
    rate, used = len(latencies) / (time.perf_counter() - started), processor_milliseconds() - before
    costs = [used[role] / len(latencies) for role in (*ROLES.values(), "other")]
    figures = [*(1000 * np.percentile(latencies, [50, 99])), *costs]
    return f"| {clients} | {rate:.0f} | {' | '.join(f'{figure:.1f}' for figure in figures)} |"


def direct(name: str, session: Any, work: list[Case]) -> None:
    for rows in (1, MAX_BATCH_SIZE):
        feeds = {key: np.concatenate([case.feeds[key] for case in work[:rows]]) for key in work[0].feeds}
        checked_error(name, session.run(None, feeds), [np.concatenate([x.expected for x in work[:rows]])])
        started, runs = time.process_time(), 256 // rows
        for _ in range(runs):
            session.run(None, feeds)
        print(f"{name}, no server, batch {rows}: {1000 * (time.process_time() - started) / 256:.2f} ms a row")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the export wrote minilm")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    path, one_thread = MODELS["minilm"].path(options.folder), onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(path, one_thread)
    work = cases(peer)
    direct("ONNX Runtime", peer, work)
    direct("migraphx", migraphx.InferenceSession(path, target="cpu", threads=1), work)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v2/models/minilm/infer"
    print("One replica with one thread; the last four columns are processor ms for each request")
    print(
        "| Batches of up to | Clients | Requests/s | Median, ms | 99%, ms "
        "| Proxy | Front end | Replica | Other |"
    )
    with migraphx.ray.cluster():
        for size in (1, MAX_BATCH_SIZE):
            model = migraphx.ray.SharedModel(path, target="cpu", threads=1, replicas=1, max_batch_size=size)
            with migraphx.ray.serving(model, port=port, name="minilm"):
                for clients in options.clients:
                    print(f"| {size} {measure(url, work, clients, options.seconds)}", flush=True)
