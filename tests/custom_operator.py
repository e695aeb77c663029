"""A custom operator registered through the C interface, as a C application would do it."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_bool, c_int, c_size_t, c_void_p

import numpy as np

from migraphx import _library as c
from migraphx import argument


def _member(kind, container, index):
    return c.borrow(f"{kind}_get", c_void_p(container), c_size_t(index))


@CFUNCTYPE(c_int, c_void_p, c_void_p)
def _copy(out, state):
    c_void_p.from_address(out).value = state
    return 0


@CFUNCTYPE(c_int, c_void_p)
def _delete(_state):
    return 0


@CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p)
def _shape(out, _state, _message, _room, inputs):
    c.call("shape_assign_to", c_void_p(out), _member("shapes", inputs, 1))
    return 0


@CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)
def _on_device(out, _state, _message, _room):
    c_bool.from_address(out).value = False
    return 0


@CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p)
def _compute(out, _state, _message, _room, _context, _output, inputs):
    x, buffer = (np.asarray(argument._sharing(_member("arguments", inputs, index))) for index in (0, 1))
    _prepare(buffer)
    buffer[...] = 3 * x
    c.call("argument_assign_to", c_void_p(out), _member("arguments", inputs, 1))
    return 0


def register_triple(prepare=lambda _buffer: None):
    """`triple(x, buffer)` writes 3 * x into the buffer, once `prepare` has seen it."""
    global _prepare
    _prepare = prepare
    state = ctypes.c_char()
    made = c.create("experimental_custom_op", byref(state), _copy, _delete, b"triple", b"triple")
    c.call("experimental_custom_op_set_compute_shape", made, _shape)
    c.call("experimental_custom_op_set_runs_on_offload_target", made, _on_device)
    c.call("experimental_custom_op_set_compute", made, _compute)
    c.call("experimental_custom_op_register", made)
