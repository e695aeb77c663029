"""Every model works with no options: in a session, at two sizes if they are open, and in the driver."""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime

import migraphx
from benches.cpu.engines import EngineError
from benches.cpu.networks import TOLERANCE, checked_error
from benches.cpu.zoo import AUDIO_TOLERANCE
from benches.models.catalog import MODELS, Array

PARTS = ["session", "perf", "run", "verify"]


def shortened(values: Array, declared: list[int | str | None]) -> Array:
    """With each open axis a third shorter."""
    ends = [n if isinstance(dim, int) else n - n // 3 for n, dim in zip(values.shape, declared, strict=True)]
    return values[tuple(map(slice, ends))]


def in_session(path: Path) -> str:
    name, saved = path.parent.name, path.with_name("inputs.npz")
    session, peer = migraphx.InferenceSession(path), onnxruntime.InferenceSession(path)
    first = MODELS[name].inputs() if name in MODELS else dict(np.load(saved))
    second = {each.name: shortened(first[each.name], each.shape) for each in session.get_inputs()}
    sizes = [first, second] if any(x.shape != second[key].shape for key, x in first.items()) else [first]
    tolerance = AUDIO_TOLERANCE.get(name, TOLERANCE)
    errors = [checked_error(name, session.run(None, x), peer.run(None, x), tolerance) for x in sizes]
    return ", ".join(f"{error:.0e}" for error in errors)


def in_driver(command: str, path: Path) -> str:
    done = subprocess.run(["migraphx-driver", command, path, "--cpu"], capture_output=True, text=True)
    if done.returncode:
        raise EngineError((done.stdout + done.stderr).strip()[-300:])
    return "ok"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folders", type=Path, nargs="+", required=True, help="each has NAME/model.onnx")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    paths = [path for folder in options.folders for path in sorted(folder.glob("*/model.onnx"))]
    paths = [path for path in paths if not options.models or path.parent.name in options.models]
    failures = 0
    for path in paths:
        for part in options.parts:
            try:
                outcome = in_session(path) if part == "session" else in_driver(part, path)
            except (EngineError, RuntimeError) as error:
                outcome, failures = f"FAILED: {error}", failures + 1
            print(f"{path.parent.name:17}{part:9}{outcome}", flush=True)
    print(f"{failures} failures in {len(paths)} models")
    return 0 if paths and not failures else 1
