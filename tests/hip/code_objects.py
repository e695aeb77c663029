"""Reads AMD's code objects, with the disassembler of ROCm's libamd_comgr."""

import ctypes
import struct
from pathlib import Path
from typing import NamedTuple

READ = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p)
PRINT = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)
ANNOTATE = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_void_p)
SYMBOL_TABLE, OBJECT, FUNCTION = 2, 1, 2


class Kernel(NamedTuple):
    name: str
    code: bytes
    shared_bytes: int
    # The memory that each lane has for spills, and for arrays that are not in registers.
    private_bytes: int
    registers: int


def kernel_in(path, processor):
    """The one function of the ELF file at `path`."""
    image = Path(path).read_bytes()
    (start,), (size, count) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 58)
    # Each is (type, address, offset, size, link).
    sections = [struct.unpack_from("<4xI8xQQQI", image, start + index * size) for index in range(count)]
    _, _, table, table_size, link = next(section for section in sections if section[0] == SYMBOL_TABLE)
    found = {OBJECT: {}, FUNCTION: {}}
    for name, kind, section, address, length in struct.iter_unpack(
        "<IBxHQQ", image[table : table + table_size]
    ):
        if kind & 15 in found and section < count:
            offset = address - sections[section][1] + sections[section][2]
            text = image[sections[link][2] + name :].split(b"\0", 1)[0].decode()
            found[kind & 15][text] = image[offset : offset + length]
    # Sizes are read through the kernel's own arguments, which a function that is called cannot reach.
    assert len(found[FUNCTION]) == 1, list(found[FUNCTION])
    name, code = found[FUNCTION].popitem()
    shared_bytes, private_bytes, resources = struct.unpack_from("<II40xI", found[OBJECT][f"{name}.kd"])
    registers = (resources % 64 + 1) * (4 if processor == "gfx908" else 8)
    return Kernel(name, code, shared_bytes, private_bytes, registers)


def instructions(rocm, processor, code):
    """The instructions of `code`, in order."""
    comgr = ctypes.CDLL(str(Path(rocm) / "lib" / "libamd_comgr.so"))
    found, info, size, at = [], ctypes.c_uint64(), ctypes.c_uint64(), 0

    def read(start, to, length, _):
        piece = code[start : start + length]
        ctypes.memmove(to, piece, len(piece))
        return len(piece)

    callbacks = (
        READ(read),
        PRINT(lambda text, _: found.append(text.strip().decode())),
        ANNOTATE(lambda *_: None),
    )
    target = f"amdgcn-amd-amdhsa--{processor}".encode()
    assert comgr.amd_comgr_create_disassembly_info(target, *callbacks, ctypes.byref(info)) == 0
    while at < len(code):
        assert (
            comgr.amd_comgr_disassemble_instruction(info, ctypes.c_uint64(at), None, ctypes.byref(size)) == 0
        )
        at += size.value
    comgr.amd_comgr_destroy_disassembly_info(info)
    return found
