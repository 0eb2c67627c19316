"""NumPy's arrays and scalars in a tree."""

from collections.abc import Callable
from typing import Any

import numpy as np
from _reprieve import MismatchError
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from reprieve._tree import U8, Decoder, Encoder, Node, covers, unsavable

_CODES = {
    np.dtype(name): code
    for name, code in {
        **{"?": 0, "u1": 1, "i1": 2, "u2": 3, "i2": 4, "u4": 5, "i4": 6, "u8": 7, "i8": 8},
        **{"f2": 11, "f4": 13, "f8": 14},
    }.items()
}
_DESCRIPTIONS = {dtype: dtype.str for dtype in _CODES}
_DESCRIBED = {description: dtype for dtype, description in _DESCRIPTIONS.items()}


def _stored_form(array: np.ndarray[Any, Any]) -> tuple[int, tuple[int, ...]]:
    """A type that safetensors lacks is stored as bytes, along one more axis."""
    code = _CODES.get(array.dtype)
    return (U8, (*array.shape, array.itemsize)) if code is None else (code, array.shape)


def _describe_dtype(encoder: Encoder, dtype: np.dtype[Any], path: str) -> Node:
    if usual := _DESCRIPTIONS.get(dtype):
        return usual
    description = None if dtype.hasobject or dtype.isbuiltin == 2 else dtype_to_descr(dtype)
    if description is None or descr_to_dtype(description) != dtype:
        raise unsavable(path, f"NumPy's type {dtype} is not plain data; convert it")
    return encoder.encode(description, path)


def _encode_array(encoder: Encoder, array: np.ndarray[Any, Any], path: str) -> Node:
    dtype = _describe_dtype(encoder, array.dtype, path)
    name = encoder.name_for(path)
    shared = bool(encoder.replicated_names) and covers(encoder.replicated_names, path)
    encoder.tensors.append((name, np.asarray(array, order="C"), *_stored_form(array), shared))
    return ["numpy.ndarray", name, shared, dtype]


def _encode_scalar(encoder: Encoder, scalar: np.generic, path: str) -> Node:
    return ["numpy.scalar", _describe_dtype(encoder, scalar.dtype, path), scalar.tobytes().hex()]


def encoder_for(kind: type) -> Callable[[Encoder, Any, str], Node] | None:
    if kind in (np.ndarray, np.memmap):
        return _encode_array
    return _encode_scalar if issubclass(kind, np.generic) else None


def _decode_dtype(decoder: Decoder, node: Node) -> np.dtype[Any]:
    if type(node) is str and node in _DESCRIBED:
        return _DESCRIBED[node]
    dtype = descr_to_dtype(decoder.decode(node))
    if dtype.hasobject:  # stored bytes would be taken for pointers
        raise MismatchError(f"the checkpoint holds NumPy's type {dtype}, which is not plain data")
    return dtype


def _decode_array(decoder: Decoder, node: Node, into: Any, path: str) -> Any:
    name, dtype = node[1], _decode_dtype(decoder, node[3])
    if not isinstance(into, np.ndarray):
        shape = decoder.describe(name)[1]
        into = np.empty(shape if dtype in _CODES else shape[:-1], dtype)
    if into.dtype != dtype:
        raise MismatchError(
            f'"{name}" has type {dtype} in the checkpoint and {into.dtype} in the program'
        )
    if not into.flags.writeable:
        raise MismatchError(f'cannot restore "{name}" into an array that is read-only')
    staged = into if into.flags.c_contiguous else np.empty(into.shape, dtype)
    if staged is not into:
        decoder.after_read.append(lambda: np.copyto(into, staged))
    decoder.tensors.append((name, staged, *_stored_form(into), False))
    return into


def _decode_scalar(decoder: Decoder, node: Node, into: Any, path: str) -> Any:
    dtype = _decode_dtype(decoder, node[1])
    return np.frombuffer(bytes.fromhex(node[2]), dtype)[0] if dtype.itemsize else dtype.type()


DECODERS = {"numpy.ndarray": _decode_array, "numpy.scalar": _decode_scalar}
