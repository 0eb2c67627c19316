"""A batch for each step, across epochs."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from _reprieve import UsageError

from reprieve import _fetch
from reprieve._entries import Loader


class Batches:
    def __init__(self, loaders: list[Loader]) -> None:
        self._loaders = loaders
        self._passes: dict[str, Iterator[Any]] = {}

    def source_for(self, loader: Iterable[Any]) -> Callable[[int], Any]:
        for entry in self._loaders:
            if entry.source is loader:
                return lambda step: self._next(entry)
        if isinstance(loader, Sequence) and loader:
            return lambda step: loader[step % len(loader)]
        raise UsageError(
            "steps: a restart would begin this loader again; give a reprieve.torch.DataLoader that "
            "is in the run's state, or a list that is not empty"
        )

    def _begin_pass(self, loader: Loader) -> Iterator[Any]:
        loader.prepare(loader.epoch)
        self._passes[loader.path] = iter(loader.source)
        return self._passes[loader.path]

    def _next(self, loader: Loader) -> Any:
        _fetch.between_steps = True
        try:
            batches = self._passes.get(loader.path)
            with contextlib.suppress(StopIteration):
                return next(self._begin_pass(loader) if batches is None else batches)
            loader.epoch += 1
            with contextlib.suppress(StopIteration):
                return next(self._begin_pass(loader))
            raise UsageError(f'steps: "{loader.path}" has no batches')
        finally:
            _fetch.between_steps = False
