"""Operators and macros, with their keyword values."""

from __future__ import annotations

import json
import math
import numbers
import operator
import os
from collections.abc import Mapping
from ctypes import c_bool, c_float, c_size_t, create_string_buffer
from typing import Any

from . import _library as c
from ._shape import Code, dynamic_dimension, shape


def _plain(value: Any) -> Any:
    """A keyword value as JSON holds it."""
    match value:
        case None | bool() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {c.expect(key, str): _plain(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [_plain(item) for item in value]
        case dynamic_dimension():
            return {"min": value.min, "max": value.max, "optimals": sorted(value.optimals)}
        case shape() if value.dynamic():
            return {"type": value.type_string(), "dynamic_dimensions": _plain(value.dyn_dims())}
        case shape():
            layout = {
                "lens": value.lens(),
                "strides": value.strides(),
                "sub_shapes": _plain(value.sub_shapes()),
            }
            return {"type": value.type_string(), **layout}
        case op():
            return {"name": value.name(), "operator": value.values()}
        case numbers.Integral():
            return operator.index(value)
        case numbers.Real():
            return c_float(float(value)).value
        case _ if hasattr(value, "tolist"):
            return _plain(value.tolist())
        case _ if hasattr(value, "__index__"):
            return operator.index(value)
    raise RuntimeError(f"an attribute cannot be a {type(value).__name__}")


def _to_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_to_json, value)) + "]"
    # JSON spells infinity only as a number that is too large.
    return {math.inf: "1e999", -math.inf: "-1e999"}.get(value) or json.dumps(value)


def as_json(values: Mapping[str, Any]) -> bytes:
    return _to_json(_plain(values)).encode()


def has_op_builder(name: str) -> bool:
    """Whether there is a macro called `name`."""
    return bool(c.get(c_bool, "ext_is_macro", c.text(name)))


class op:
    """An operator with its attributes. Those left out take their defaults."""

    class pooling_mode(Code):
        average = 0
        max = 1
        lpnorm = 2

    class rnn_direction(Code):
        forward = 0
        reverse = 1
        bidirectional = 2

    def __init__(self, name: str, /, **attributes: Any) -> None:
        self._handle = c.create("operation", c.text(name), b"%s", as_json(attributes))

    @classmethod
    def _of(cls, handle: c.Handle) -> op:
        made = cls.__new__(cls)
        made._handle = handle
        return made

    def name(self) -> str:
        buffer = create_string_buffer(1024)
        c.call("operation_name", buffer, c_size_t(len(buffer)), self._handle)
        return buffer.value.decode(errors="replace")

    def values(self) -> dict[str, Any]:
        """All the attributes. Enumerations and booleans are integers."""
        return dict(json.loads(c.get_strings("ext_operation_get_attributes", self._handle)[0]))

    def __repr__(self) -> str:
        return f"op({self.name()!r}, **{self.values()})"


class macro:
    """Stands for several instructions. Nothing is checked until it is added to a module."""

    def __init__(self, name: str, /, **options: Any) -> None:
        self._name, self._options = c.expect(name, str), _plain(options)

    def name(self) -> str:
        return self._name

    def options(self) -> dict[str, Any]:
        return dict(self._options)

    def _as_json(self) -> bytes:
        return _to_json(self._options).encode()
