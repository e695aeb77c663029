"""Time the generator on the `gpu` target, on seeded models of Llama's shape, beside `torch.compile`."""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import migraphx
from benches.gpu.timing import (
    DEVICE,
    checked_error,
    in_child,
    median_milliseconds,
    start_device,
    used_device_bytes,
)
from benches.models.llama import CONFIGS, Llama, write

NEW_TOKENS = 64
#: By model, the batches and the lengths of the prompts.
CASES = {"tiny": [(1, 128), (4, 128)], "1b": [(1, 128), (1, 2048), (16, 128)], "8b": [(1, 128)]}


def prompts_for(network: Llama, batch: int, length: int) -> list[list[int]]:
    """No two calls give the same, so no cache holds them already."""
    return list(torch.randint(network.config.vocabulary, (batch, length)).tolist())


def logit_error(network: Llama, generator: migraphx.generator, batch: int, length: int) -> float:
    """Of the fourth step after the prompts, against PyTorch in float."""
    sequences = [generator.sequence() for _ in range(batch)]
    for sequence, prompt in zip(sequences, prompts_for(network, batch, length), strict=True):
        sequence.start(prompt, max_new_tokens=4, keep_logits=True)
    found = {token.sequence: token.logits for step in iter(generator.step, []) for token in step}
    tokens = torch.tensor([sequence.tokens[:-1] for sequence in sequences], device=DEVICE)
    positions = torch.arange(tokens.shape[1], device=DEVICE)
    expected = network(tokens, positions, network.cache(batch, len(positions), torch.float32))
    return checked_error(torch.tensor([found[each] for each in sequences], device=DEVICE), expected)


def our_milliseconds(
    network: Llama, generator: migraphx.generator, batch: int, length: int
) -> tuple[float, float]:
    """To the first token, and from token to token, by the host's clock: medians of five answers."""
    firsts, steps = [], []
    for _ in range(5):
        sequences, prompts = [generator.sequence() for _ in range(batch)], prompts_for(network, batch, length)
        began = time.perf_counter()
        for sequence, prompt in zip(sequences, prompts, strict=True):
            sequence.start(prompt, max_new_tokens=NEW_TOKENS)
        times = [time.perf_counter() for _ in iter(generator.step, [])]
        firsts.append(times[0] - began)
        steps.append(statistics.mean(b - a for a, b in itertools.pairwise(times[batch - 1 :])))
    return 1e3 * statistics.median(firsts), 1e3 * statistics.median(steps)


def peer_milliseconds(network: Llama, batch: int, length: int) -> float:
    """One compiled greedy step, replayed as a CUDA graph, with a cache that just holds the answer."""
    cache, position = (
        network.cache(batch, length + NEW_TOKENS, torch.float16),
        torch.tensor([length], device=DEVICE),
    )
    tokens, graph = torch.zeros(batch, 1, dtype=torch.int64, device=DEVICE), torch.cuda.CUDAGraph()
    step = torch.compile(lambda: network(tokens, position, cache).argmax(-1, keepdim=True), dynamic=False)
    step()
    with torch.cuda.graph(graph):
        tokens.copy_(step())
    return median_milliseconds(graph.replay)


def plain_milliseconds(network: Llama, folder: Path, length: int = 128, token: int = 7) -> float:
    """A step through `migraphx_program_run_async`, from C++."""
    library = Path(migraphx.__file__).parents[1] / "libmigraphx_c.so"
    flags = ["-O2", f"-I{library.parents[1] / 'include'}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(
        ["c++", *flags, Path(__file__).with_name("plain_step.cpp"), library], cwd=folder, check=True
    )
    words = ["./a.out", "model.onnx", length + NEW_TOKENS, length + 1, token, "logits"]
    milliseconds = float(subprocess.check_output(list(map(str, words)), cwd=folder))
    tokens, position = (torch.tensor(x, device=DEVICE) for x in ([[token]], [length]))
    expected = network(tokens, position, network.cache(1, length + 1, torch.float32))
    checked_error(torch.from_numpy(np.fromfile(folder / "logits", np.float16)).to(DEVICE), expected[0])
    return milliseconds


def measure(name: str, has_four_bits: bool, has_peer: bool, scratch: Path) -> bool:
    torch.set_grad_enabled(False)
    start_device()
    network, label = Llama(CONFIGS[name], DEVICE), f"{name} {'int4' if has_four_bits else 'half'}"
    folder = write(network, scratch, has_four_bits)
    if has_four_bits:
        network.round_to_four_bits()
    weights = (folder / "model.onnx.data").stat().st_size
    before, began = used_device_bytes(), time.perf_counter()
    generator = migraphx.generator(folder, "gpu")
    seconds = time.perf_counter() - began
    times = {case: our_milliseconds(network, generator, *case) for case in CASES[name] if case[0] == 1}
    used, longest = used_device_bytes() - before, max(length for _, length in times) + NEW_TOKENS
    needed = weights + sum(part.nbytes for part in network.cache(1, longest, torch.float16))
    print(
        f"{label}: open in {seconds:.1f} s, {used / 1e6:.0f} MB for {needed / 1e6:.0f} of weights and cache"
    )
    for case in CASES[name]:
        first, step = times.get(case) or our_milliseconds(network, generator, *case)
        line = (
            f"{label}, batch {case[0]:2} after {case[1]:4}: first token {first:5.1f} ms, step {step:.3f} ms"
        )
        line += f", weights at {(weights - network.embedding.nbytes) / step / 1e9:.2f} TB/s"
        line += f", error {logit_error(network, generator, *case):.1e}"
        if has_peer and not has_four_bits:
            peer = peer_milliseconds(network, *case)
            line += f"; torch.compile {peer:.3f} ms, ratio {peer / step:.2f}"
        print(line, flush=True)
    if name != "8b" and not has_four_bits:
        print(
            f"{label}: a step through run_async takes {plain_milliseconds(network, folder):.3f} ms",
            flush=True,
        )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CONFIGS, default=["1b", "8b"])
    parser.add_argument("--weights", nargs="+", choices=["half", "int4"], default=["half", "int4"])
    parser.add_argument("--no-peer", action="store_true")
    options, results = parser.parse_args(), []
    for name, weights in itertools.product(options.models, options.weights):
        with tempfile.TemporaryDirectory() as scratch:
            work = partial(measure, name, weights == "int4", not options.no_peer, Path(scratch))
            results.append(in_child(name, work))
    return 0 if all(results) else 1
