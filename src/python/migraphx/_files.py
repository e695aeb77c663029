"""Reading models, and saving and loading programs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ctypes import c_bool, c_char_p, c_int64, c_size_t
from types import MappingProxyType
from typing import Any

from . import _library as c
from ._program import program
from ._shape import DimensionLike, dimension_to_c, dimensions_to_c

_NONE: Mapping[str, Any] = MappingProxyType({})


def _onnx_options(
    default_dim_value: int,
    default_dyn_dim_value: DimensionLike | None,
    map_input_dims: Mapping[str, Iterable[int]],
    map_dyn_input_dims: Mapping[str, Iterable[DimensionLike]],
    skip_unknown_operators: bool,
    print_program_on_error: bool,
    use_debug_symbols: bool,
    dim_params: Mapping[str, DimensionLike],
    external_data_path: c.FileName,
) -> c.Handle:
    options = c.create("onnx_options")
    c.call("onnx_options_set_default_dim_value", options, c_size_t(c.size(default_dim_value)))
    if default_dyn_dim_value is not None:
        default = dimension_to_c(default_dyn_dim_value)
        c.call("onnx_options_set_default_dyn_dim_value", options, default)
    for name, lens in map_input_dims.items():
        c.call("onnx_options_set_input_parameter_shape", options, c.text(name), *c.sizes(lens))
    for name, ranges in map_dyn_input_dims.items():
        c.call("onnx_options_set_dyn_input_parameter_shape", options, c.text(name), dimensions_to_c(ranges))
    for name, dimension in dim_params.items():
        c.call("onnx_options_set_dim_param", options, c.text(name), dimension_to_c(dimension))
    c.call("ext_onnx_options_set_skip_unknown_operators", options, c_bool(skip_unknown_operators))
    c.call("ext_onnx_options_set_print_program_on_error", options, c_bool(print_program_on_error))
    c.call("onnx_options_set_use_debug_symbols", options, c_bool(use_debug_symbols))
    c.call("onnx_options_set_external_data_path", options, c.file_name(external_data_path))
    return options


def parse_onnx(
    filename: c.FileName,
    default_dim_value: int = 0,
    default_dyn_dim_value: DimensionLike | None = None,
    dim_params: Mapping[str, DimensionLike] = _NONE,
    map_input_dims: Mapping[str, Iterable[int]] = _NONE,
    map_dyn_input_dims: Mapping[str, Iterable[DimensionLike]] = _NONE,
    skip_unknown_operators: bool = False,
    print_program_on_error: bool = False,
    max_loop_iterations: int | None = None,
    limit_max_iterations: int | None = None,
    use_debug_symbols: bool = False,
    *,
    external_data_path: c.FileName = "",
) -> program:
    """Dimensions that the model leaves open are 1, unless they are given a size or a range here. A range is a
    `shape.dynamic_dimension` or a (min, max) pair.

    A Loop runs to its end, unless `max_loop_iterations` is to stand for a missing trip count, or
    `limit_max_iterations` to cap any.
    """
    sizes = default_dim_value, default_dyn_dim_value, map_input_dims, map_dyn_input_dims
    switches = skip_unknown_operators, print_program_on_error, use_debug_symbols
    options = _onnx_options(*sizes, *switches, dim_params, external_data_path)
    for kind, count in (("default", max_loop_iterations), ("limit", limit_max_iterations)):
        if count is not None:
            c.call(f"onnx_options_set_{kind}_loop_iterations", options, c_int64(count))
    return program._made_by("parse_onnx", c.file_name(filename), options)


def parse_onnx_buffer(
    filename: bytes | str,
    default_dim_value: int = 0,
    default_dyn_dim_value: DimensionLike | None = None,
    map_input_dims: Mapping[str, Iterable[int]] = _NONE,
    map_dyn_input_dims: Mapping[str, Iterable[DimensionLike]] = _NONE,
    skip_unknown_operators: bool = False,
    print_program_on_error: bool = False,
    external_data_path: c.FileName = "",
    use_debug_symbols: bool = False,
    *,
    dim_params: Mapping[str, DimensionLike] = _NONE,
) -> program:
    """As `parse_onnx`. Despite its name, `filename` is the model's bytes."""
    sizes = default_dim_value, default_dyn_dim_value, map_input_dims, map_dyn_input_dims
    switches = skip_unknown_operators, print_program_on_error, use_debug_symbols
    options = _onnx_options(*sizes, *switches, dim_params, external_data_path)
    data = filename.encode() if isinstance(filename, str) else _bytes_of(filename)
    return program._made_by("parse_onnx_buffer", data, c_size_t(len(data)), options)


def parse_tf(
    filename: c.FileName,
    is_nhwc: bool = True,
    batch_size: int = 1,
    map_input_dims: Mapping[str, Iterable[int]] = _NONE,
    output_names: Iterable[str] = (),
) -> program:
    """Reads a frozen graph. With `is_nhwc`, the program takes and gives its images as NCHW."""
    options = c.create("tf_options")
    c.call("tf_options_set_nhwc", options, c_bool(is_nhwc))
    c.call("tf_options_set_default_dim_value", options, c_size_t(c.size(batch_size)))
    for name, lens in map_input_dims.items():
        c.call("tf_options_set_input_parameter_shape", options, c.text(name), *c.sizes(lens))
    c.call("tf_options_set_output_names", options, *c.texts(output_names))
    return program._made_by("parse_tf", c.file_name(filename), options)


def get_onnx_operators() -> list[str]:
    count = c.get(c_size_t, "get_onnx_operators_size")
    return [
        c.get(c_char_p, "get_onnx_operator_name_at_index", c_size_t(index)).decode() for index in range(count)
    ]


def _file_options(format: str) -> c.Handle:
    options = c.create("file_options")
    c.call("file_options_set_file_format", options, c.text(format))
    return options


def _bytes_of(data: bytes) -> bytes:
    return data if isinstance(data, bytes) else memoryview(data).tobytes()


def load(filename: c.FileName, format: str = "msgpack") -> program:
    """The format is "msgpack" or "json". A program that was saved compiled is ready to run."""
    return program._made_by("load", c.file_name(filename), _file_options(format))


def save(p: program, filename: c.FileName, format: str = "msgpack") -> None:
    with c.expect(p, program)._guard.reading() as handle:
        c.call("save", handle, c.file_name(filename), _file_options(format))


def load_buffer(b: bytes) -> program:
    loaded = program()
    loaded.__setstate__(_bytes_of(b))
    return loaded


def save_buffer(p: program) -> bytes:
    return c.expect(p, program).__getstate__()
