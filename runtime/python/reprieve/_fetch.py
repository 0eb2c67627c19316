"""The runtime's policy for waiting on data."""

import enum
import math
from collections.abc import Callable
from typing import Final, TypeVar

import _reprieve

T = TypeVar("T")


class Waiting(enum.Enum):
    WAITING = enum.auto()


WAITING: Final = Waiting.WAITING

# True while Run.steps() gets a batch, when the state is a point to resume from.
between_steps = False


def fetch(
    what: str, attempt: Callable[[int, float], T | Waiting], timeout: float, max_retries: int
) -> T:
    """Calls `attempt(try_number, wait_seconds)` until it gives something other than WAITING.

    A try ends after `timeout` seconds, unless that is 0, or when `attempt` raises TimeoutError.
    """
    value: T = _reprieve.fetch(
        what, attempt, WAITING, math.ceil(timeout * 1000), max_retries, between_steps
    )
    return value
