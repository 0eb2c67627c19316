"""The loader that users see."""

import copy
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch.utils import data

from reprieve.torch import _order
from reprieve.torch._borrowed import StatefulDataLoader
from reprieve.torch._pass import Batches, Pass

_T_co = TypeVar("_T_co", covariant=True)
_FORMAT = 1


class DataLoader(StatefulDataLoader[_T_co]):
    """A `torch.utils.data.DataLoader` that resumes exactly and replaces failed workers.

    `timeout` is the seconds to wait for one batch, or 0 for no limit. A batch that is late, or
    whose worker died, is tried again `max_retries` times; then `reprieve.FetchTimeout` is raised.
    """

    def __init__(
        self,
        dataset: data.Dataset[_T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: data.Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: data.Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        max_retries: int = 3,
    ) -> None:
        if max_retries < 0:
            raise ValueError("max_retries option should be non-negative")
        indexed: Any = None if isinstance(dataset, data.IterableDataset) else dataset
        if shuffle and indexed is not None and sampler is None and batch_sampler is None:
            # torchdata's own sampler would shuffle differently from torch's.
            sampler, shuffle = data.RandomSampler(indexed, generator=generator), False
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")  # torchdata calls it
            super().__init__(
                dataset,
                batch_size,
                shuffle,
                sampler,
                batch_sampler,
                num_workers,
                collate_fn,
                pin_memory,
                drop_last,
                timeout,
                worker_init_fn,
                multiprocessing_context,
                generator,
                prefetch_factor=prefetch_factor,
                persistent_workers=persistent_workers,
                pin_memory_device=pin_memory_device,
            )
        self.in_order = in_order  # a permission that is never used
        self.max_retries = max_retries
        # Called just before a pass raises StopIteration, while the pass is not yet over.
        self.on_exhausted: Callable[[], None] | None = None
        self._epoch: int | None = None
        self._pass: Pass | None = None
        self._saved: dict[str, Any] | None = None  # loaded, and not yet resumed

    def __iter__(self) -> Any:
        self._pass = Pass(self, self._epoch, self._pass, self._saved)
        self._saved = None
        return Batches(self, self._pass)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has this loader's position, but neither its workers nor its run."""
        saved = self.state_dict()["pass"]
        return {**vars(self), "_pass": None, "_saved": saved, "on_exhausted": None}

    def set_epoch(self, epoch: int) -> None:
        """Tell the samplers and the dataset, where they have a `set_epoch`."""
        self._epoch = epoch
        _order.set_epoch([*_order.samplers(self), self.dataset], epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that the newest iterator delivered."""
        return {
            "format": _FORMAT,
            "generators": [generator.get_state() for generator in _order.own_generators(self)],
            "pass": copy.deepcopy(self._pass.state_dict() if self._pass else self._saved),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next iterator continue from there."""
        if state_dict.get("format") != _FORMAT:
            raise ValueError("not the state of a reprieve.torch.DataLoader of this version")
        generators, saved = _order.own_generators(self), state_dict["pass"]
        if len(generators) != len(state_dict["generators"]):
            raise ValueError("the loader's state was saved with other `generator` arguments")
        if saved is not None and not saved["finished"]:
            self._check_fits(saved)
        for generator, state in zip(generators, state_dict["generators"], strict=True):
            generator.set_state(state)
        self._pass, self._saved = None, copy.deepcopy(saved)

    def _check_fits(self, saved: dict[str, Any]) -> None:
        settings = [("batch_size", saved["batch_size"], self.batch_size)]
        if saved["order"] is None or any(place["state"] for place in saved["places"]):
            settings.append(("num_workers", saved["workers"], self.num_workers))
        for name, then, now in settings:
            if then != now:
                raise ValueError(
                    f"a pass begun with {name}={then} cannot continue with {name}={now}"
                )
