"""Element types, dynamic dimensions and shapes."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterable, Mapping
from ctypes import byref, c_bool, c_int, c_size_t
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, overload

from . import _library as c


class Code(enum.IntEnum):
    """Prints by name, as MIGraphX's enumerations do."""

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class type_t(Code):
    bool_type = 0
    half_type = 1
    float_type = 2
    double_type = 3
    uint8_type = 4
    int8_type = 5
    uint16_type = 6
    int16_type = 7
    int32_type = 8
    int64_type = 9
    uint32_type = 10
    uint64_type = 11
    fp8e4m3fnuz_type = 12
    fp8e4m3fn_type = 13
    fp8e5m2_type = 14
    bf16_type = 15
    fp8e5m2fnuz_type = 16


class ElementType(NamedTuple):
    name: str
    code: int
    size: int
    # That of the buffer protocol. "z" is MIGraphX's for the floats that have none.
    format: str

    @property
    def c_value(self) -> int:
        return (self.code + 2) % len(TYPES)

    @property
    def is_float(self) -> bool:
        return self.format in ("e", "f", "d", "z")


TYPES = [
    ElementType(name, code, size, format)
    for code, (name, size, format) in enumerate(
        zip(
            [*type_t.__members__, "tuple_type", "fp4x2_type"],
            [1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 4, 8, 1, 1, 1, 2, 1, 0, 1],
            [*"?efdBbHhiqIQzzzzz", "", ""],
            strict=True,
        )
    )
]
_TUPLE = TYPES[17]
_BY_STEM = {each.name.removesuffix("_type"): each for each in TYPES}


def element_type(name: str | int) -> ElementType:
    if isinstance(name, int):
        return TYPES[c.size(name)]
    stem = c.expect(name, str).removeprefix("migraphx::fp8::").removesuffix("_type").removesuffix("_t")
    if stem not in _BY_STEM:
        raise IndexError(f"unknown element type {name!r}; the types are {', '.join(_BY_STEM)}")
    return _BY_STEM[stem]


class dynamic_dimension:
    """The sizes from `min` to `max`, both included, with those worth optimising for; or an expression
    such as "3*n + 1", with the ranges of its variables in `symbols`."""

    @overload
    def __init__(self, min: int = 0, max: int = 0, optimals: Iterable[int] = ()) -> None: ...

    @overload
    def __init__(self, expression: str, symbols: Mapping[str, DimensionLike] = ...) -> None: ...

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.expression: str | None = None
        if "expression" in keywords or (arguments and isinstance(arguments[0], str)):
            self._parse(*arguments, **keywords)
        else:
            self._set_range(*arguments, **keywords)

    def _set_range(self, min: int = 0, max: int = 0, optimals: Iterable[int] = ()) -> None:
        self.min, self.max = c.size(min), c.size(max)
        self.optimals = {c.size(each) for each in c.listed(optimals) if min != max}

    def _parse(self, expression: str, symbols: Mapping[str, DimensionLike] | None = None) -> None:
        vars(self).update(vars(self._from_c(_symbolic_to_c(expression, symbols or {}))))

    def is_symbolic(self) -> bool:
        return self.expression is not None

    def is_fixed(self) -> bool:
        return self.min == self.max

    def __repr__(self) -> str:
        if self.expression is not None:
            return f"dynamic_dimension({self.expression!r})"
        return f"dynamic_dimension({self.min}, {self.max}, {self.optimals})"

    def _key(self) -> tuple[int, int, frozenset[int], str | None]:
        return self.min, self.max, frozenset(() if self.is_fixed() else self.optimals), self.expression

    def _to_c(self) -> c.Handle:
        if self.expression is not None:
            return _symbolic_to_c(self.expression, {})
        bounds = c_size_t(c.size(self.min)), c_size_t(c.size(self.max))
        optimals = c.create("optimals", *c.sizes(self.optimals))
        return c.Handle("dynamic_dimension", "dynamic_dimension_create_min_max_optimals", *bounds, optimals)

    @classmethod
    def _from_c(cls, pointer: Any) -> dynamic_dimension:
        most = c_size_t()
        least = c.get(c_size_t, "ext_dynamic_dimension_get_range", byref(most), pointer)
        made = cls(least, most.value, c.get_sizes("ext_dynamic_dimension_get_optimals", pointer))
        made.expression = next(iter(c.get_strings("ext_dynamic_dimension_get_expression", pointer)), None)
        return made


# A range, a (min, max) pair, or one size.
DimensionLike: TypeAlias = dynamic_dimension | tuple[int, int] | int


def dimension_to_c(dimension: DimensionLike) -> c.Handle:
    if isinstance(dimension, dynamic_dimension):
        return dimension._to_c()
    if isinstance(dimension, tuple | list) and len(dimension) == 2:
        return dynamic_dimension(*dimension)._to_c()
    return dynamic_dimension(c.size(dimension), c.size(dimension))._to_c()


def _symbolic_to_c(expression: str, symbols: Mapping[str, DimensionLike]) -> c.Handle:
    bounds = c.create("symbol_bounds")
    for name, dimension in symbols.items():
        c.call("symbol_bounds_add", bounds, c.text(name), dimension_to_c(dimension))
    return c.Handle("dynamic_dimension", "dynamic_dimension_create_symbolic", c.text(expression), bounds)


def dimensions_to_c(dimensions: Iterable[DimensionLike]) -> c.Handle:
    handles = [dimension_to_c(each) for each in dimensions]
    return c.create("dynamic_dimensions", *c.pointers(handles))


def _packed_strides(lens: list[int], order: list[int]) -> list[int]:
    if sorted(order) != list(range(len(lens))):
        raise RuntimeError(f"{order} is not a permutation of {len(lens)} axes")
    strides, step = [0] * len(lens), 1
    for axis in reversed(order):
        strides[axis], step = step, step * lens[axis]
    return strides


_Dimension: TypeAlias = dynamic_dimension
_Type: TypeAlias = type_t


class shape:
    """An element type with lengths and strides, which count elements, or with dynamic dimensions."""

    dynamic_dimension: TypeAlias = _Dimension
    type_t: TypeAlias = _Type

    def __init__(
        self,
        *,
        type: str | int = "float",
        lens: Iterable[int] = (1,),
        strides: Iterable[int] | None = None,
        permutation: Iterable[int] | None = None,
        dyn_dims: Iterable[_Dimension] | None = None,
        **_ignored: object,
    ) -> None:
        self._type = element_type(type)
        self._members: list[shape] = []
        self._ranges = None if dyn_dims is None else [c.expect(each, _Dimension)._key() for each in dyn_dims]
        self._lens = [] if self.dynamic() or self._type is _TUPLE else [*map(c.size, c.listed(lens))]
        if strides is None or not self._lens:
            order = range(len(self._lens)) if permutation is None or not self._lens else permutation
            strides = _packed_strides(self._lens, c.listed(order))
        self._strides = [*map(c.size, c.listed(strides))]
        if len(self._strides) != len(self._lens):
            raise RuntimeError(f"strides {self._strides} do not match lengths {self._lens}")

    @classmethod
    def _from_c(cls, pointer: Any) -> shape:
        code = (c.get(c_int, "shape_type", pointer) - 2) % len(TYPES)
        if code == _TUPLE.code:
            found, members = cls(type=code), c.Handle("shapes", "ext_shape_get_members", pointer)
            found._members = [cls._from_c(member) for member in c.elements("shapes", members)]
            return found
        if c.get(c_bool, "shape_dynamic", pointer):
            ranges = c.Handle("dynamic_dimensions", "shape_dyn_dims", pointer)
            return cls(type=code, dyn_dims=map(_Dimension._from_c, c.elements("dynamic_dimensions", ranges)))
        return cls._plain_from_c(code, pointer)

    @classmethod
    def _plain_from_c(cls, code: int, pointer: Any) -> shape:
        """A shape that is known to have that element type, and not to be dynamic."""
        lens, strides = c.get_sizes("shape_lengths", pointer), c.get_sizes("shape_strides", pointer)
        return cls._fixed(code, tuple(lens), tuple(strides))

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def _fixed(code: int, lens: tuple[int, ...], strides: tuple[int, ...]) -> shape:
        """Cached, because most results repeat the shapes of the run before."""
        return shape(type=code, lens=lens, strides=strides)

    @c.lazy
    def _array_interface(self) -> dict[str, Any]:
        """NumPy's description, but for the address. Floats that NumPy lacks appear as unsigned integers."""
        kind = self._type
        letter = "u" if kind.format in ("z", "") else "f" if kind.is_float else kind.name[0]
        return {
            "version": 3,
            "shape": tuple(self.lens()),
            "strides": tuple(stride * kind.size for stride in self.strides()),
            "typestr": f"<{letter}{kind.size}",
        }

    @c.lazy
    def _handle(self) -> c.Handle:
        code = c_int(self._type.c_value)
        if self.dynamic():
            return c.Handle("shape", "shape_create_dynamic", code, dimensions_to_c(self.dyn_dims()))
        return c.Handle(
            "shape", "shape_create_with_strides", code, *c.sizes(self._lens), *c.sizes(self._strides)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_handle"}

    def type(self) -> _Type | int:
        """Tuples and fp4x2 have only a number."""
        return _Type(self._type.code) if self._type.code < len(_Type) else self._type.code

    def type_string(self) -> str:
        return self._type.name

    def type_size(self) -> int:
        return self._type.size

    def lens(self) -> list[int]:
        if self.dynamic():
            raise RuntimeError(f"the dynamic shape {self} has no lengths or strides")
        return list(self._lens)

    def strides(self) -> list[int]:
        self.lens()
        return list(self._strides)

    def elements(self) -> int:
        return math.prod(self._lens) if self.lens() else 0

    def ndim(self) -> int:
        return len(self._ranges or self._lens)

    def _span(self) -> int:
        if self._ranges is not None:
            return math.prod(most for _, most, *_ in self._ranges)
        last = sum((length - 1) * stride for length, stride in zip(self._lens, self._strides, strict=True))
        return 1 + last if self.elements() else 0

    def bytes(self) -> int:
        return self._bytes

    @c.lazy
    def _bytes(self) -> int:
        return self._span() * self.type_size() + sum(member.bytes() for member in self._members)

    def dynamic(self) -> bool:
        return self._ranges is not None

    def dyn_dims(self) -> list[_Dimension]:
        if self._ranges is None:
            raise RuntimeError(f"the shape {self} is not dynamic")
        return [
            _Dimension(text) if text else _Dimension(least, most, best)
            for least, most, best, text in self._ranges
        ]

    def sub_shapes(self) -> list[shape]:
        """The members of a tuple."""
        return list(self._members)

    def packed(self) -> bool:
        has_unit_step = 1 in self._strides or set(self._lens) == {1}
        return has_unit_step and self.elements() == self._span()

    def standard(self) -> bool:
        return bool(self._lens) and bool(c.get(c_bool, "shape_standard", self._handle))

    def transposed(self) -> bool:
        return any(outer < inner for outer, inner in pairwise(filter(None, self._strides)))

    def broadcasted(self) -> bool:
        return 0 in self._strides

    def scalar(self) -> bool:
        return set(self._strides) == {0}

    def _has_rank_0(self) -> bool:
        """The C interface gives a scalar one axis, of stride 0."""
        return (self._lens, self._strides) == ([1], [0])

    def _key(self) -> tuple[object, ...]:
        return self._type, self._lens, self._strides, self._ranges, self._members

    def __eq__(self, other: object) -> bool:
        return self._key() == c.expect(other, shape)._key()

    def __repr__(self) -> str:
        def braced(items: Iterable[object]) -> str:
            return "{" + ", ".join(map(str, items)) + "}"

        if self._type is _TUPLE:
            return repr(self._members)
        if self._ranges is None:
            return f"{self._type.name}, {braced(self._lens)}, {braced(self._strides)}"
        ranges = (least if least == most else f"[{least}..{most}]" for least, most, *_ in self._ranges)
        return f"dynamic, {self._type.name}, {braced(ranges)}"
