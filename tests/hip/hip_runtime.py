"""The calls that a client of the library makes to HIP itself."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

hip = ctypes.CDLL("libamdhip64.so.7")
NON_BLOCKING, GLOBAL_MODE, DEVICE_TO_DEVICE = 1, 0, 3


def call(name, *arguments):
    status = getattr(hip, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


def new_stream():
    stream = c_void_p()
    call("hipStreamCreateWithFlags", byref(stream), NON_BLOCKING)
    return stream


def used_bytes():
    free, total = c_size_t(), c_size_t()
    call("hipMemGetInfo", byref(free), byref(total))
    return total.value - free.value


def queue_copy(target, source, stream):
    ends = c_void_p(target.data_ptr()), c_void_p(source.data_ptr())
    call("hipMemcpyAsync", *ends, c_size_t(source.get_shape().bytes()), DEVICE_TO_DEVICE, stream)


@contextmanager
def capture(stream):
    """What it gives has the `executable` graph once the block has ended. The graph itself is destroyed."""
    captured, graph = SimpleNamespace(executable=c_void_p()), c_void_p()
    call("hipStreamBeginCapture", stream, GLOBAL_MODE)
    try:
        yield captured
    finally:
        call("hipStreamEndCapture", stream, byref(graph))
    call("hipGraphInstantiate", byref(captured.executable), graph, None, None, c_size_t(0))
    call("hipGraphDestroy", graph)
