"""MIGraphX's Python interface, over the C interface of libmigraphx_c alone.

session = migraphx.InferenceSession("model.onnx")
[scores] = session.run(None, {"input": image})
"""

from ._data.argument import argument, argument_from_pointer, create_argument, fill_argument, generate_argument
from ._data.binding import binding
from ._data.gpu import allocate_gpu, from_gpu, gpu_sync, to_gpu
from ._files import (
    get_onnx_operators,
    load,
    load_buffer,
    parse_onnx,
    parse_onnx_buffer,
    parse_tf,
    save,
    save_buffer,
)
from ._generator import generator, sequence, token
from ._library import add_package_folders as _add_package_folders
from ._library import version as _version
from ._module import instruction_ref, module
from ._operators import has_op_builder, macro, op
from ._program import compile_modes, get_target, program, target, trace_info
from ._quantize import (
    autocast_fp8,
    precision_report,
    quantize_auto,
    quantize_bf16,
    quantize_fp8,
    quantize_fp16,
    quantize_int4_weights,
    quantize_int8,
)
from ._running import run_options
from ._session import InferenceSession
from ._shape import shape
from ._verify import verification, verify

__version__: str = _version()
_add_package_folders()

__all__ = [
    "InferenceSession",
    "allocate_gpu",
    "argument",
    "argument_from_pointer",
    "autocast_fp8",
    "binding",
    "compile_modes",
    "create_argument",
    "fill_argument",
    "from_gpu",
    "generate_argument",
    "generator",
    "get_onnx_operators",
    "get_target",
    "gpu_sync",
    "has_op_builder",
    "instruction_ref",
    "load",
    "load_buffer",
    "macro",
    "module",
    "op",
    "parse_onnx",
    "parse_onnx_buffer",
    "parse_tf",
    "precision_report",
    "program",
    "quantize_auto",
    "quantize_bf16",
    "quantize_fp8",
    "quantize_fp16",
    "quantize_int4_weights",
    "quantize_int8",
    "run_options",
    "save",
    "save_buffer",
    "sequence",
    "shape",
    "target",
    "to_gpu",
    "token",
    "trace_info",
    "verification",
    "verify",
]
