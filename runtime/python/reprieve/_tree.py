"""Nested values as JSON, with their tensors kept apart. docs/format.md describes the nodes.

Only the types named here are ever built, so loading runs no stored code.
"""

import array
import collections
import contextlib
import gc
import math
import pathlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import _reprieve
from _reprieve import Error, MismatchError, UsageError, are_own_nodes

if TYPE_CHECKING:
    from _reprieve import Tensor

Node = Any

_LONGEST_NAME = 900
_AS_THEY_ARE = frozenset({type(None), bool, str})
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}
_FACTORIES: dict[str, Any] = {
    "none": None,
    **{kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, bytearray)},
    **_SEQUENCES,
    **_MAPPINGS,
}
# For each: how to take it apart into plain values, and how to put it together.
_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: (hex, lambda text: int(text, 16)),
    float: (repr, float),
    complex: (lambda z: (z.real, z.imag), lambda parts: complex(*parts)),
    range: (lambda r: (r.start, r.stop, r.step), lambda parts: range(*parts)),
    pathlib.PosixPath: (str, pathlib.PosixPath),
    collections.deque: (lambda d: (list(d), d.maxlen), lambda parts: collections.deque(*parts)),
}
_SCALARS_BY_NAME = {kind.__name__: build for kind, (_, build) in _SCALARS.items()}
U8, _F64 = 1, 14
# As text, a float takes ten times as long as in a tensor.
_PACKED_FLOATS_MIN = 1024
# The device whose tensors the runtime reaches in place; None until the first one is met.
NO_GPU = -1


class Exactly(dict[Any, Any]):
    """A destination whose keys must be the stored ones."""


class Like:
    """A destination that is left as it is: tensors are made afresh, and distributed as it is."""

    def __init__(self, pattern: Any) -> None:
        self.pattern = pattern

    def get(self, key: Any) -> "Like":
        return Like(self.pattern.get(key)) if isinstance(self.pattern, dict) else self


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """A large tree's short-lived nodes would set off a full collection, which with torch loaded
    takes several times as long as the save."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def covers(names: Iterable[str], path: str) -> bool:
    """Whether one of the dotted `names` is `path`, or something that holds it."""
    return any(path == name or path.startswith(name + ".") for name in names)


def _is_of(library: str, kind: type) -> bool:
    return library in sys.modules and any(
        base.__module__.partition(".")[0] == library for base in kind.__mro__
    )


class Encoder:
    """Turns values into nodes, and gathers their tensors."""

    def __init__(self, replicated: Iterable[str] = ()) -> None:
        self.tensors: list[Tensor] = []
        self.alive: list[Any] = []  # owns the tensors' memory
        self.replicated_addresses: set[int] = set()
        self.replicated_names = tuple(replicated)
        self.gpu: int | None = NO_GPU
        self._names: set[str] = set()

    def name_for(self, path: str) -> str:
        name = path
        if len(name) > _LONGEST_NAME or not name.isprintable() or name == "__metadata__":
            name = ascii(name)[:_LONGEST_NAME]
        if name in self._names:
            name = f"{name}#{len(self._names)}"
            while name in self._names:
                name += "#"
        self._names.add(name)
        return name

    def encode(self, value: Any, path: str) -> Node:
        kind = type(value)
        if kind in _AS_THEY_ARE:
            return value
        return (_ENCODERS.get(kind) or _find_encoder(kind, path))(self, value, path)

    def _number(self, value: float, path: str) -> Node:
        return value if are_own_nodes([value]) else self._scalar(value, path)

    def _scalar(self, value: Any, path: str) -> Node:
        return [type(value).__name__, self.encode(_SCALARS[type(value)][0](value), path)]

    def _bytes(self, value: bytes, path: str) -> Node:
        name = self.name_for(path)
        self.tensors.append((name, bytes(value), U8, (len(value),), False))
        return [type(value).__name__, name]

    def _sequence(self, value: Iterable[Any], path: str) -> Node:
        items = list(value)
        if not are_own_nodes(items):
            items = [self.encode(item, f"{path}.{index}") for index, item in enumerate(items)]
        return [type(value).__name__, items]

    def _ordered(self, value: Sequence[Any], path: str) -> Node:
        if len(value) < _PACKED_FLOATS_MIN or set(map(type, value)) != {float}:
            return self._sequence(value, path)
        name, numbers = self.name_for(path), array.array("d", value)
        self.tensors.append((name, numbers, _F64, (len(numbers),), False))
        return ["floats", name, type(value).__name__]

    def _items(self, value: dict[Any, Any], path: str) -> list[Node]:
        prefix = path and path + "."
        keys, items = list(value), list(value.values())
        if not are_own_nodes(keys):
            keys = [self.encode(key, f"{prefix}key") for key in keys]
        if are_own_nodes(items):
            return [keys, items]
        # This loop is most of the cost of saving many small tensors.
        find, encode = _ENCODERS.get, Encoder.encode
        return [keys, [find(type(v), encode)(self, v, f"{prefix}{k}") for k, v in value.items()]]

    def _mapping(self, value: dict[Any, Any], path: str) -> Node:
        return [type(value).__name__, *self._items(value, path)]

    def _defaultdict(self, value: collections.defaultdict[Any, Any], path: str) -> Node:
        for name, factory in _FACTORIES.items():
            if value.default_factory is factory:
                return ["defaultdict", *self._items(value, path), name]
        raise unsavable(path, "its default is code; use a plain dict")


_ENCODERS: dict[type, Callable[[Encoder, Any, str], Node]] = {
    **dict.fromkeys(_SCALARS, Encoder._scalar),
    **dict.fromkeys(_SEQUENCES.values(), Encoder._sequence),
    **dict.fromkeys(_MAPPINGS.values(), Encoder._mapping),
    list: Encoder._ordered,
    tuple: Encoder._ordered,
    int: Encoder._number,
    float: Encoder._number,
    bytes: Encoder._bytes,
    bytearray: Encoder._bytes,
    collections.defaultdict: Encoder._defaultdict,
}


def unsavable(path: str, why: str) -> UsageError:
    return UsageError(f'cannot save "{path}": {why}')


def _find_encoder(kind: type, path: str) -> Callable[[Encoder, Any, str], Node]:
    found = None
    if _is_of("torch", kind):
        from reprieve import _torch_tensors

        found = _torch_tensors.encoder_for(kind)
    elif _is_of("numpy", kind):
        from reprieve import _numpy_arrays

        found = _numpy_arrays.encoder_for(kind)
    if not found:
        raise unsavable(
            path,
            f"loading a {kind.__module__}.{kind.__qualname__} would run code; turn it into "
            "tensors, arrays, numbers, strings, lists and dicts",
        )
    _ENCODERS[kind] = found
    return found


class Decoder:
    """Turns nodes into values, whose tensors are valid after read().

    A destination mirrors the value: tensors in it are filled in place.
    """

    def __init__(self, checkpoint: object, rank: int, allowed: Iterable[str] = ()) -> None:
        self.checkpoint = checkpoint
        self.rank = rank
        self.allowed = tuple(allowed)
        self.on_cpu = False
        self.gpu: int | None = NO_GPU
        self.tensors: list[Tensor] = []
        self.alive: list[Any] = []
        self.after_read: list[Callable[[], object]] = []
        self.differences: list[str] = []

    def describe(self, name: str) -> tuple[int, tuple[int, ...]]:
        return _reprieve.describe(self.checkpoint, self.rank, name)

    def read_bytes(self, name: str, code: int = U8, item_size: int = 1) -> bytearray:
        shape = self.describe(name)[1]
        data = bytearray(math.prod(shape) * item_size)
        _reprieve.read(self.checkpoint, self.rank, [(name, data, code, shape, False)])
        return data

    def read(self) -> None:
        if self.differences:
            raise mismatch(
                "the checkpoint holds other state than the program",
                self.differences,
                "use the state that was saved, list these in allow_change, or start elsewhere",
            )
        _reprieve.read(self.checkpoint, self.rank, self.tensors)
        for action in self.after_read:
            action()

    def decode(self, node: Node, into: Any = None, path: str = "") -> Any:
        if type(node) is not list:
            return node
        return (_DECODERS.get(node[0]) or _find_decoder(node[0]))(self, node, into, path)

    def _scalar(self, node: Node, into: Any, path: str) -> Any:
        return _SCALARS_BY_NAME[node[0]](self.decode(node[1]))

    def _bytes(self, node: Node, into: Any, path: str) -> Any:
        data = self.read_bytes(node[1])
        return bytes(data) if node[0] == "bytes" else data

    def _sequence(self, node: Node, into: Any, path: str) -> Any:
        kind, items = node
        if isinstance(into, Exactly):
            return self._items(range(len(items)), items, into, path)
        if not are_own_nodes(items):
            like = into if isinstance(into, Like) else None
            items = [self.decode(item, like) for item in items]
        return _SEQUENCES[kind](items)

    def _floats(self, node: Node, into: Any, path: str) -> Any:
        numbers = array.array("d")
        numbers.frombytes(self.read_bytes(node[1], _F64, numbers.itemsize))
        return self._sequence([node[2], numbers.tolist()], into, path)

    def _compare_keys(self, stored: Iterable[Any], into: Exactly, path: str) -> None:
        for key in into.keys() ^ stored:
            name = f"{path}.{key}" if path else str(key)
            if not covers(self.allowed, name):
                where = "program" if key in into else "checkpoint"
                self.differences.append(f'"{name}" is only in the {where}')

    def _items(self, keys: Any, nodes: list[Node], into: Any, path: str) -> dict[Any, Any]:
        prefix = path and path + "."
        decode = self.decode
        pairs = zip(keys, nodes, strict=True)
        if isinstance(into, Exactly):
            # Many small tensors: no path is built, because only containers have a use for one.
            if "torch" in sys.modules and keys == list(into):
                tensor = _DECODERS.get("torch.Tensor") or _find_decoder("torch.Tensor")
                return {
                    key: tensor(self, node, target, path)
                    if type(node) is list and node[0] == "torch.Tensor"
                    else decode(node, target, f"{prefix}{key}")
                    for (key, target), node in zip(into.items(), nodes, strict=True)
                }
            self._compare_keys(keys, into, path)
            return {k: decode(node, into[k], f"{prefix}{k}") for k, node in pairs if k in into}
        find: Callable[[Any], Any] = into.get if isinstance(into, dict | Like) else {}.get
        return {key: decode(node, find(key), f"{prefix}{key}") for key, node in pairs}

    def _mapping(self, node: Node, into: Any, path: str) -> Any:
        keys = node[1] if are_own_nodes(node[1]) else [self.decode(key) for key in node[1]]
        if are_own_nodes(node[2]) and type(into) is not Exactly:
            items = dict(zip(keys, node[2], strict=True))
        else:
            items = self._items(keys, node[2], into, path)
        if node[0] == "defaultdict":
            return collections.defaultdict(_FACTORIES[node[3]], items)
        return items if node[0] == "dict" else _MAPPINGS[node[0]](items)


_DECODERS: dict[str, Callable[[Decoder, Node, Any, str], Any]] = {
    **dict.fromkeys(_SCALARS_BY_NAME, Decoder._scalar),
    **dict.fromkeys(_SEQUENCES, Decoder._sequence),
    **dict.fromkeys([*_MAPPINGS, "defaultdict"], Decoder._mapping),
    "bytes": Decoder._bytes,
    "bytearray": Decoder._bytes,
    "floats": Decoder._floats,
}


def _find_decoder(kind: str) -> Callable[[Decoder, Node, Any, str], Any]:
    if kind.startswith("torch."):
        from reprieve import _torch_tensors

        _DECODERS.update(_torch_tensors.DECODERS)
    elif kind.startswith("numpy."):
        from reprieve import _numpy_arrays

        _DECODERS.update(_numpy_arrays.DECODERS)
    if kind not in _DECODERS:
        raise MismatchError(f"the checkpoint holds a {kind!r}, which is unknown; upgrade reprieve")
    return _DECODERS[kind]


def keys_of(node: Node) -> list[Node]:
    return node[1] if node[0] in _MAPPINGS or node[0] == "defaultdict" else []


def own_tensors(nodes: list[Node]) -> Iterator[str]:
    """The names of all tensors in these, at any depth, that are not shared between ranks."""
    for node in nodes:
        kind = node[0] if type(node) is list else None
        is_array = kind in ("torch.Tensor", "numpy.ndarray")
        if not node[2] if is_array else kind in ("bytes", "bytearray", "floats"):
            yield node[1]
        elif kind in _SEQUENCES:
            yield from own_tensors(node[1])
        elif kind in _SCALARS_BY_NAME:
            yield from own_tensors([node[1]])
        elif kind and keys_of(node):
            yield from own_tensors(node[1] + node[2])


def children(node: Node) -> dict[str, Node] | None:
    """A container's nodes, by their part of the path. None for any other node."""
    if type(node) is not list:
        return None
    if node[0] in _SEQUENCES:
        return {str(index): item for index, item in enumerate(node[1])}
    if node[0] in _MAPPINGS or node[0] == "defaultdict":
        items = dict(zip(map(str, node[1]), node[2], strict=True))
        return items if len(items) == len(node[1]) else None
    return None


def mismatch(problem: str, differences: Iterable[str], remedy: str) -> Error:
    """Names as many of the differences as fit in the library's message."""
    ordered = sorted(differences)
    shown: list[str] = []
    for difference in ordered:
        if shown and len("; ".join([*shown, difference])) > 420:
            break
        shown.append(difference[:420])
    if len(shown) < len(ordered):
        shown.append(f"and {len(ordered) - len(shown)} more")
    return MismatchError(f"{problem}: {'; '.join(shown)}; {remedy}")
