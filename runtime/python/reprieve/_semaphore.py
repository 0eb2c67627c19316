"""Named counting semaphores, with the names that Dask's have. docs/leases.md is the manual."""

import contextlib
import datetime
import json
import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import _reprieve
from _reprieve import LeaseError, UsageError

from reprieve import _arguments

if TYPE_CHECKING:
    import asyncio  # slow to import, so left to those who await

Duration: TypeAlias = float | str | datetime.timedelta
T = TypeVar("T")

_FOREVER = -1
_LONGEST_MS = 2**60
# Each task that waits takes a thread and a connection. Any more wait here, in order.
_WAITING_TASKS_MAX = 64


class StopPending(LeaseError):
    """No lease came in all the time that a stop waits for a rank: 30 minutes, or `hang`."""


def _milliseconds(given: Any, what: str) -> int:
    seconds = given.total_seconds() if isinstance(given, datetime.timedelta) else given
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(seconds, str):
            if (ms := _reprieve.duration_ms(seconds)) >= 0:
                return ms
        elif not isinstance(seconds, bool) and seconds >= 0:
            return math.ceil(min(float(seconds) * 1000, _LONGEST_MS))
    raise UsageError(
        f'{what}: cannot use {given!r:.60}; give seconds that are not negative, text such as "25ms"'
        ", or a timedelta"
    )


def _timeout_ms(timeout: Duration | None) -> int:
    ms = _LONGEST_MS if timeout is None else _milliseconds(timeout, "timeout")
    return _FOREVER if ms == _LONGEST_MS else ms


def _running_task() -> object:
    with contextlib.suppress(RuntimeError):
        return sys.modules["asyncio"].current_task()
    return None


def _on_thread(call: Callable[[], T]) -> "asyncio.Future[T]":
    """Not the loop's executor: waiters would fill it, and keep out the release they wait for."""
    import asyncio
    import concurrent.futures

    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="reprieve-semaphore", daemon=True).start()
    return asyncio.wrap_future(outcome)


class Semaphore:
    """At most `max_leases` holders at once, first come, first served.

    It lives in the open run, or in the Redis or Valkey server that `url` or $REPRIEVE_LEASE_URL
    names. Threads may share it, and it can be pickled for other processes and ranks.
    """

    name: str
    max_leases: int

    def __init__(
        self,
        max_leases: int = 1,
        name: str | None = None,
        *,
        url: str | None = None,
        lease_timeout: Duration = "30s",
    ) -> None:
        for what, text in (("name", name), ("url", url)):
            if text is not None and (not isinstance(text, str) or not _is_c_text(text)):
                raise UsageError(f"{what}: give plain text")
        if isinstance(max_leases, str) and "://" in max_leases:
            raise UsageError("max_leases comes first; give the server as url=")
        limit = min(_arguments.count(max_leases, "max_leases"), 2**32 - 1)
        timeout_ms = max(_milliseconds(lease_timeout, "lease_timeout"), 1)
        self._adopt(_reprieve.semaphore_open(name, limit, url, timeout_ms))

    def _adopt(self, opened: tuple[object, str, int, bytes]) -> None:
        self._handle, self.name, self.max_leases, place = opened
        self._place = os.fsdecode(place)
        self._tasks: dict[int, object] = {}  # who took each token, where that was a task
        self._gate: tuple[object, asyncio.Semaphore] | None = None

    def __getstate__(self) -> bytes:
        return _reprieve.semaphore_export(self._handle)

    def __setstate__(self, state: bytes) -> None:
        self._adopt(_reprieve.semaphore_import(state))

    def __repr__(self) -> str:
        return f"<Semaphore {self.name!r} of {self.max_leases} in {self._place}>"

    def acquire(self, timeout: Duration | None = None) -> bool:
        """Waits for a lease. False if none came in time; a timeout of 0 tries once."""
        ms = _timeout_ms(timeout)
        return bool(_reprieve.semaphore_acquire(self._handle, ms, None)) or self._go_without(ms)

    def _go_without(self, timeout_ms: int) -> bool:
        if timeout_ms == _FOREVER:
            raise StopPending(
                f'a stop has waited too long for a lease of semaphore "{self.name}"; catch this '
                "and go on to the end of the step, where the run saves"
            )
        return False

    def release(self) -> bool:
        """Ends the caller's newest lease, or else this object's oldest.

        False if the lease had been lost, or if the server cannot be told; it then expires.
        """
        return _reprieve.semaphore_release(self._handle, self._disown() if self._tasks else 0)

    def _disown(self) -> int:
        token = self.token or 0
        self._tasks.pop(token, None)
        return token

    def __enter__(self) -> Self:
        if not _reprieve.semaphore_acquire(self._handle, _FOREVER, None):
            self._go_without(_FOREVER)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def token(self) -> int | None:
        """The fencing token of the lease that release() would end. Each grant's is higher."""
        if self._tasks:
            task = _running_task()
            if own := [token for token, taker in self._tasks.copy().items() if taker is task]:
                return max(own)
        return _reprieve.semaphore_token(self._handle) or None

    @property
    def valid(self) -> bool:
        """Whether that lease is held, has never expired, and has been renewed in time."""
        return _reprieve.semaphore_is_sound(self._handle, self.token or 0)

    def get_value(self) -> int:
        """The leases that anyone holds."""
        return _reprieve.semaphore_held(self._handle)

    def metrics(self) -> dict[str, Any]:
        """The counts, the mean wait and the holders."""
        return dict(json.loads(_reprieve.semaphore_metrics(self._handle)))

    def close(self) -> None:
        """Removes the semaphore for everyone. Waiters, and any later use, get LeaseError."""
        left = _reprieve.semaphore_close(self._handle)
        for count, what in zip(left, ("holder", "waiter"), strict=True):
            if count:
                warnings.warn(
                    f'semaphore "{self.name}" was closed with {count} {what}{"s" * (count > 1)}',
                    RuntimeWarning,
                    stacklevel=2,
                )

    async def acquire_async(self, timeout: Duration | None = None) -> bool:
        """acquire(), for asyncio. A cancelled task leaves the queue."""
        import asyncio

        ms = _timeout_ms(timeout)
        loop = asyncio.get_running_loop()
        entry = self._gate
        if entry is None or entry[0] is not loop:
            entry = self._gate = loop, asyncio.Semaphore(_WAITING_TASKS_MAX)
        gate = entry[1]
        began = time.monotonic()
        try:
            # With a timeout of 0, those in front may only be passing through.
            async with asyncio.timeout(ms / 1000 if ms > 0 else None if ms else 1):
                await gate.acquire()
        except TimeoutError:
            return False
        try:
            left_ms = max(0, ms - int((time.monotonic() - began) * 1000))
            token = await self._wait_on_thread(ms if ms == _FOREVER else left_ms)
        finally:
            gate.release()
        if token:
            self._tasks[token] = asyncio.current_task()
        return bool(token) or self._go_without(ms)

    async def _wait_on_thread(self, timeout_ms: int) -> int:
        cancelled: list[bool] = []
        granted: list[int] = []

        def give_back() -> None:
            with contextlib.suppress(IndexError):  # whichever side pops it, releases it
                _reprieve.semaphore_release(self._handle, granted.pop())

        def wait() -> int:
            if token := _reprieve.semaphore_acquire(self._handle, timeout_ms, cancelled):
                granted.append(token)
            if cancelled:
                give_back()
            return token

        try:
            return await _on_thread(wait)
        except BaseException:
            cancelled.append(True)
            if granted:
                threading.Thread(target=give_back, daemon=True).start()
            raise

    async def release_async(self) -> bool:
        """release(), for asyncio. It is carried out even if the task is cancelled."""
        token = self._disown()
        return await _on_thread(lambda: _reprieve.semaphore_release(self._handle, token))

    async def __aenter__(self) -> Self:
        await self.acquire_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release_async()


def _is_c_text(text: str) -> bool:
    return not any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in text)
