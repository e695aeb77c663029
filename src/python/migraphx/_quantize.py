"""Lowering a program's precision, in place and before it is compiled.

`keep_float` names layers to leave as they are, by debug symbol, by operator, or by a pattern with * and ?.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from ctypes import c_bool, c_char_p, c_double
from typing import Any, NamedTuple

from . import _library as c
from ._data.binding import binding
from ._program import program, target, target_handle
from ._running import Callback


def _apply(function: str, prog: program, keep_float: Iterable[str], *arguments: c.Handle) -> None:
    with c.expect(prog, program)._guard.changing() as handle:
        for layer in c.listed(keep_float):
            c.call("ext_keep_in_float", handle, c.text(layer))
        c.call(function, handle, *arguments)


def _to_float(kind: str, prog: program, ins_names: Iterable[str], keep_float: Iterable[str]) -> None:
    names = c.create("quantize_op_names")
    for name in c.listed(ins_names):
        c.call("quantize_op_names_add", names, c.text(name))
    _apply(f"quantize_{kind}_with_op_names", prog, keep_float, names)


def quantize_fp16(
    prog: program, ins_names: Iterable[str] = ("all",), *, keep_float: Iterable[str] = ()
) -> None:
    _to_float("fp16", prog, ins_names, keep_float)


def quantize_bf16(
    prog: program, ins_names: Iterable[str] = ("all",), *, keep_float: Iterable[str] = ()
) -> None:
    _to_float("bf16", prog, ins_names, keep_float)


def _calibrated(
    kind: str,
    prog: program,
    t: target | str,
    calibration: Iterable[Mapping[str, Any]],
    ins_names: Iterable[str],
    keep_float: Iterable[str],
) -> None:
    options, samples = c.create(f"quantize_{kind}_options"), [binding(sample) for sample in calibration]
    for sample in samples:
        c.call(f"quantize_{kind}_options_add_calibration_data", options, sample._handle)
    for name in c.listed(ins_names):
        c.call(f"quantize_{kind}_options_add_op_name", options, c.text(name))
    _apply(f"quantize_{kind}", prog, keep_float, target_handle(t), options)


def quantize_int8(
    prog: program,
    t: target | str,
    calibration: Iterable[Mapping[str, Any]] = (),
    ins_names: Iterable[str] = ("dot", "convolution"),
    *,
    keep_float: Iterable[str] = (),
) -> None:
    """Each sample of `calibration` holds the inputs of one run."""
    _calibrated("int8", prog, t, calibration, ins_names, keep_float)


def quantize_fp8(
    prog: program,
    t: target | str,
    calibration: Iterable[Mapping[str, Any]] = (),
    *,
    keep_float: Iterable[str] = (),
) -> None:
    _calibrated("fp8", prog, t, calibration, (), keep_float)


class precision_report(NamedTuple):
    """What `quantize_auto` tried."""

    #: A row for each program that was measured, float first: precision, kept, error and milliseconds.
    candidates: list[dict[str, Any]]
    #: The row of the one that the program has become.
    chosen: dict[str, Any]
    #: A self-contained page that plots error against time.
    html: str


def quantize_auto(
    prog: program,
    t: target | str,
    samples: Iterable[Mapping[str, Any]],
    max_error: float = 0.03,
    *,
    precisions: Iterable[str] = (),
    keep_float: Iterable[str] = (),
    progress: Callable[[str], object] | None = None,
) -> precision_report:
    """Lowers a program with debug symbols to the quickest mix of precisions whose relative error on
    `samples` is at most `max_error`. `progress` is told at each step which precision is being tried.
    """

    def report(stage: int) -> bool:
        if progress is not None:
            progress((c_char_p(stage).value or b"").decode())
        return True

    bound, reporter = [binding(sample) for sample in samples], Callback(c_bool, report, False)
    inputs, names = c.pointers(sample._handle for sample in bound), c.texts(precisions)
    arguments = (target_handle(t), *inputs, c_double(max_error), *names, reporter, None)
    with c.expect(prog, program)._guard.changing() as handle, reporter:
        for layer in c.listed(keep_float):
            c.call("ext_keep_in_float", handle, c.text(layer))
        text, html = c.get_strings("ext_quantize_auto", handle, *arguments)
    found = json.loads(text)
    candidates = [
        row | {key: float(row[key]) for key in ("error", "milliseconds")} for row in found["candidates"]
    ]
    return precision_report(candidates, candidates[found["chosen"]], html)


def quantize_int4_weights(prog: program, *, keep_float: Iterable[str] = ()) -> None:
    """Stores the weights of matrix products in four bits."""
    _apply("ext_quantize_int4_weights", prog, keep_float)


def autocast_fp8(prog: program) -> None:
    """Makes the fp8 parameters and results float, converting inside the program."""
    _apply("ext_autocast_fp8", prog, ())
