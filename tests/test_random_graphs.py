"""Seeded random graphs give the same on the fast targets as on `ref`, and keep their debug symbols."""

import re

import numpy as np
import onnx
import pytest

from networks import named
from onnx_text import compiled, outputs, parse, quantized
from random_graphs import GRAPHS, Graph


@pytest.mark.parametrize("mode", ["fixed", "symbolic", "data", "half"])
def test_random_graphs_match_ref(target, mode):
    if target == "ref" and mode in ("fixed", "data"):
        pytest.skip("ref with fixed input sizes is the oracle itself")
    # Each graph costs the GPU a kernel compile.
    for seed in range(GRAPHS // 10 if target == "gpu" else GRAPHS):
        graph = Graph(f"{mode}{seed}", has_sizes_as_data=mode == "data").grow()
        source, feeds = graph.serialized(), graph.feeds
        ranges = {
            name: [(n, n) if n < 2 or graph.random.random() < 0.5 else (1, 2 * n) for n in x.shape]
            for name, x in feeds.items()
            if x.ndim
        }
        # A size of 0 in a model's input would mean an open dimension.
        fixed = {"map_input_dims": {name: x.shape for name, x in feeds.items() if x.ndim}}
        try:
            expected = outputs(compiled(parse(source, **fixed), "ref"), feeds)
            program = parse(source, **{"map_dyn_input_dims": ranges} if mode == "symbolic" else fixed)
            results = outputs(
                compiled(quantized(program, "fp16", target) if mode == "half" else program, target), feeds
            )
            for got, want in zip(results, expected, strict=True):
                # Inputs are of size 1, so a result that cancels to less still carries their rounding.
                bound = (2e-2 if mode == "half" else 1e-4) * max(1, np.abs(want).max(initial=0))
                np.testing.assert_allclose(got, want, rtol=0, atol=bound, strict=True)
        except Exception as error:
            error.add_note(f"graph {mode}{seed}")
            raise


def symbols_in(program):
    return {symbol for symbols in re.findall(r" # (.*)", program) for symbol in symbols.split(", ")}


@pytest.mark.parametrize("precision", [[], ["--fp16"], ["--int8"]], ids=str)
def test_no_pass_loses_the_symbol_of_a_live_node(driver, precision):
    for seed in range(GRAPHS // 4):
        graph = Graph(f"symbols{precision}{seed}").grow()
        words = ["compile", named(onnx.load_from_string(graph.serialized())), "--debug-symbols"]
        for name, x in graph.feeds.items():
            if not x.size:
                words += ["--input-dim", f"@{name}", *x.shape]
        live = symbols_in(driver(*words, "--ref").stdout)
        trace = driver(*words, "--cpu", *precision, TRACE_PASSES="1").stdout
        stages = trace.split("Pass: ")[1:]
        assert len(stages) > 5
        # Calibration compiles a program of its own first.
        for stage in stages[-1:] if "--int8" in precision else stages:
            assert live <= symbols_in(stage), f"graph {seed}, after {stage}"


@pytest.mark.parametrize("precision", [[], ["--fp16"]], ids=str)
def test_every_layer_equals_the_source_value_that_it_claims(driver, tmp_path, precision):
    compared = []
    for seed in range(GRAPHS // 4):
        graph = Graph(f"layers{precision}{seed}").grow()
        proto = named(onnx.load_from_string(graph.serialized()))
        np.savez(tmp_path / "in.npz", **graph.feeds)
        words = ["--cpu", "--debug-symbols", "--no-rebuild", "--inputs", "in.npz", *precision]
        done = driver("verify", proto, *words, status=None)
        layers, kernels = map(
            int, re.search(r"Compared (\d+) layers, from \d+ of (\d+) kernels", done.stderr).groups()
        )
        # A graph of views alone has no kernel, and so no layer. Nor need one whose results are empty.
        is_empty = all(0 in graph.shapes[output.name] for output in proto.graph.output)
        assert done.returncode == 0 or kernels == 0 or (is_empty and layers == 0), (
            f"graph {seed}: {done.stderr}"
        )
        compared.append(layers)
    assert sum(compared) >= 2 * len(compared)
