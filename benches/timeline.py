"""The time and the work of each kernel, as the driver reports them."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def kernel_events(model: Path, *options: str | Path) -> list[dict[str, Any]]:
    """One for each launch in a run of `migraphx-driver perf` with these options."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "timeline.json"
        command = ["migraphx-driver", "perf", model, *options, "--timeline", path]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip().splitlines()[-1])
        return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
