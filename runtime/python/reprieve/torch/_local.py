"""Batches read in the trainer's own process."""

import contextlib
import ctypes
import functools
import pickle
import queue
import threading
from collections.abc import Callable
from typing import Any

from torch.utils import data
from torch.utils.data.graph_settings import apply_sharding

from reprieve._fetch import WAITING, fetch
from reprieve.torch import _generators
from reprieve.torch._borrowed import Stateful, pin_memory, world_size_and_rank
from reprieve.torch._order import Order
from reprieve.torch._reader import END, REPLAYED, Place, Reader, Recipe, Terms


class Local:
    """Reads on the caller's thread or, to be able to keep a timeout, on a helper thread."""

    def __init__(
        self,
        loader: data.DataLoader[Any],
        terms: Terms,
        order: Order | None,
        places: list[Place],
        pin: bool,
    ) -> None:
        self._recipe = Recipe.of(loader)
        self._terms = terms
        self._order = order
        (self._place,) = places
        self._pin = pin
        self._reader: Reader | None = None  # None after a try that timed out
        self._private: _generators.Private | None = None
        self._helper: _Helper | None = None
        self._held: list[Any] | None = None  # while the helper reads: the generators before that
        self._try = 0
        if isinstance(loader.dataset, data.IterDataPipe | data.MapDataPipe):
            apply_sharding(loader.dataset, *world_size_and_rank())

    def start(self, _previous: object) -> None:
        place, dataset = self._place, self._recipe.dataset
        restore = place.state is not None
        if not restore and isinstance(dataset, Stateful):
            place.state = pickle.dumps({"dataset": dataset.state_dict()})
        self._open(restore)

    def next(self, what: str, timeout_s: float, max_retries: int) -> Any:
        """The next batch, or END."""
        attempt = self._attempt_aside if timeout_s else self._attempt
        while self._order.has(0) if self._order else not self._place.ended:
            self._try = 0
            try:
                batch = fetch(what, attempt, timeout_s, max_retries)
            finally:
                if self._held is not None:
                    self._abandon()
            if batch is not END and batch is not REPLAYED:
                return pin_memory(batch) if self._pin else batch
        return END

    def state_dict(self) -> dict[str, Any]:
        self._record()
        state: dict[str, Any] = {"places": [self._place.state_dict()]}
        if self._held is not None:
            # What the caller now saves of the generators includes part of a batch.
            state["globals"] = self._held
        return state

    def release(self) -> None:
        if self._helper is not None:
            self._helper.close()
            self._helper = None

    def _open(self, restore: bool) -> Reader:
        seed = self._terms.seed
        private = _generators.Private([seed, seed, seed + 1])
        private.swap()
        try:
            reader = Reader(self._recipe, self._terms, self._place, restore=restore)
        finally:
            private.swap()
        self._private = private if self._recipe.stream and not reader.stateful else None
        self._reader = reader
        return reader

    def _record(self) -> None:
        reader = self._reader
        idle = reader is not None and not reader.to_replay and self._held is None
        if reader and idle and self._place.count != self._place.state_count:
            self._place.record(reader.snapshot())

    def _work(self, reader: Reader) -> Any:
        if reader.to_replay:
            return reader.replay()
        return reader.read(self._order.peek(0) if self._order else None)

    def _attempt(self, try_number: int, _wait_s: float) -> Any:
        # A map-style dataset needs no rewinding, and its last snapshot may be old.
        reader = self._reader or self._open(restore=self._order is None)
        private = self._private
        if private:
            private.swap()
        try:
            return self._settle(reader, try_number, self._work, reader)
        finally:
            if private:
                private.swap()

    def _attempt_aside(self, try_number: int, wait_s: float) -> Any:
        if try_number != self._try:
            self._try = try_number
            self._abandon()
        reader = self._reader or self._open(restore=True)
        helper = self._helper = self._helper or _Helper()
        if self._held is None:
            self._record()
            self._held = _generators.capture()
            if self._private:
                self._private.swap()
            helper.submit(functools.partial(self._work, reader))
        if not helper.wait(wait_s):
            return WAITING
        if isinstance(helper.error, TimeoutError):
            self._abandon()
            raise helper.error
        self._held = None
        if self._private:
            self._private.swap()
        return self._settle(reader, try_number, helper.result)

    def _settle(
        self, reader: Reader, try_number: int, outcome: Callable[..., Any], *arguments: Any
    ) -> Any:
        try:
            batch = outcome(*arguments)
        except Exception as error:
            if isinstance(error, TimeoutError) or reader.to_replay:
                self._reader = None
            else:
                self._advance(reader)  # as in torch, an error uses up its batch
            raise
        if batch is REPLAYED:
            # Within a retry it is no progress: a batch that always hangs would never be given up.
            return WAITING if try_number else REPLAYED
        self._advance(reader)
        return batch

    def _advance(self, reader: Reader) -> None:
        self._place.count += 1
        if self._order:
            self._order.take()
        else:
            self._place.ended = reader.ended

    def _abandon(self) -> None:
        """Give up the read in progress, if there is one, and undo its draws."""
        if self._held is None or self._helper is None:
            return
        self._helper.cancel()
        if self._private:
            self._private.swap()
        _generators.restore(self._held)
        self._held = self._helper = self._reader = None


class _Helper:
    """A thread that runs one function at a time. Unlike an executor's, it never delays exit."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._value: Any = None
        self.error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], Any]) -> None:
        self._jobs.put(job)

    def wait(self, wait_s: float) -> bool:
        try:
            self._value, self.error = self._outcomes.get(timeout=wait_s)
        except queue.Empty:
            return False
        return True

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self._value

    def close(self) -> None:
        self._jobs.put(None)

    def cancel(self) -> None:
        # A thread cannot be killed. This unwinds it when its stuck call returns, before it can
        # move the dataset or the generators under its successor.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
        )
        self.close()

    def _run(self) -> None:
        with contextlib.suppress(SystemExit):
            while (job := self._jobs.get()) is not None:
                try:
                    self._outcomes.put((job(), None))
                except BaseException as error:
                    self._outcomes.put((None, error))
