"""Arguments as people write them: each gives its plain form, or an error that names it."""

import contextlib
import datetime
import enum
import inspect
import math
import os
from collections.abc import Iterable
from typing import Any

from _reprieve import UsageError

_ENDLESS = 2**63 - 1


def text(value: object) -> str:
    """A setting's value as the runtime reads it."""
    if isinstance(value, datetime.timedelta):
        return f"{text(value.total_seconds())}s"
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")
    if isinstance(value, list | tuple | set | frozenset):
        return ",".join(map(text, value)) or "none"
    if value is False:
        return "off"
    return value.name if isinstance(value, enum.Enum) else str(value)


def directory(given: str | os.PathLike[str]) -> bytes:
    """No shell has expanded a ~ that comes from a config file, or from --dir=~/run."""
    if not isinstance(given, str | bytes | os.PathLike):
        raise UsageError(f"directory: cannot use {given!r:.60}; give a path")
    return os.path.expanduser(os.fsencode(given))


def names(given: str | Iterable[str] | None, what: str) -> tuple[str, ...]:
    if given is None:
        return ()
    found = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in found):
        raise UsageError(f"{what}: cannot use {given!r:.60}; give a name, or a list of names")
    return found


def count(given: Any, what: str) -> int:
    """People write 1e6, math.inf and "1000"."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        number = float(given) if isinstance(given, str) else given
        if number == math.inf:
            return _ENDLESS
        if number >= 0 and number == int(number):
            return min(int(number), _ENDLESS)
    raise UsageError(f"{what}: cannot use {given!r:.60}; give a whole number that is not negative")


def tag(given: object, what: str) -> str | None:
    if given is None or isinstance(given, str):
        return given
    raise UsageError(f'{what}: cannot use the tag {given!r:.60}; give text, such as tag="best"')


def check_hook(hook: Any, what: str, *parameters: str) -> None:
    """Otherwise a mistake would first show at a preemption."""
    usable = callable(hook) and not inspect.iscoroutinefunction(hook)
    try:
        inspect.signature(hook).bind(*parameters)
    except TypeError:
        usable = False
    except ValueError:
        pass  # some built-in functions have no signature
    if not usable:
        raise UsageError(
            f"{what}: cannot use {hook!r:.80}; give a plain function that can be called as "
            f"{what}({', '.join(parameters)})"
        )
