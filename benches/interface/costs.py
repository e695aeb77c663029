"""What the interfaces cost on `cpu`, beside ONNX Runtime: a call, a saved BERT, and a growing graph.

Every program's outputs are checked against ONNX Runtime's or NumPy's.
"""

import argparse
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
from onnx import helper, numpy_helper

import migraphx
from benches.cpu.networks import checked_error
from benches.interface.growth import growth
from benches.interface.small_models import X, serialized
from benches.models.catalog import MODELS, SEQUENCE
from benches.programs import compiled, outputs, parse


def median_seconds(action: Callable[[], object], calls: int = 1) -> float:
    return statistics.median(timeit.repeat(action, number=calls, repeat=5)) / calls


def call_overhead(folder: Path) -> None:
    feeds = {"x": X[0, 2:6] + 0.5}
    relu = serialized([helper.make_node("Relu", ["x"], ["y"])], feeds)
    program, peer = compiled(parse(relu), "cpu"), onnxruntime.InferenceSession(relu)
    checked_error("cpu", outputs(program, feeds), peer.run(None, feeds))
    migraphx.save(program, folder / "relu.mxr")
    library = Path(migraphx.__file__).parents[1] / "libmigraphx_c.so"
    source, include = Path(__file__).with_name("call_overhead.c"), library.parent.parent / "include"
    subprocess.run(
        ["cc", "-O2", f"-I{include}", source, library, f"-Wl,-rpath,{library.parent}"], cwd=folder, check=True
    )
    from_c = float(subprocess.check_output([folder / "a.out", folder / "relu.mxr"]))
    session = migraphx.InferenceSession(relu, target="cpu")
    checked_error("session", session.run(None, feeds), peer.run(None, feeds))
    runs = (lambda: program.run(feeds), lambda: session.run(None, feeds), lambda: peer.run(None, feeds))
    ours, in_session, theirs = (1e6 * median_seconds(run, 2000) for run in runs)
    print(
        f"One operator, µs a run: C {from_c:.2f}; Python {ours:.1f}, and {in_session:.1f} in a session; "
        f"ONNX Runtime from Python {theirs:.1f}"
    )


def saved_bert(models: Path, folder: Path) -> None:
    path, feeds, saved = MODELS["bert"].path(models), MODELS["bert"].inputs(), folder / "bert.mxr"
    options = {"map_input_dims": dict.fromkeys(feeds, (1, SEQUENCE))}
    weights = sum(numpy_helper.to_array(each).nbytes for each in onnx.load(path).graph.initializer)
    migraphx.save(compiled(parse(path, **options), "cpu"), saved)
    checked_error(
        "loaded", outputs(migraphx.load(saved), feeds), onnxruntime.InferenceSession(path).run(None, feeds)
    )
    actions = (
        lambda: compiled(parse(path, **options), "cpu"),
        lambda: migraphx.load(saved),
        lambda: onnxruntime.InferenceSession(path),
    )
    compiling, loading, peer = map(median_seconds, actions)
    print(f"BERT: the file is {saved.stat().st_size / weights:.3f} of its {weights / 1e6:.0f} MB of weights")
    print(f"BERT, seconds: parse and compile {compiling:.2f}; load {loading:.2f}; ONNX Runtime {peer:.2f}")


def main() -> None:
    parts = ["call", "saved", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the export wrote bert")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--no-peer", action="store_true", help="leave ONNX Runtime out of growth")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "call" in options.parts:
            call_overhead(Path(scratch))
        if "saved" in options.parts:
            saved_bert(options.folder, Path(scratch))
    if "growth" in options.parts:
        growth(not options.no_peer)
