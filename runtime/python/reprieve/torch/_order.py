"""The sampler's side of a pass: which indexes come next, and how to find that place again."""

import copy
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from reprieve.torch import _generators
from reprieve.torch._borrowed import Stateful, StatefulBatchSampler

_NO_MORE = object()


def own_generators(loader: data.DataLoader[Any]) -> list[torch.Generator]:
    """The generators that the loader and its samplers were given."""
    found = (getattr(holder, "generator", None) for holder in (loader, *samplers(loader)))
    return [g for g in found if isinstance(g, torch.Generator) and g is not torch.default_generator]


def samplers(loader: data.DataLoader[Any]) -> list[Any]:
    found = (loader.sampler, getattr(loader.batch_sampler, "sampler", None), loader.batch_sampler)
    return list({id(sampler): sampler for sampler in found if sampler is not None}.values())


def set_epoch(holders: list[Any], epoch: int | None) -> None:
    for holder in holders:
        if epoch is not None and hasattr(holder, "set_epoch"):
            holder.set_epoch(epoch)


class Order:
    """The index batches of one pass over a map-style dataset.

    A sampler with `state_dict`, on itself or its iterator, is restored from that. Any other is
    run again from the generator states it began with, which reads no samples.
    """

    def __init__(self, loader: data.DataLoader[Any], epoch: int | None) -> None:
        self._epoch = epoch
        self._samplers = samplers(loader)
        self._sources = [torch.default_generator, *own_generators(loader)]
        # Batching is done here, so that the sampler inside a plain BatchSampler can be reached.
        source: Any = loader._index_sampler
        self._batcher = (
            source if type(source) in (data.BatchSampler, StatefulBatchSampler) else None
        )
        self._sampler = source if self._batcher is None else source.sampler
        self._ahead: deque[tuple[Any, Any]] = deque()  # drawn, not taken: indexes and snapshot
        self._start: list[torch.Tensor] = []
        self._seeds: list[int] | None = None
        self._snapshot: Any = None  # after the last batch taken, be that in the pass before
        self._newest: Any = None  # after the last batch drawn
        self.taken = 0

    def begin(self, previous: "Order | None") -> None:
        if previous is not None:
            self._snapshot = self._newest = previous._newest
        # Torch's samplers use only torch's generators, and the global one only at first.
        if not type(self._sampler).__module__.startswith("torch."):
            self._seeds = _generators.draw_seeds()
        self._start = [g.get_state() for g in self._sources]
        self._open_at_start()

    def resume(self, saved: dict[str, Any]) -> None:
        self._start, self._seeds, self.taken = saved["start"], saved["seeds"], saved["taken"]
        self._snapshot = self._newest = saved["sampler"]
        with _generators.preserved(self._sources):
            if self._snapshot is not None and self.taken:
                self._open(self._snapshot)
            else:
                self.wind_up(self._snapshot)
                for generator, state in zip(self._sources, self._start, strict=True):
                    generator.set_state(state)
                self._open_at_start()
                for _ in range(self.taken):
                    if not self.has(0):
                        raise ValueError(
                            f"the loader's state is at batch {self.taken}, past its sampler's end"
                        )
                    self._ahead.popleft()
            # The generators were saved as these draws had left them.
            self.has(saved["ahead"] - 1)

    def wind_up(self, snapshot: Any) -> None:
        """Take a sampler from its state at a pass's last batch to where that pass left it."""
        if snapshot is not None:
            with _generators.preserved(self._sources):
                self._open(snapshot)
                self._draw()
            self._snapshot = self._newest = snapshot
            set_epoch(self._samplers, self._epoch)

    def state_dict(self) -> dict[str, Any]:
        return {
            "start": self._start,
            "seeds": self._seeds,
            "taken": self.taken,
            "ahead": len(self._ahead) + self._exhausted,
            "sampler": self._snapshot,
        }

    def has(self, ahead: int) -> bool:
        """Whether there is a batch `ahead` places after the next one."""
        while len(self._ahead) <= ahead:
            indexes = self._draw()
            if indexes is _NO_MORE:
                return False
            if self._stateful:
                self._newest = copy.deepcopy({k: v.state_dict() for k, v in self._stateful.items()})
                # A short batch ran the sampler to its end, where it may have rewound itself.
                short = self._batcher is not None and len(indexes) < self._batcher.batch_size
                self._newest["ended"] = short
            self._ahead.append((indexes, self._newest))
        return True

    def peek(self, ahead: int) -> Any:
        return self._ahead[ahead][0]

    def take(self) -> None:
        self._snapshot = self._ahead.popleft()[1]
        self.taken += 1

    def _open_at_start(self) -> None:
        self._open()
        if not self.has(0) and self._snapshot is not None:
            # Given the state from a pass's end, many samplers first finish that pass.
            self._open()
            self.has(0)

    def _open(self, snapshot: Any = None) -> None:
        snapshot = copy.deepcopy(snapshot) or {}
        if "sampler" in snapshot:
            self._sampler.load_state_dict(snapshot["sampler"])
        self._private = None if self._seeds is None else _generators.Private(self._seeds)
        iterator = self._privately(iter, self._sampler)
        if "iterator" in snapshot:
            iterator.load_state_dict(snapshot["iterator"])
        holders = {"sampler": self._sampler, "iterator": iterator}
        self._stateful = {k: v for k, v in holders.items() if isinstance(v, Stateful)}
        if self._stateful:
            self._private = None  # it is not replayed
        if "iterator" in self._stateful or not isinstance(iterator, Iterator):
            iterator = iter(iterator.__next__, _NO_MORE)  # its `__iter__` may rewind, or be missing
        self._batches: Iterator[Any] = iterator
        if self._batcher is not None:
            size, drop_last = self._batcher.batch_size, self._batcher.drop_last
            self._batches = iter(data.BatchSampler(iterator, size, drop_last))
        self._exhausted: bool = snapshot.get("ended", False)

    def _draw(self) -> Any:
        if self._exhausted:
            return _NO_MORE
        indexes = self._privately(next, self._batches, _NO_MORE)
        self._exhausted = indexes is _NO_MORE
        return indexes

    def _privately(self, function: Any, *arguments: Any) -> Any:
        if self._private is None:
            return function(*arguments)
        self._private.swap()
        try:
            return function(*arguments)
        finally:
            self._private.swap()
