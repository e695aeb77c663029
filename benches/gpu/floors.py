"""List the kernels of a model in fp16 that take over three times their floor of arithmetic or bytes.

A kernel's floor is the longest of three times: its multiplications at the card's peak, its operands and
result at the speed of a copy, and that of a kernel that does nothing. The peaks are the H100's by default.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benches.timeline import kernel_events

FACTOR = 3


@dataclass(frozen=True)
class Peaks:
    teraflops: float = 798
    terabytes: float = 2.98
    empty_kernel_microseconds: float = 1.1

    def floor_microseconds(self, operations: float, bytes_moved: float) -> float:
        times = operations / self.teraflops / 1e6, bytes_moved / self.terabytes / 1e6
        return max(*times, self.empty_kernel_microseconds)


@dataclass
class Gap:
    """The launches of one kernel that do the same work. Times are their totals, in microseconds."""

    instruction: str = ""
    count: int = 0
    time: float = 0
    floor: float = 0


def gaps(events: Iterable[Mapping[str, Any]], peaks: Peaks) -> list[Gap]:
    """From the events of the driver's timeline. The one that loses the most time comes first."""
    groups: defaultdict[tuple[str, float, float], Gap] = defaultdict(Gap)
    for event in events:
        about = event["args"]
        gap = groups[about["kernel"], about["operations"], about["bytes"]]
        gap.instruction = f"{about['kernel']}: {about['instruction']}"
        gap.count += 1
        gap.time += event["dur"]
        gap.floor += peaks.floor_microseconds(about["operations"], about["bytes"])
    slow = [gap for gap in groups.values() if gap.time > FACTOR * gap.floor]
    return sorted(slow, key=lambda gap: gap.floor - gap.time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files of fixed sizes")
    parser.add_argument("--teraflops", type=float, default=Peaks.teraflops)
    parser.add_argument("--terabytes", type=float, default=Peaks.terabytes, help="copied in a second")
    options = parser.parse_args()
    for model in options.models:
        events = kernel_events(model, "--gpu", "--fp16", "-n", "20")
        total = sum(event["dur"] for event in events)
        print(f"{model}: its kernels take {total:.0f} us\n{'count':>7}{'us':>9}{'floor':>9}")
        for gap in gaps(events, Peaks(options.teraflops, options.terabytes)):
            print(f"{gap.count:7}{gap.time:9.1f}{gap.floor:9.1f}  {gap.instruction[:200]}", flush=True)
