"""Callbacks, futures and copies on CUDA streams. docs/streams.md is the manual."""

import asyncio
import atexit
import concurrent.futures
import math
import time
from collections.abc import Callable, Generator
from typing import Any, Generic, NamedTuple, TypeVar

import _reprieve
from _reprieve import GpuError, UsageError

__all__ = ["Future", "add_callback", "available", "copy", "done"]

Stream = TypeVar("Stream")

_CURRENT_DEVICE = -1
_OK, _CANCELLED = 0, 5
_SLICE_S = 0.05  # signal handlers run between the slices of a wait

atexit.register(_reprieve.cuda_stop_callbacks)


def available() -> bool:
    """Whether this process has a driver that it can use. Asking starts CUDA."""
    try:
        _reprieve.cuda_check()
    except GpuError:
        return False
    return True


class Future(Generic[Stream]):
    """The end of the work that was on a stream when done() made this. Any thread may use it."""

    def __init__(self, stream: Stream, handle: object) -> None:
        self.stream = stream
        self._handle = handle
        self._waiters: dict[asyncio.AbstractEventLoop, set[asyncio.Event]] = {}

    def poll(self) -> bool:
        """Whether the work has finished. Raises GpuError or CancelledError, as wait() does."""
        return self._has_finished(0)

    def wait(self, timeout: float | None = None) -> Stream:
        """Gives the stream, or raises TimeoutError after `timeout` seconds and stays pending."""
        left = math.inf if timeout is None else max(0, timeout)
        deadline = time.monotonic() + left
        while not self._has_finished(math.ceil(min(left, _SLICE_S) * 1000)):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"the stream has not finished its work in {timeout} s")
        return self.stream

    def cancel(self) -> bool:
        """Drops the result, not the work. False if the result came first."""
        return _reprieve.future_cancel(self._handle)

    def fileno(self) -> int:
        """A descriptor that is readable once the future has ended. Do not read or close it."""
        return _reprieve.future_fd(self._handle)

    def __await__(self) -> Generator[Any, None, Stream]:
        return self._resolve().__await__()

    def _has_finished(self, timeout_ms: int) -> bool:
        status = _reprieve.future_wait(self._handle, timeout_ms)
        if status == _CANCELLED:
            raise concurrent.futures.CancelledError
        return status == _OK

    async def _resolve(self) -> Stream:
        try:
            while not self.poll():
                await self._readable()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None
        return self.stream

    async def _readable(self) -> None:
        # A loop keeps one reader for a descriptor, so the tasks that wait here share it.
        loop, ended, fd = asyncio.get_running_loop(), asyncio.Event(), self.fileno()
        waiters = self._waiters.setdefault(loop, set())
        waiters.add(ended)
        try:
            loop.add_reader(fd, _set_all, waiters)
            await ended.wait()
        finally:
            waiters.remove(ended)
            if not waiters:
                del self._waiters[loop]
                loop.remove_reader(fd)


def _set_all(events: set[asyncio.Event]) -> None:
    for event in events:
        event.set()


def done(stream: Stream, *, device: int | None = None) -> Future[Stream]:
    """A future for the work that is on the stream now. It resolves to the stream."""
    return Future(stream, _reprieve.cuda_done(_device(device, stream), _handle(stream)))


def add_callback(
    stream: Stream,
    fn: Callable[[Stream, GpuError | None, Any], object],
    arg: Any = None,
    *,
    device: int | None = None,
) -> None:
    """Calls fn(stream, error, arg) once, on Reprieve's thread, after the stream's earlier work."""
    if not callable(fn):
        raise UsageError(f"the callback cannot be called: {fn!r}")

    def stream_callback(failure: str | None) -> None:
        fn(stream, None if failure is None else GpuError(failure), arg)

    _reprieve.cuda_add_callback(_device(device, stream), _handle(stream), stream_callback)


def copy(
    to: object,
    source: object,
    stream: Stream,
    *,
    size: int | None = None,
    device: int | None = None,
) -> Future[Stream]:
    """Queues a copy of bytes, in any direction, and keeps both sides alive until it has ended."""
    sides = _memory(to, is_written=True), _memory(source, is_written=False)
    size = _size([side.size for side in sides if side.size is not None], size)
    device, handle = _device(device, stream, to, source), _handle(stream)
    _reprieve.cuda_copy(device, handle, sides[0].address, sides[1].address, size)
    _reprieve.cuda_add_callback(device, handle, lambda _: sides)
    return Future(stream, _reprieve.cuda_done(device, handle))


def _handle(stream: Any) -> int:
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        _, handle = protocol() if callable(protocol) else protocol  # at first it was a property
    else:
        handle = getattr(stream, "cuda_stream", stream)
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 2**64:
        raise UsageError(
            f"not a stream: {stream!r}; give a torch.cuda.Stream, an object with "
            "__cuda_stream__, or a handle"
        )
    return handle


def _device(given: int | None, *hints: object) -> int:
    """It matters for default streams, whose handles are the same on every device."""
    if given is not None:
        return given
    for hint in hints:
        place: Any = getattr(hint, "device", None)
        if getattr(place, "type", None) == "cuda" and place.index is not None:
            return int(place.index)
    return _CURRENT_DEVICE


class _Memory(NamedTuple):
    address: int
    size: int | None
    owner: object


def _memory(value: Any, is_written: bool) -> _Memory:
    is_readonly = False
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return _Memory(value, None, None)
    if hasattr(value, "data_ptr"):
        is_contiguous = value.is_contiguous()
        memory = _Memory(value.data_ptr(), value.nbytes, value.untyped_storage())
    elif (array := getattr(value, "__cuda_array_interface__", None)) is not None:
        address, is_readonly = array["data"]
        item_size = int(array["typestr"][2:].partition("[")[0])
        is_contiguous = _is_contiguous(array["shape"], array.get("strides"), item_size)
        memory = _Memory(address, math.prod(array["shape"]) * item_size, value)
    else:
        try:
            view = memoryview(value)  # while it lives, the buffer cannot move
        except TypeError:
            raise UsageError(
                f"cannot copy a {type(value).__name__}; give a tensor, a buffer or an address"
            ) from None
        is_contiguous, is_readonly = view.c_contiguous, view.readonly
        memory = _Memory(_reprieve.view_address(view), view.nbytes, view)
    if not is_contiguous:
        raise UsageError("cannot copy memory that is not contiguous")
    if is_written and is_readonly:
        raise UsageError("cannot copy into memory that is read-only")
    return memory


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None, item_size: int) -> bool:
    return strides is None or all(
        length <= 1 or strides[axis] == item_size * math.prod(shape[axis + 1 :])
        for axis, length in enumerate(shape)
    )


def _size(known: list[int], given: int | None) -> int:
    if given is not None:
        if not 0 <= given <= min(known, default=given):
            raise UsageError(f"cannot copy {given} bytes: the size is negative or beyond a side")
        return given
    if not known:
        raise UsageError("a copy between two addresses needs size=")
    if known[0] != known[-1]:
        raise UsageError(f"cannot copy {known[-1]} bytes into {known[0]}; give size= for a part")
    return known[0]
