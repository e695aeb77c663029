"""How the time and memory of parsing and compiling grow with the number of nodes."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx import helper

from benches.cpu.networks import checked_error
from benches.interface.small_models import X, serialized
from benches.models.catalog import Array
from benches.programs import compiled, outputs, parse

COUNTS = (5000, 50000)
ROUNDS = 9


class Graph(NamedTuple):
    model: bytes
    feeds: dict[str, Array]
    expected: Array


def chain(count: int) -> Graph:
    names, y = ["x", *(f"v{index}" for index in range(count))], X.astype(np.float64)
    for _ in range(count // 2):
        y = -np.sin(y)
    nodes = [helper.make_node(("Sin", "Neg")[i % 2], [names[i]], [names[i + 1]]) for i in range(count)]
    return Graph(serialized(nodes, {"x": X}), {"x": X}, y)


def blocks(count: int, layers: int) -> Graph:
    """Blocks of four nodes with a skip connection, which take turns at `layers` sets of weights."""
    random, weights = np.random.default_rng(0), {}
    for i in range(layers):
        weights[f"w{i}"] = random.standard_normal((8, 8), np.float32) / 500
        weights[f"b{i}"] = random.standard_normal(8, np.float32) / 500
    nodes, last, y = [], "x", X.astype(np.float64)
    for i in range(count // 4):
        w, b = f"w{i % layers}", f"b{i % layers}"
        steps = [
            ("MatMul", [last, w], "m"),
            ("Add", [f"m{i}", b], "a"),
            ("Tanh", [f"a{i}"], "t"),
            ("Add", [f"t{i}", last], "v"),
        ]
        nodes += [helper.make_node(name, inputs, [f"{output}{i}"]) for name, inputs, output in steps]
        last, y = f"v{i}", np.tanh(y @ weights[w] + weights[b]) + y
    return Graph(serialized(nodes, {"x": X}, weights), {"x": X}, y)


def residual(count: int) -> Graph:
    return blocks(count, count // 4)


def tied(count: int) -> Graph:
    """Every block reads the same weights, as in an unrolled recurrent network."""
    return blocks(count, 1)


def branches(count: int) -> Graph:
    """One value is read by every node, and all their results are alive until one concat."""
    factors = {f"c{i}": np.array(1 + i / count, np.float32) for i in range(1, count)}
    nodes = [helper.make_node("Mul", ["x", name], [f"{name}x"]) for name in factors]
    nodes.append(helper.make_node("Concat", [f"{name}x" for name in factors], ["y"], axis=0))
    y = np.concatenate([X * factor for factor in factors.values()])
    return Graph(serialized(nodes, {"x": X}, factors), {"x": X}, y)


def convolutions(count: int) -> Graph:
    """Convolutions side by side, each of which changes the layout of one operand of a concat."""
    random, x = np.random.default_rng(0), X.reshape(1, 4, 2, 2)
    filters = {f"w{i}": random.standard_normal((4, 4, 1, 1), np.float32) for i in range(1, count)}
    nodes = [helper.make_node("Conv", ["x", name], [f"{name}x"]) for name in filters]
    nodes.append(helper.make_node("Concat", [f"{name}x" for name in filters], ["y"], axis=1))
    y = np.einsum("oi,nihw->nohw", np.concatenate(list(filters.values()))[:, :, 0, 0], x)
    return Graph(serialized(nodes, {"x": x}, filters), {"x": x}, y)


def inputs(count: int) -> Graph:
    """Each node has an input of its own."""
    random = np.random.default_rng(0)
    feeds = {f"x{i}": random.standard_normal(X.shape, np.float32) for i in range(count + 1)}
    names = ["x0", *(f"v{index}" for index in range(count))]
    nodes = [helper.make_node("Add", [names[i], f"x{i + 1}"], [names[i + 1]]) for i in range(count)]
    return Graph(serialized(nodes, feeds), feeds, sum(feeds.values(), np.zeros(X.shape)))


def kilobytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def prepare(graph: Graph, is_peer: bool) -> tuple[float, float]:
    """Seconds and peak megabytes, in a process that has only prepared a tiny model before."""
    make = onnxruntime.InferenceSession if is_peer else lambda model: compiled(parse(model), "cpu")
    make(chain(2).model)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = kilobytes("VmRSS"), time.perf_counter()
    made: Any = make(graph.model)
    figures = time.perf_counter() - start, (kilobytes("VmHWM") - before) / 1e3
    results = made.run(None, graph.feeds) if is_peer else outputs(made, graph.feeds)
    checked_error("growing graph", results, [graph.expected])
    return figures


def report(label: str, rounds: list[list[tuple[float, float]]]) -> None:
    """Each round has the figures of the small graph, and then those of the large one."""
    by_size = list(zip(*rounds, strict=True))
    small, large = ([statistics.median(column) for column in zip(*runs, strict=True)] for runs in by_size)
    cells = "".join(f"{seconds:10.3f} s{megabytes:5.0f} MB" for seconds, megabytes in (small, large))
    growths = f"{large[0] / small[0]:9.1f}x{large[1] / small[1]:5.1f}x"
    print(f"{label:28}{cells}{growths}{min(by_size[1])[0] / min(by_size[0])[0]:17.1f}x", flush=True)


def growth(with_peer: bool) -> None:
    """Compares medians of alternating runs: on a shared host, only a short run fits in a quiet spell."""
    sizes = "".join(f"{count:14,} nodes" for count in COUNTS)
    print(f"{'Parse and compile':28}{sizes}{'growth':>16}{'of the quickest':>18}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for build in (chain, residual, tied, branches, convolutions, inputs):
            graphs = [build(count) for count in COUNTS]
            for is_peer in (False, True)[: 1 + with_peer]:
                rounds = [
                    [fresh.submit(prepare, graph, is_peer).result() for graph in graphs]
                    for _ in range(1 if is_peer else ROUNDS)
                ]
                report(f"{build.__name__}, {'ONNX Runtime' if is_peer else 'ours'}", rounds)
