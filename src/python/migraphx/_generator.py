"""Generating text with a language model."""

from __future__ import annotations

import ctypes
import operator
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from ctypes import byref, c_bool, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from . import _library as c
from ._data.binding import binding
from ._program import program
from ._running import Watch
from ._session import c_options

_FINISHES = (None, "stop", "max_new_tokens", "context_full")


class _Token(ctypes.Structure):
    _fields_ = (
        ("sequence", c_uint64),
        ("id", c_uint32),
        ("finish", c_int),
        ("text", c_void_p),
        ("text_size", c_size_t),
        ("logits", ctypes.POINTER(c_float)),
        ("logits_size", c_size_t),
    )


class token(NamedTuple):
    """A new token."""

    sequence: sequence
    id: int
    #: The text that it completes, which may be empty.
    text: str
    #: For the last of an answer: "stop", "max_new_tokens" or "context_full".
    finish: str | None
    #: Those that it was chosen from, with `keep_logits`.
    logits: list[float]


def _ids(tokens: Iterable[int]) -> tuple[Any, c_size_t]:
    values = [operator.index(each) for each in c.listed(tokens)]
    if bad := [value for value in values if not 0 <= value < 2**32]:
        raise ValueError(f"{bad[0]} is not a token id")
    return (c_uint32 * len(values))(*values), c_size_t(len(values))


def _request(
    max_new_tokens: int | None = None,
    temperature: float = 0.0,
    top_k: int = 0,
    top_p: float = 1.0,
    repetition_penalty: float = 1.0,
    seed: int | None = None,
    stop_tokens: Iterable[int] = (),
    ignore_end_tokens: bool = False,
    keep_logits: bool = False,
) -> c.Handle:
    request = c.create("ext_request")
    if max_new_tokens is not None:
        c.call("ext_request_set_max_new_tokens", request, c_size_t(c.size(max_new_tokens)))
    c.call("ext_request_set_sampling", request, c_float(temperature), c_size_t(c.size(top_k)), c_float(top_p))
    c.call("ext_request_set_repetition_penalty", request, c_float(repetition_penalty))
    if seed is not None:
        c.call("ext_request_set_seed", request, c_uint64(c.size(seed)))
    c.call("ext_request_set_stop_tokens", request, *_ids(stop_tokens), c_bool(ignore_end_tokens))
    c.call("ext_request_set_keep_logits", request, c_bool(keep_logits))
    return request


class sequence:
    """One text or conversation, with its cache. `generator.sequence` makes one.

    The options of an answer are `max_new_tokens`, `temperature`, `top_k`, `top_p`, `repetition_penalty`,
    `seed`, `stop_tokens`, `ignore_end_tokens` and `keep_logits`.
    """

    def __init__(self, owner: generator) -> None:
        self._owner = owner
        with owner._lock:
            self._number = c_uint64(c.get(c_uint64, "ext_generator_add_sequence", owner._handle))
            owner._sequences[self._number.value] = self
        # The tokens that steps have given it, and that its iterator has not yielded yet.
        self._arrived: deque[token] | None = None

    def _call(self, function: str, *arguments: Any) -> None:
        with self._owner._lock:
            c.call(f"ext_generator_{function}", self._owner._handle, self._number, *arguments)

    def __del__(self) -> None:
        # The collector may run in the middle of a call on the generator, so the next call removes it.
        self._owner._dropped.append(self._number)

    @property
    def tokens(self) -> list[int]:
        """The prompt, and the tokens that have been generated since."""
        return self._owner._lent("ext_generator_get_sequence_tokens", self._number)

    def set_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Gives it what the model needs besides tokens: the encoder's inputs, if there is an encoder."""
        bound, watch = binding(inputs), Watch()
        with watch.poll:
            self._call("set_inputs", bound._handle, watch.handle)

    def add_message(self, role: str, content: str) -> None:
        """Adds a message of `role`, such as "system", to the conversation."""
        self._call("add_message", c.text(role), c.text(content))

    def start(self, prompt: str | Iterable[int], **options: Any) -> None:
        """Starts to continue the token ids `prompt`, or to answer it as the user's message if it is text.

        `generator.step` gives the tokens. What the sequence began with already is not read again.
        """
        if isinstance(prompt, str):
            self._call("say", c.text(prompt), _request(**options))
        else:
            self._call("start", *_ids(prompt), _request(**options))
        self._arrived = None

    def stop(self) -> None:
        """Ends the answer. The sequence keeps the tokens that it has."""
        self._call("stop")
        self._arrived = None

    def stream(self, prompt: str | Iterable[int], **options: Any) -> Iterator[token]:
        """Starts as `start` does, and yields the tokens. Closing the iterator stops the answer.

        The iterators of several sequences share each step, in one thread or in several.
        """
        with self._owner._lock:
            self.start(prompt, **options)
            arrived: deque[token] = deque()
            self._arrived = arrived
        return self._drained(arrived)

    def _drained(self, arrived: deque[token]) -> Iterator[token]:
        try:
            while True:
                with self._owner._lock:
                    while not arrived and self._arrived is arrived and self._owner.step():
                        pass
                if not arrived:
                    return
                yield (last := arrived.popleft())
                if last.finish:
                    return
        finally:
            if self._arrived is arrived:
                self._arrived = None
                self._owner._abandoned.append(self._number)

    def say(self, message: str, **options: Any) -> Iterator[str]:
        """Adds the user's `message` to the conversation, and yields the text of the answer."""
        return (each.text for each in self.stream(c.expect(message, str), **options) if each.text)


class _Lock:
    """Lets one thread at a time use a generator, after the calls that the collector has put off."""

    def __init__(self, handle: c.Handle, put_off: Mapping[str, deque[c_uint64]]) -> None:
        self._lock, self._handle, self._put_off = threading.RLock(), handle, put_off

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            for function, numbers in self._put_off.items():
                while numbers:
                    c.call(function, self._handle, numbers.popleft())
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_error: object) -> None:
        self._lock.release()


class generator:
    """A language model, with the caches of its sequences."""

    def __init__(
        self,
        path: c.FileName,
        target: str | None = None,
        *,
        device: int | None = None,
        precision: str = "fp32",
        threads: int = 0,
    ) -> None:
        """Opens a model's folder, or the ONNX decoder in it. The options are those of `InferenceSession`."""
        options = c_options(target, device, precision, threads)
        self._handle = c.Handle("ext_generator", "ext_generator_open", c.file_name(path), options)
        self._sequences: weakref.WeakValueDictionary[int, sequence] = weakref.WeakValueDictionary()
        self._abandoned: deque[c_uint64] = deque()
        self._dropped: deque[c_uint64] = deque()
        put_off = {"ext_generator_stop": self._abandoned, "ext_generator_remove_sequence": self._dropped}
        self._lock = _Lock(self._handle, put_off)
        #: The most tokens that a sequence can have.
        self.context: int = c.get(c_size_t, "ext_generator_get_context", self._handle)
        #: The tokens with which the model ends its text.
        self.end_tokens = self._lent("ext_generator_get_end_tokens")
        #: The compiled step.
        self.program = program._made_by("ext_generator_get_program", self._handle)

    def _lent(self, function: str, *arguments: Any) -> list[int]:
        values, count = ctypes.POINTER(c_uint32)(), c_size_t()
        with self._lock:
            c.call(function, byref(values), byref(count), self._handle, *arguments)
            return values[: count.value]

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`, with any that the tokenizer puts around a whole text."""
        return self._lent("ext_generator_encode", c.text(text))

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of `tokens`, without the special ones."""
        with self._lock:
            return c.get_strings("ext_generator_decode", self._handle, *_ids(tokens))[0]

    def sequence(self) -> sequence:
        """A new, empty sequence. Its cache is reused once nothing refers to it."""
        return sequence(self)

    def step(self, options: Any = None) -> list[token]:
        """The next tokens of the sequences that are running, or none if no sequence is.

        When the `run_options` or Ctrl-C stop it, nothing is lost, and the next step goes on from there.
        """
        watch, found, tokens = Watch(options), _Token(), []
        with self._lock:
            with watch.poll:
                count = c.get(c_size_t, "ext_generator_step", self._handle, watch.handle)
            for index in range(count):
                c.call("ext_generator_get_token", byref(found), self._handle, c_size_t(index))
                if (owner := self._sequences.get(found.sequence)) is None:
                    continue
                text = ctypes.string_at(found.text, found.text_size).decode()
                tokens.append(
                    token(owner, found.id, text, _FINISHES[found.finish], found.logits[: found.logits_size])
                )
                if owner._arrived is not None:
                    owner._arrived.append(tokens[-1])
        return tokens

    def generate(
        self, tokens: Iterable[int], inputs: Mapping[str, Any] | None = None, **options: Any
    ) -> Iterator[int]:
        """Yields the ids of the tokens that continue `tokens`, up to and with one that ends the text.

        `inputs` and the options are those of a `sequence`.
        """
        own = self.sequence()
        if inputs is not None:
            own.set_inputs(inputs)
        return (each.id for each in own.stream(c.listed(tokens), **options))
