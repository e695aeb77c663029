"""Time the `gpu` target beside PyTorch: fp16, data on the device, median milliseconds.

Needs only torch, torchvision, onnx, a CPU onnxruntime and the graphs from `export-weightless`.
Each side is checked against an fp32 result first. PyTorch is replayed as one CUDA graph.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import migraphx
from benches.gpu import peer as pytorch
from benches.gpu.cases import Case, Mode, measure
from benches.gpu.timing import CORES, FORK, in_child
from benches.models.catalog import MODELS

NAMES = [name for name, model in MODELS.items() if not model.published]
BATCHES = (1, 32)
DEFAULT = Mode("default")
MODES = {
    mode.name: mode
    for mode in (
        Mode("own-kernels", libraries=False),
        Mode("int8", eight_bits="int8"),
        Mode("fp8", eight_bits="fp8"),
        Mode("exhaustive", effort=migraphx.compile_modes.max),
        Mode("untuned", effort=migraphx.compile_modes.eager),
    )
}

# A column's milliseconds for each case that passed.
Times = dict[Case, float]


def time_default(cases: list[Case]) -> Times:
    """Compiles each case with an empty cache, and then in another process with that cache."""
    print(f"{'default':16}{'ms':>8}{'error':>9}{'cold s':>8}{'warm s':>8}{'device MB':>11}{'needed MB':>11}")
    times = {}
    for case in cases:
        cold, warm = (in_child(str(case), partial(measure, case, DEFAULT)) for _ in range(2))
        if cold and warm:
            if not (verdict := cold.verdict(DEFAULT) or warm.verdict(DEFAULT)):
                times[case] = warm.milliseconds
            print(
                f"{case!s:16}{warm.milliseconds:8.3f}{warm.error:9.1e}{cold.ready_seconds:8.2f}{warm.ready_seconds:8.2f}"
                f"{max(cold.device_bytes, warm.device_bytes) / 1e6:11.0f}{case.needed_bytes() / 1e6:11.0f}"
                + verdict,
                flush=True,
            )
    return times


def time_mode(cases: list[Case], mode: Mode) -> Times:
    print(f"{mode.name:16}{'ms':>8}{'error':>9}{'ready s':>8}")
    times = {}
    for case in cases:
        if cold := in_child(f"{case}, {mode.name}", partial(measure, case, mode)):
            if not (verdict := cold.verdict(mode)):
                times[case] = cold.milliseconds
            figures = f"{cold.milliseconds:8.3f}{cold.error:9.1e}{cold.ready_seconds:8.2f}"
            print(f"{case!s:16}{figures}{verdict}", flush=True)
    return times


def print_table(cases: list[Case], columns: dict[str, Times]) -> None:
    print(f"\n{'ms':16}" + "".join(f"{name:>13}" for name in columns))
    for case in cases:
        cells = (f"{times[case]:.3f}" if case in times else "-" for times in columns.values())
        print(f"{case!s:16}" + "".join(f"{cell:>13}" for cell in cells))
    print("Geometric mean of the time over that of default:")
    for batch in BATCHES:
        ours = {case: time for case, time in columns[DEFAULT.name].items() if case.batch == batch}
        ratios = ([times[case] / ours[case] for case in ours if case in times] for times in columns.values())
        cells = (f"{statistics.geometric_mean(column):.2f}" if column else "-" for column in ratios)
        print(f"{f'batch {batch}':16}" + "".join(f"{cell:>13}" for cell in cells))


def main() -> int:
    every_case = [f"{name}:{batch}" for batch in BATCHES for name in NAMES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=Path, required=True, help="where the export wrote the graphs")
    parser.add_argument("--cases", nargs="+", choices=every_case, default=every_case, metavar="MODEL:BATCH")
    parser.add_argument(
        "--peers", nargs="*", choices=["eager", "compiled"], default=["eager"], help="may be none"
    )
    for name in MODES:
        about = "also time these cases in this mode, or all if none is named"
        parser.add_argument(
            f"--{name}", dest=name, nargs="*", choices=every_case, metavar="MODEL:BATCH", help=about
        )
    parser.add_argument("--scratch", type=Path, help="keep the models here, and use those that are there")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        pairs = (case.split(":") for case in dict.fromkeys(options.cases))
        cases = [Case(name, int(batch), options.scratch or Path(temporary)) for name, batch in pairs]
        with ProcessPoolExecutor(min(CORES, len(cases)), FORK) as pool:
            prepare = partial(Case.prepare, graphs=options.graphs, threads=max(1, CORES // 2))
            list(pool.map(prepare, [case for case in cases if not case.model.exists()]))
        columns, wanted = {DEFAULT.name: time_default(cases)}, len(cases)
        for peer in options.peers:
            columns[peer], wanted = pytorch.time_all(cases, compiled=peer == "compiled"), wanted + len(cases)
        for name, mode in MODES.items():
            if (named := getattr(options, name)) is not None:
                chosen = [case for case in cases if str(case) in (named or every_case)]
                columns[name], wanted = time_mode(chosen, mode), wanted + len(chosen)
    print_table(cases, columns)
    return 0 if sum(map(len, columns.values())) == wanted else 1
