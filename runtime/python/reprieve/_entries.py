"""The objects in a run's `state`, each behind the same few methods."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from _reprieve import UsageError

from reprieve._changes import Changes
from reprieve._tree import Exactly, Like, unsavable


class Entry:
    """An object with state_dict() and load_state_dict()."""

    def __init__(self, source: Any, path: str) -> None:
        self.source = source
        self.path = path

    def walk(self) -> Iterator["Entry"]:
        yield self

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
            key: adapt(value, f"{path}.{key}" if path else str(key))
            for key, value in self._members().items()
            if not isinstance(value, in_place)
        }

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
        return Exactly(self._members() | {k: c.destination() for k, c in self.children.items()})

    def pair(self, state: dict[Any, Any]) -> Iterator[tuple[Entry, Any]]:
        """The entries that have stored state, each with its own."""
        for key, child in self.children.items():
            if key in state:
                stored = state[key]
                yield from child.pair(stored) if isinstance(child, Group) else [(child, stored)]


class Loader(Entry):
    """A source of batches that knows its position."""

    epoch = 0  # the pass that Run.steps() is in

    @property
    def is_ours(self) -> bool:
        return hasattr(self.source, "on_exhausted")

    def destination(self) -> Any:
        return None

    def notes(self) -> dict[str, Any]:
        return {"epoch": self.epoch}

    def put_notes(self, notes: dict[str, Any]) -> None:
        self.epoch = notes["epoch"]

    def set_epoch(self, epoch: int) -> None:
        sampler: Any = getattr(self.source, "sampler", None)
        for holder in (self.source, sampler):
            if hasattr(holder, "set_epoch"):
                holder.set_epoch(epoch)
                return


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
    if "torch" in sys.modules:
        from reprieve import _torch_entries

        if entry := _torch_entries.adapt(value, path):
            return entry
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return (Loader if hasattr(value, "__iter__") else Entry)(value, path)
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
