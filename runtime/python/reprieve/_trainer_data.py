"""The place in a Trainer's data.

Trainer's own resume skips batches, which does not repeat what samplers, collators and workers drew.
So our loader goes inside Accelerate's.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from accelerate import data_loader  # type: ignore[import-untyped, unused-ignore]
from torch.utils import data

from reprieve import _generators
from reprieve._frameworks import rebuilt, refuse
from reprieve.torch import DataLoader


class Lookahead(DataLoader[Any]):
    """Accelerate reads one batch ahead, so `mark` is the state from before the newest read."""

    mark: dict[str, Any] | None = None
    _resumed: Iterator[Any] | None = None

    def __iter__(self) -> Any:
        resumed, self._resumed = self._resumed, None
        return resumed or self._marking(super().__iter__())

    def _marking(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            self.mark = {"loader": self.state_dict()}
            if not self.num_workers:
                self.mark["generators"] = _generators.get()
            try:
                yield next(batches)
            except StopIteration:
                return

    @contextlib.contextmanager
    def resumed(self, outer: Any, epoch: int, mark: dict[str, Any]) -> Iterator[None]:
        """Repeats the newest read, and has the next iterator go on from it."""
        outer.set_epoch(epoch)
        unsharded = getattr(self.batch_sampler, "batch_sampler", None)
        if unsharded is not None and hasattr(unsharded, "set_epoch"):
            unsharded.set_epoch(epoch)
        self.load_state_dict(mark["loader"])
        batches = iter(self)
        if "generators" in mark:
            _generators.put(mark["generators"])
        self._resumed = itertools.chain(list(itertools.islice(batches, 1)), batches)
        try:
            yield
        finally:
            self._resumed = None


def _holds_plain_loader(outer: Any) -> bool:
    return type(outer) is data_loader.DataLoaderShard and (
        type(outer.base_dataloader) is data.DataLoader
    )


def for_training(outer: Any) -> Lookahead:
    dispatches = type(outer) is data_loader.DataLoaderDispatcher
    refuse(
        {
            'rank 0 reads for all; set accelerator_config={"dispatch_batches": False}': dispatches,
            "get_train_dataloader() must give torch's DataLoader, prepared by the accelerator": (
                not dispatches and not _holds_plain_loader(outer)
            ),
        }
    )
    sampler = outer.get_sampler()
    if isinstance(sampler, data_loader.SeedableRandomSampler) and sampler.generator is None:
        sampler.generator = torch.Generator()  # or it would have one to save, and none to load
    loader = outer.base_dataloader = rebuilt(outer.base_dataloader, Lookahead)
    return loader


def for_evaluation(outer: Any) -> Any:
    """Torch's workers die of SIGTERM, and persistent ones draw a seed only at their first pass."""
    if _holds_plain_loader(outer):
        outer.base_dataloader = rebuilt(outer.base_dataloader, DataLoader)
    return outer
