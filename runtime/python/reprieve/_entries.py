"""The objects in a run's `state`, each behind the same few methods."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from _reprieve import MismatchError, UsageError

from reprieve import _generators
from reprieve._changes import Changes
from reprieve._tree import Exactly, Like, unsavable


class Entry:
    """An object with state_dict() and load_state_dict()."""

    def __init__(self, source: Any, path: str) -> None:
        self.source = source
        self.path = path

    def walk(self) -> Iterator["Entry"]:
        yield self

    def meet(self, entries: list["Entry"]) -> None:
        """Sees all of the run's entries, once."""

    def get(self) -> Any:
        return self.source.state_dict()

    def destination(self) -> Any:
        """Where Decoder puts the stored state."""
        return Like(self.get())

    def put(self, state: Any) -> None:
        self.source.load_state_dict(state)

    def notes(self) -> dict[str, Any]:
        """What an exact resume needs beside the state."""
        return {}

    def notes_destination(self) -> Any:
        return None

    def review(self, state: Any, notes: dict[str, Any], changes: Changes) -> None:
        """Sees the stored state before anything is put, and may amend it."""

    def put_notes(self, notes: dict[str, Any]) -> None:
        pass

    def replicated_addresses(self, known: set[int]) -> set[int]:
        """Tensors that are surely equal on all ranks, given those that are known to be."""
        return set()

    def may_differ_by_rank(self) -> list[str]:
        """Paths for which rank 0's state will do at another world size."""
        return []


class Group(Entry):
    """A dict, list or tuple. Its tensors and arrays are restored in place."""

    def __init__(self, source: Any, path: str) -> None:
        super().__init__(source, path)
        in_place = _array_types()
        self.children = {
            key: adapt(value, self._path_of(key))
            for key, value in self._members().items()
            if not isinstance(value, in_place)
        }

    def _path_of(self, key: Any) -> str:
        return f"{self.path}.{key}" if self.path else str(key)

    def _members(self) -> dict[Any, Any]:
        return dict(self.source if isinstance(self.source, Mapping) else enumerate(self.source))

    def walk(self) -> Iterator[Entry]:
        for child in self.children.values():
            yield from child.walk()

    def get(self) -> Any:
        members = self._members()
        for key, child in self.children.items():
            if members.get(key) is not child.source:
                raise unsavable(child.path, "it was replaced after the run opened")
            members[key] = child.get()
        return members if isinstance(self.source, Mapping) else list(members.values())

    def destination(self) -> Any:
        members = Exactly(self.source if isinstance(self.source, Mapping) else self._members())
        members.update((key, child.destination()) for key, child in self.children.items())
        return members

    def pair(self, state: dict[Any, Any]) -> Iterator[tuple[Entry, Any]]:
        """The entries that have stored state, each with its own."""
        for key, member in self._members().items():
            stored = state.get(key, member)
            if stored is member:  # it has been filled in place, or may stay as it is
                continue
            child = self.children.get(key)
            if isinstance(child, Group) and isinstance(stored, dict):
                yield from child.pair(stored)
            elif child and not isinstance(child, Group):
                yield child, stored
            else:
                raise MismatchError(
                    f'"{self._path_of(key)}" is a {type(stored).__name__} in the checkpoint and a '
                    f"{type(member).__name__} in the program; use the state that was saved"
                )


class Loader(Entry):
    """A source of batches that knows its position."""

    epoch = 0  # the pass that Run.steps() is in
    _is_restored = False  # and not yet used

    @property
    def is_ours(self) -> bool:
        return hasattr(self.source, "on_exhausted")

    def destination(self) -> Any:
        return None

    def put(self, state: Any) -> None:
        super().put(state)
        self._is_restored = True

    def notes(self) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def put_notes(self, notes: dict[str, Any]) -> None:
        self.epoch = notes["epoch"]

    def prepare(self, epoch: int) -> None:
        """Comes before each pass."""
        self._set_epoch(epoch)
        if self._is_restored and not self.is_ours:
            # torchdata draws a seed even for a pass that it only takes up again. Asked for its
            # state, it makes that iterator now.
            generators = _generators.get()
            self.get()
            _generators.put(generators)
        self._is_restored = False

    def _set_epoch(self, epoch: int) -> None:
        batches = getattr(self.source, "batch_sampler", None)
        samplers = (getattr(holder, "sampler", None) for holder in (self.source, batches))
        inner = [*samplers, batches, getattr(self.source, "dataset", None)]
        for holder in [self.source] if hasattr(self.source, "set_epoch") else inner:
            if set_epoch := getattr(holder, "set_epoch", None):
                set_epoch(epoch)


class Accessed(Entry):
    """An object whose state goes by other names."""

    def __init__(
        self, source: Any, path: str, get: Callable[[], Any], put: Callable[[Any], object]
    ) -> None:
        super().__init__(source, path)
        self._get, self._put = get, put

    def get(self) -> Any:
        return self._get()

    def put(self, state: Any) -> None:
        self._put(state)


class Collected(Entry):
    """A list or dict that starts empty, and that the program fills with plain values."""

    def get(self) -> Any:
        return self.source

    def put(self, state: Any) -> None:
        if type(state) is not type(self.source):
            raise TypeError(f"that is a {type(state).__name__}")
        self.source.clear()
        (self.source.extend if isinstance(state, list) else self.source.update)(state)


def _array_types() -> tuple[type, ...]:
    names = {"torch": "Tensor", "numpy": "ndarray"}
    return tuple(
        getattr(sys.modules[lib], name) for lib, name in names.items() if lib in sys.modules
    )


def _adapt_generator(value: Any, path: str) -> Entry | None:
    if isinstance(value, random.Random):
        return Accessed(value, path, value.getstate, value.setstate)
    if hasattr(value, "bit_generator"):
        bits = value.bit_generator
        return Accessed(value, path, lambda: bits.state, lambda new: setattr(bits, "state", new))
    if type(value).__name__ in ("Generator", "RandomState") and hasattr(value, "set_state"):
        return Accessed(value, path, value.get_state, value.set_state)
    return None


def adapt(value: Any, path: str) -> Entry:
    if isinstance(value, type):
        raise UsageError(f'"{path}" is the class {value.__name__}; give an object of it')
    if "torch" in sys.modules:
        from reprieve import _torch_entries

        if entry := _torch_entries.adapt(value, path):
            return entry
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return (Loader if hasattr(value, "__iter__") else Entry)(value, path)
    if isinstance(value, dict | list) and not value:
        return Collected(value, path)
    if isinstance(value, Mapping | list | tuple):
        return Group(value, path)
    if entry := _adapt_generator(value, path):
        return entry
    if isinstance(value, int | float | complex | str | bytes | None) or hasattr(value, "dtype"):
        raise UsageError(
            f'"{path}" is a bare {type(value).__name__}, which a restore could not change in your '
            "program; keep it in run.values"
        )
    raise unsavable(path, f"a {type(value).__name__} has no state_dict() and load_state_dict()")
