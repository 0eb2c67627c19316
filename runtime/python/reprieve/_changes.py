"""What the program was told, against what it was told before the restart."""

import dataclasses
import enum
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from _reprieve import UsageError

from reprieve._tree import covers, mismatch

Path = tuple[Any, ...]


def flatten(tree: Any, place: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The leaves of nested dicts, lists and tuples. Those with other keys than names are leaves."""
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        items: Iterable[tuple[Any, Any]] = tree.items()
    elif type(tree) in (list, tuple) and not all(type(item) is int for item in tree):
        items = enumerate(tree)
    else:
        yield place, tree.copy() if isinstance(tree, dict | list) else tree
        return
    for key, value in items:
        yield from flatten(value, (*place, key))


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__name__.endswith("Namespace"):
        return dict(vars(value))
    for method in ("model_dump", "to_dict", "_asdict"):
        if not isinstance(value, type) and hasattr(value, method):
            return _fields(getattr(value, method)())
    return None


def _plain(value: Any) -> Any:
    """A form that is the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if (fields := _fields(value)) is not None:
        return {str(key): _plain(item) for key, item in fields.items()}
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _plain(value.tolist())
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, Sequence) and not isinstance(value, bytes | range):
        return [_plain(item) for item in value]
    return None if value is None else re.sub(r" at 0x[0-9a-f]+", "", str(value))


def plain_config(config: Any) -> dict[str, Any]:
    if config is not None and _fields(config) is None:
        raise UsageError(
            f"config is a {type(config).__name__}; give a dict, namespace or dataclass"
        )
    return {} if config is None else dict(_plain(config))


def _dotted(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class _Absent:
    def __repr__(self) -> str:
        return "absent"


class Changes:
    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = tuple(allowed)
        self._refused: dict[str, str] = {}

    def allows_any(self, key: str) -> bool:
        return any(name.rpartition(".")[2] == key for name in self._allowed)

    def accept(self, name: str, before: Any, now: Any, allowed: bool = False) -> bool:
        """True for a change that is allowed, by its whole name or by the last part of that."""
        if before == now or repr(before) == repr(now):  # NaN equals nothing
            return False
        if allowed or covers(self._allowed, name) or name.rpartition(".")[2] in self._allowed:
            return True
        self._refused.setdefault(name, f'"{name}" was {before!r:.60} and is {now!r:.60}')
        return False

    def compare_configs(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        old, new, absent = dict(_dotted(before)), dict(_dotted(now)), _Absent()
        for name in old.keys() | new.keys():
            self.accept(name, old.get(name, absent), new.get(name, absent))

    def raise_if_refused(self) -> None:
        if self._refused:
            raise mismatch(
                "this run is set up otherwise than its checkpoint",
                self._refused.values(),
                "change them back, list them in allow_change, or use another directory",
            )
