"""Modules and their instructions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from ctypes import c_bool, c_size_t, c_void_p
from typing import Any

from . import _library as c
from . import _operators, _shape
from ._access import GuardedProgram
from ._data.argument import argument


class instruction_ref:
    """One instruction, until its program is compiled or quantized."""

    def __init__(self, program: GuardedProgram, pointer: Any, keeper: c.Handle) -> None:
        self._program, self._as_parameter_, self._keeper = program, pointer, keeper
        self._id = c.get(c_size_t, "ext_instruction_get_id", pointer)

    def _get(self, kind: str, part: str) -> c.Handle:
        with self._program.reading() as program:
            return c.Handle(kind, f"ext_instruction_get_{part}", program, self)

    def shape(self) -> _shape.shape:
        return _shape.shape._from_c(self._get("shape", "shape"))

    def op(self) -> _operators.op:
        return _operators.op._of(self._get("operation", "operation"))

    def name(self) -> str:
        return self.op().name()

    def inputs(self) -> list[instruction_ref]:
        return _references(self._program, self._get("instructions", "inputs"))

    def outputs(self) -> list[instruction_ref]:
        """The instructions that read this one."""
        return _references(self._program, self._get("instructions", "users"))

    def get_literal(self) -> argument:
        return argument._sharing(self._get("argument", "literal"))

    def get_debug_symbols(self) -> set[str]:
        with self._program.reading() as program:
            return set(c.get_strings("ext_instruction_get_debug_symbols", program, self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, instruction_ref) and (self._program, self._id) == (other._program, other._id)

    def __hash__(self) -> int:
        return hash((self._program, self._id))


def _references(program: GuardedProgram, instructions: c.Handle) -> list[instruction_ref]:
    return [
        instruction_ref(program, each, instructions) for each in c.elements("ext_instructions", instructions)
    ]


def _list_to_c(kind: str, items: Iterable[Any], item_type: type[Any]) -> c.Handle:
    return c.create(kind, *c.pointers([c.expect(item, item_type) for item in items]))


class module:
    """A list of instructions. Parameters and literals go at the front, and all else before a return."""

    def __init__(self, program: GuardedProgram, name: str, pointer: c_void_p) -> None:
        self._program, self._name, self._as_parameter_ = program, name, pointer

    def _add(self, function: str, *arguments: Any, symbols: Iterable[str]) -> instruction_ref:
        with self._program.changing():
            handle = c.Handle("instruction", f"ext_module_{function}", self, *arguments, *c.texts(symbols))
        return instruction_ref(self._program, handle._as_parameter_, handle)

    def add_instruction(
        self,
        op: _operators.op,
        args: Iterable[instruction_ref],
        mod_args: Iterable[module] = (),
        debug_symbols: Iterable[str] = (),
    ) -> instruction_ref:
        return self.insert_instruction(None, op, args, mod_args, debug_symbols)

    def insert_instruction(
        self,
        ins: instruction_ref | None,
        op: _operators.op,
        args: Iterable[instruction_ref],
        mod_args: Iterable[module] = (),
        debug_symbols: Iterable[str] = (),
    ) -> instruction_ref:
        """Adds the instruction in front of `ins`."""
        return self._add(
            "insert_instruction",
            c.expect(op, _operators.op)._handle,
            _list_to_c("instructions", args, instruction_ref),
            _list_to_c("modules", mod_args, module),
            None if ins is None else c.expect(ins, instruction_ref),
            symbols=debug_symbols,
        )

    def add_literal(self, data: Any, debug_symbols: Iterable[str] = ()) -> instruction_ref:
        """Copies an argument or any buffer, with its strides."""
        values = argument(data)
        return self._add("add_literal", values._on_host(), symbols=debug_symbols)

    def add_parameter(
        self, name: str, shape: _shape.shape, debug_symbols: Iterable[str] = ()
    ) -> instruction_ref:
        return self._add(
            "add_parameter", c.text(name), c.expect(shape, _shape.shape)._handle, symbols=debug_symbols
        )

    def add_return(
        self, args: Iterable[instruction_ref], debug_symbols: Iterable[str] = ()
    ) -> instruction_ref:
        results = _list_to_c("instructions", args, instruction_ref)
        return self._add("add_return", results, c_bool(False), symbols=debug_symbols)

    def replace_return(
        self, args: Iterable[instruction_ref], debug_symbols: Iterable[str] = ()
    ) -> instruction_ref:
        """Changes the return's inputs and adds to its symbols, or adds a return."""
        results = _list_to_c("instructions", args, instruction_ref)
        return self._add("add_return", results, c_bool(True), symbols=debug_symbols)

    def add_macro(
        self,
        macro: _operators.macro,
        args: Iterable[instruction_ref],
        mod_args: Iterable[module] = (),
        debug_symbols: Iterable[str] = (),
    ) -> list[instruction_ref]:
        return self.insert_macro(None, macro, args, mod_args, debug_symbols)

    def insert_macro(
        self,
        ins: instruction_ref | None,
        macro: _operators.macro,
        args: Iterable[instruction_ref],
        mod_args: Iterable[module] = (),
        debug_symbols: Iterable[str] = (),
    ) -> list[instruction_ref]:
        """Adds the macro's instructions in front of `ins`, each with all the symbols. Gives its results."""
        name = c.text(c.expect(macro, _operators.macro).name())
        inputs = _list_to_c("instructions", args, instruction_ref)
        modules = _list_to_c("modules", mod_args, module)
        before = None if ins is None else c.expect(ins, instruction_ref)
        arguments = (self, name, macro._as_json(), inputs, modules, before, *c.texts(debug_symbols))
        with self._program.changing():
            results = c.Handle("instructions", "ext_module_insert_macro", *arguments)
        return _references(self._program, results)

    def __iter__(self) -> Iterator[instruction_ref]:
        with self._program.reading() as program:
            found = c.Handle("instructions", "ext_program_get_instructions", program, c.text(self._name))
        return iter(_references(self._program, found))

    def __repr__(self) -> str:
        with self._program.reading() as program:
            return c.get_strings("ext_program_get_module_text", program, c.text(self._name))[0]

    def print(self) -> None:
        """Writes to file descriptor 1."""
        with self._program.reading():
            c.call("module_print", self)
