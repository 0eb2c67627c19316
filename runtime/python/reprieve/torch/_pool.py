"""Batches from worker processes, which take strict turns and are replaced when they fail."""

import dataclasses
import functools
from collections import deque
from typing import Any

import torch
from torch.utils import data

from reprieve._fetch import WAITING, fetch
from reprieve.torch._borrowed import init_sharded_worker, world_size_and_rank
from reprieve.torch._order import Order
from reprieve.torch._reader import END, REPLAYED, Place, Recipe, Terms
from reprieve.torch._serve import Begin, Setup
from reprieve.torch._worker import Worker


@dataclasses.dataclass
class _Seat:
    """One worker's share of a pass. It outlives the process that fills it."""

    id: int
    place: Place
    worker: Worker | None = None
    requests: deque[tuple[int, Any]] = dataclasses.field(default_factory=deque)  # not delivered


class Pool:
    def __init__(
        self,
        loader: data.DataLoader[Any],
        terms: Terms,
        order: Order | None,
        places: list[Place],
        pin: bool,
    ) -> None:
        self._context = loader.multiprocessing_context or torch.multiprocessing.get_context()
        self._recipe = Recipe.of(loader)
        self._init = loader.worker_init_fn
        if isinstance(loader.dataset, data.IterDataPipe | data.MapDataPipe):
            self._init = functools.partial(init_sharded_worker, self._init, *world_size_and_rank())
        self._persistent = loader.persistent_workers
        self._prefetch = max(loader.prefetch_factor or 1, 1)
        self._pin_device = torch.accelerator.current_device_index() if pin else None
        self._terms = terms
        self._order = order
        self._seats = [_Seat(id, place) for id, place in enumerate(places)]
        self._requested = 0 if order is None else order.taken
        self._try = 0

    def start(self, previous: object) -> None:
        """Set the workers going, taking over those of `previous` if they are persistent."""
        if self._persistent and isinstance(previous, Pool):
            for seat, old in zip(self._seats, previous._seats, strict=False):
                seat.worker, old.worker = old.worker, None
        # All forks come before any worker's threads.
        active = [seat for seat in self._seats if not seat.place.ended]
        for seat in active:
            seat.worker = seat.worker or self._hire(seat)
        for seat in active:
            self._begin(seat)
        self._request_more()

    def next(self, what: str, timeout_s: float, max_retries: int) -> Any:
        """The next batch, or END."""
        while (seat := self._whose_turn()) is not None:
            self._try = 0
            attempt = functools.partial(self._attempt, seat)
            batch = fetch(f"{what} from worker {seat.id}", attempt, timeout_s, max_retries)
            if batch is not END and batch is not REPLAYED:
                return batch
        return END

    def state_dict(self) -> dict[str, Any]:
        return {"places": [seat.place.state_dict() for seat in self._seats]}

    def release(self) -> None:
        if self._persistent:
            return
        workers = [seat.worker for seat in self._seats if seat.worker is not None]
        for seat in self._seats:
            seat.worker = None
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.close()

    def _whose_turn(self) -> _Seat | None:
        if self._order is not None:
            return self._seats[self._order.taken % len(self._seats)] if self._order.has(0) else None
        active = (seat for seat in self._seats if not seat.place.ended)
        return min(active, key=lambda seat: seat.place.count, default=None)

    def _attempt(self, seat: _Seat, try_number: int, wait_s: float) -> Any:
        if try_number != self._try:
            self._try = try_number
            self._fire(seat)
        if not seat.requests:
            self._request_more()
        worker = seat.worker or self._begin(seat)
        reply = worker.receive(wait_s)
        if reply is None:
            return WAITING
        if reply.kind == "replayed":
            # Within a retry it is no progress: a batch that always hangs would never be given up.
            return WAITING if try_number else REPLAYED
        if reply.kind == "lost":
            raise TimeoutError(f"the worker {self._fire(seat)}")
        failed = reply.kind in ("broken", "error")
        if failed and issubclass(reply.value.exc_type, TimeoutError):
            self._fire(seat)
            raise TimeoutError(reply.value.exc_msg.splitlines()[-1])  # one line for the log
        if reply.kind == "broken":
            self._fire(seat)
            reply.value.reraise()
        # As in torch, any other error uses up its batch.
        seat.requests.popleft()
        seat.place.count += 1
        seat.place.ended = reply.ended
        seat.place.record(reply.state)
        if self._order is not None:
            self._order.take()
        self._request_more()
        if failed:
            reply.value.reraise()
        return END if reply.kind == "end" else reply.value

    def _request_more(self) -> None:
        seats, order = self._seats, self._order
        if order is None:
            for seat in seats:
                while len(seat.requests) < self._prefetch and not seat.place.ended:
                    turn = seat.place.count + len(seat.requests)
                    self._request(seat, turn * len(seats) + seat.id, None)
            return
        window = self._prefetch * len(seats)
        while (ahead := self._requested - order.taken) < window and order.has(ahead):
            self._request(seats[self._requested % len(seats)], self._requested, order.peek(ahead))
            self._requested += 1

    def _request(self, seat: _Seat, number: int, indexes: Any) -> None:
        if seat.worker is not None:
            seat.worker.send((number, indexes))
        seat.requests.append((number, indexes))

    def _hire(self, seat: _Seat) -> Worker:
        setup = Setup(
            self._recipe, seat.id, len(self._seats), self._terms.seed, self._init, self._persistent
        )
        return Worker(self._context, setup, self._pin_device)

    def _begin(self, seat: _Seat) -> Worker:
        worker = seat.worker = seat.worker or self._hire(seat)
        worker.begin(Begin(self._terms, seat.place, restore=not worker.used))
        for request in seat.requests:
            worker.send(request)
        return worker

    def _fire(self, seat: _Seat) -> str:
        worker, seat.worker = seat.worker, None
        return "" if worker is None else worker.kill()
