"""Comparing a compiled program with its source, layer by layer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from ctypes import c_double
from typing import Any

from . import _library as c
from ._data.binding import binding
from ._program import program

_NUMBERS = {"min", "max", "error", "max_difference", "growth"}


def _with_floats(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has NaN and infinity as strings."""
    return {
        key: float(value) if key in _NUMBERS and isinstance(value, str) else value
        for key, value in row.items()
    }


class verification:
    """What `verify` found. It is true if it passed."""

    def __init__(self, handle: c.Handle) -> None:
        self._handle = handle
        found = json.loads(c.get_strings("ext_verification_get_json", handle)[0], object_hook=_with_floats)
        self.passed: bool = found["passed"]
        #: A row for each layer that was compared, in order; `pandas.DataFrame` takes the list.
        self.layers: list[dict[str, Any]] = found["layers"]
        #: A row for each result.
        self.outputs: list[dict[str, Any]] = found["outputs"]
        #: The kernels that could not be compared.
        self.skipped: list[Any] = found["skipped"]
        #: The row of the layer that introduces the error, if one fails.
        self.source: dict[str, Any] | None = None if found["source"] is None else self.layers[found["source"]]

    def __bool__(self) -> bool:
        return self.passed

    def write_html(self, filename: c.FileName) -> None:
        """Writes a self-contained page that plots the error by layer."""
        c.call("ext_verification_write_html", self._handle, c.file_name(filename))


def verify(
    source: program, candidate: program, params: Mapping[str, Any], rms_tol: float | None = None
) -> verification:
    """Runs the uncompiled `source` on "ref" and the compiled `candidate` once each, on the same host inputs.

    Both need debug symbols. The default tolerance follows the narrowest type in `candidate`.
    """
    inputs, tolerance = binding(params), c_double(-1 if rms_tol is None else rms_tol)
    with c.expect(source, program)._guard.reading() as a, c.expect(candidate, program)._guard.reading() as b:
        return verification(
            c.Handle("ext_verification", "ext_program_verify", a, b, inputs._handle, tolerance)
        )
