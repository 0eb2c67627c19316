"""One pass over a loader: how it starts, how it resumes, and the iterator that users hold."""

import os
import warnings
import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import data

from reprieve.torch import _generators
from reprieve.torch._borrowed import profiling, share_seed
from reprieve.torch._local import Local
from reprieve.torch._order import Order
from reprieve.torch._pool import Pool
from reprieve.torch._reader import END, Place, Terms

if TYPE_CHECKING:
    from reprieve.torch._loader import DataLoader


class Pass:
    """Continues the pass in `saved`, or starts the one after it, or after `previous`."""

    def __init__(
        self,
        loader: "DataLoader[Any]",
        epoch: int | None,
        previous: "Pass | None",
        saved: dict[str, Any] | None,
    ) -> None:
        stream = isinstance(loader.dataset, data.IterableDataset)
        self._order = None if stream else Order(loader, epoch)
        self._batch_size = loader.batch_size
        self.finished = False
        self.yielded = 0
        if saved is not None and not saved["finished"]:
            self._resume(epoch, saved)
        else:
            self._begin(loader, epoch, previous, saved)
        places = _places(loader, previous, saved)
        self._workers = loader.num_workers
        kind = Pool if loader.num_workers else Local
        self.source: Pool | Local = kind(loader, self._terms, self._order, places, _pins(loader))
        self.source.start(previous and previous.source)

    def state_dict(self) -> dict[str, Any]:
        return {
            "finished": self.finished,
            "yielded": self.yielded,
            "batch_size": self._batch_size,
            "workers": self._workers,
            "seed": self._terms.seed,
            "pipe_seed": self._terms.pipe_seed,
            "order": self._order and self._order.state_dict(),
            **self.source.state_dict(),
        }

    def _begin(
        self,
        loader: "DataLoader[Any]",
        epoch: int | None,
        previous: "Pass | None",
        saved: dict[str, Any] | None,
    ) -> None:
        # These draws are torch's own, in its order, so that equal seeds shuffle alike.
        pipe_seed = _pipe_seed(loader) if isinstance(loader.dataset, data.IterDataPipe) else None
        seed = torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
        self._terms = Terms(int(seed), pipe_seed, epoch)
        if self._order is not None:
            if saved is not None:
                self._order.wind_up(saved["order"]["sampler"])
            self._order.begin(previous._order if previous else None)

    def _resume(self, epoch: int | None, saved: dict[str, Any]) -> None:
        self._terms = Terms(saved["seed"], saved["pipe_seed"], epoch)
        self.yielded = saved["yielded"]
        if self._order is not None:
            self._order.resume(saved["order"])
        if "globals" in saved:
            _generators.restore(saved["globals"])


class Batches:
    """The loader keeps the pass for its state; the workers go when this iterator does."""

    def __init__(self, loader: "DataLoader[Any]", current: Pass) -> None:
        self._loader = loader
        self._pass = current
        self._name = type(loader.dataset).__name__
        self._release = weakref.finalize(self, _release, current, os.getpid())

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if profiling():
            # Profiling tools find the time spent on data by this prefix.
            with torch.profiler.record_function("enumerate(DataLoader)#reprieve.__next__"):
                return self._next()
        return self._next()

    def _next(self) -> Any:
        loader, current = self._loader, self._pass
        if current.finished:
            raise StopIteration
        what = f"batch {current.yielded} of {self._name}"
        batch = current.source.next(what, loader.timeout, loader.max_retries)
        if batch is not END:
            current.yielded += 1
            return batch
        if loader.on_exhausted is not None:
            loader.on_exhausted()
        current.finished = True
        self._release()
        raise StopIteration


def _places(
    loader: data.DataLoader[Any], previous: Pass | None, saved: dict[str, Any] | None
) -> list[Place]:
    """Where each copy of the dataset starts. Only copies that outlive a pass carry state on."""
    if saved is None and previous is not None and previous.finished and loader.persistent_workers:
        saved = previous.state_dict()
    if saved is not None and saved["workers"] == loader.num_workers:
        places = [Place.of(place) for place in saved["places"]]
        if not saved["finished"]:
            return places
        if loader.persistent_workers or not loader.num_workers:
            return [Place(state=place.state) for place in places]
    return [Place() for _ in range(max(loader.num_workers, 1))]


def _release(current: Pass, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child may collect its copy of the iterator
        current.source.release()


def _pins(loader: data.DataLoader[Any]) -> bool:
    if loader.pin_memory and not torch.accelerator.is_available():
        warnings.warn("pin_memory is set, but there is no accelerator", stacklevel=4)
        return False
    return loader.pin_memory


def _pipe_seed(loader: data.DataLoader[Any]) -> int:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    group = torch.distributed.new_group(backend="gloo") if distributed else None
    return int(share_seed(loader.generator, group))
