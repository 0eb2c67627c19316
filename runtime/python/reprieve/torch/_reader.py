"""The dataset's side of a pass: one copy of the dataset, in a worker or in the trainer."""

import dataclasses
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import data
from torch.utils.data.graph_settings import apply_random_seed

from reprieve.torch._borrowed import IterableFetcher, MapFetcher, Stateful
from reprieve.torch._order import set_epoch

END = object()  # in place of a batch: there are no more
REPLAYED = object()  # in place of a batch: one that was delivered before has been read again


@dataclasses.dataclass
class Place:
    """How far one copy of the dataset has got, counting only batches that were delivered."""

    count: int = 0
    ended: bool = False
    state: bytes | None = None  # pickled: that freezes it, and few are ever looked at
    state_count: int = 0  # `count` when `state` was taken; at 0 it is from before this pass

    def state_dict(self) -> dict[str, Any]:
        return {**vars(self), "state": self.state and pickle.loads(self.state)}

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Place":
        return cls(**{**saved, "state": saved["state"] and pickle.dumps(saved["state"])})

    def record(self, state: bytes | None) -> None:
        if state is not None:
            self.state, self.state_count = state, self.count


@dataclasses.dataclass
class Recipe:
    """What turns indexes into a batch."""

    dataset: Any
    batched: bool
    collate: Callable[[Any], Any]
    drop_last: bool
    stream_indexes: list[None] | None  # what to ask of an iterable dataset for one batch

    @classmethod
    def of(cls, loader: data.DataLoader[Any]) -> "Recipe":
        indexes = None if loader.batch_size is None else [None] * loader.batch_size
        return cls(
            loader.dataset, loader._auto_collation, loader.collate_fn, loader.drop_last, indexes
        )

    @property
    def stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)


@dataclasses.dataclass(frozen=True)
class Terms:
    """What every copy of the dataset is told about a pass."""

    seed: int
    pipe_seed: int | None  # a DataPipe shuffles alike on all ranks
    epoch: int | None


class Reader:
    """Reads batches from `place` on, once `to_replay` of them have been passed to `replay`."""

    def __init__(self, recipe: Recipe, terms: Terms, place: Place, *, restore: bool) -> None:
        self._recipe = recipe
        self._stream = recipe.stream
        dataset = recipe.dataset
        state = pickle.loads(place.state) if restore and place.state else {}
        if "dataset" in state:
            dataset.load_state_dict(state["dataset"])
            if not place.state_count:
                set_epoch([dataset], terms.epoch)
        if terms.pipe_seed is not None:
            apply_random_seed(dataset, torch.Generator().manual_seed(terms.pipe_seed))
        self._open()
        if "iterator" in state and place.state_count:
            self._fetcher.dataset_iter.load_state_dict(state["iterator"])
        self._fetcher.ended = place.ended
        self._at_start = not (place.state_count or place.ended)
        self.to_replay = place.count - place.state_count if self._stream and not place.ended else 0

    @property
    def ended(self) -> bool:
        return bool(self._fetcher.ended)

    @property
    def stateful(self) -> bool:
        return bool(self._holders)

    def read(self, indexes: Any) -> Any:
        """The next batch, or END. An iterable dataset has no use for `indexes`."""
        if not self._stream:
            return self._fetcher.fetch(indexes)
        at_start, self._at_start = self._at_start, False
        try:
            return self._fetcher.fetch(self._recipe.stream_indexes)
        except StopIteration:
            self._fetcher.ended = True
        if at_start and "dataset" in self._holders:
            # Given the state from a pass's end, many datasets first finish that pass.
            self._open()
            return self.read(indexes)
        return END

    def replay(self) -> Any:
        if self.read(None) is END:
            raise ValueError("the dataset ended before the place that the loader had reached")
        self.to_replay -= 1
        return REPLAYED

    def snapshot(self) -> bytes | None:
        if not self._holders:
            return None
        return pickle.dumps({name: holder.state_dict() for name, holder in self._holders.items()})

    def _open(self) -> None:
        recipe = self._recipe
        kind = IterableFetcher if self._stream else MapFetcher
        self._fetcher: Any = kind(recipe.dataset, recipe.batched, recipe.collate, recipe.drop_last)
        holders = {
            "dataset": recipe.dataset,
            "iterator": self._fetcher.dataset_iter if self._stream else None,
        }
        self._holders: dict[str, Any] = {
            name: holder for name, holder in holders.items() if isinstance(holder, Stateful)
        }
