"""Calling Python from compiled code, in a way that lets JAX cache that code.

JAX keeps no program that has one of its own callbacks. So on a CPU, programs call one handler by
XLA's foreign function interface (`c_api.h` among jaxlib's headers), with a number that says which
function is meant. The next start gives the same function the same number.
"""

import ctypes
import functools
import hashlib
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive

from evosweep import process

API_VERSION = 0, 3  # of the structures below
_TARGET = "evosweep_callback"


class Callbacks:
    """Those of one owner. No two that are alive have a number in common."""

    def __init__(self) -> None:
        self._slot: int | None = None
        self.by_number: dict[int, Callable[[_Frame], None]] = {}

    def call(
        self, name: str, function: Callable[..., Sequence[Any]], like: Sequence[Any], *args: Any
    ) -> list[Any]:
        """The arrays that the function makes of NumPy's, which it must neither keep nor change.

        It must not raise, or other devices would wait for this one. Functions of one name must do
        the same.
        """
        if not shares_memory():
            on_host = lambda *x: list(function(*jax.device_get(x)))  # noqa: E731
            return list(jax.pure_callback(on_host, list(like), *args))
        leaves, structure = jax.tree.flatten(args)
        results = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in like)
        return list(_callback_p.bind(*leaves, call=_Call(self, name, function, structure, results)))

    def add(self, description: str, answer: Callable[["_Frame"], None]) -> int:
        with _lock:
            if self._slot is None:  # Only now, since most owners are only ever traced.
                self._slot = next(x for x in itertools.count() if x not in _owners)
                _owners[self._slot] = self
        digest = hashlib.blake2b(description.encode(), digest_size=6).digest()
        number = self._slot << 48 | int.from_bytes(digest)
        self.by_number[number] = answer
        return number


def shares_memory() -> bool:
    return jax.default_backend() == "cpu"


_owners = weakref.WeakValueDictionary[int, Callbacks]()
_lock = threading.Lock()


class _Call(NamedTuple):
    owner: Callbacks
    name: str
    function: Callable[..., Sequence[Any]]
    structure: Any
    results: tuple[Any, ...]


def _lowered(context: Any, *operands: Any, call: _Call) -> Any:
    inputs, outputs = ([_viewer(x) for x in side] for side in (context.avals_in, call.results))

    def answer(frame: _Frame) -> None:
        leaves = [view(x) for view, x in zip(inputs, frame.args.items, strict=False)]
        results = call.function(*call.structure.unflatten(leaves))
        for view, buffer, result in zip(outputs, frame.rets.items, results, strict=False):
            view(buffer)[...] = result

    shapes = [(x.shape, x.dtype.name) for x in (*context.avals_in, *call.results)]
    number = call.owner.add(f"{call.name} {call.structure} {shapes}", answer)
    context.module_context.add_keepalive(call.owner)
    return jax.ffi.ffi_lowering(_TARGET)(context, *operands, number=np.uint64(number))


def _viewer(like: Any) -> Callable[[int], np.ndarray]:
    """From the address of one of XLA's buffers to an array in the same memory."""
    shape, dtype = like.shape, like.dtype
    memory: Any = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
    return lambda at: np.ndarray(shape, dtype, memory.from_address(_Buffer.from_address(at).data))


_callback_p = Primitive(_TARGET)
_callback_p.multiple_results = True
_callback_p.def_abstract_eval(lambda *_, call: call.results)
_callback_p.def_impl(lambda *x, call: jax.jit(functools.partial(_callback_p.bind, call=call))(*x))


# The leading fields of XLA's structures

_HEADER: list[Any] = [("struct_size", c_size_t), ("extension", c_void_p)]
_METADATA = 1  # the type of extension by which XLA asks for the version


class _Buffer(Structure):
    _fields_ = [*_HEADER, ("dtype", c_int), ("data", c_size_t)]


class _Buffers(Structure):
    _fields_ = [*_HEADER, ("size", c_int64), ("types", c_void_p), ("items", POINTER(c_size_t))]


class _Scalar(Structure):
    _fields_ = [("dtype", c_int), ("value", POINTER(c_uint64))]


class _Attributes(Structure):
    _fields_ = [
        *(*_HEADER, ("size", c_int64), ("types", c_void_p), ("names", c_void_p)),
        ("items", POINTER(POINTER(_Scalar))),
    ]


class _Metadata(Structure):
    _fields_ = [("own_size", c_size_t), *_HEADER, ("version", 2 * c_int), ("traits", c_int)]


class _Extension(Structure):
    _fields_ = [
        *(("struct_size", c_size_t), ("type", c_int), ("next", c_void_p)),
        ("metadata", POINTER(_Metadata)),
    ]


class _Frame(Structure):
    _fields_ = [
        *(*_HEADER, ("api", c_void_p), ("context", c_void_p), ("stage", c_int)),
        *(("args", _Buffers), ("rets", _Buffers), ("attributes", _Attributes)),
    ]


@ctypes.CFUNCTYPE(c_void_p, c_void_p)
def _handler(address: int) -> None:
    frame = _Frame.from_address(address)
    if frame.extension and (asked := _Extension.from_address(frame.extension)).type == _METADATA:
        asked.metadata[0].version, asked.metadata[0].traits = API_VERSION, 0
        return
    number = frame.attributes.items[0][0].value[0]
    _owners[number >> 48].by_number[number](frame)


process.add_cpu_call(_callback_p, _lowered, _handler)
