"""The loop over epochs.

An epoch's tail is the code after its loop over batches. A resume runs all of the tail, so a point
to resume from that is taken there must hold the state from before it.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import _reprieve

from reprieve._hooks import Hooks
from reprieve._snapshot import Snapshot


class Epochs:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._contents = hooks.contents
        self._began: tuple[int, list[Any]] | None = None  # the step, and the loaders' iterators
        self._tail: tuple[int, Snapshot] | None = None
        self._save_at_end = False

    def iterate(self, total: int) -> Iterator[int]:
        contents = self._contents
        while contents.epoch < total and not _reprieve.finished():
            for loader in contents.loaders:
                loader.set_epoch(contents.epoch)
                if loader.is_ours:
                    loader.source.on_exhausted = self._note_tail
            self._began = _reprieve.completed(), self._iterators()
            yield contents.epoch
            if self._began:
                self.end(save=self._save_at_end or contents.epoch + 1 == total)

    def leave(self) -> None:
        self._began = self._tail = None
        self._save_at_end = False
        for loader in self._contents.loaders:
            if loader.is_ours:
                loader.source.on_exhausted = None

    def end(self, save: bool) -> None:
        self.leave()
        self._contents.epoch += 1
        if save:
            _reprieve.save(None)

    def _iterators(self) -> list[Any]:
        """Those of torchdata's loaders, which do not say when they run out."""
        others = (loader for loader in self._contents.loaders if not loader.is_ours)
        return [getattr(loader.source, "_iterator", None) for loader in others]

    def _before_tail(self) -> Snapshot | None:
        return self._tail[1] if self._tail and self._tail[0] == _reprieve.completed() else None

    def _note_tail(self) -> None:
        if not self._before_tail():
            self._tail = _reprieve.completed(), self._contents.snapshot().watch()

    def is_in_tail(self) -> bool:
        if not self._began:
            return False
        step, iterators = self._began
        return bool(self._before_tail()) or any(
            getattr(now, "_finished", False) and (now is not then or _reprieve.completed() > step)
            for now, then in zip(self._iterators(), iterators, strict=True)
        )

    @contextlib.contextmanager
    def resume_point(self) -> Iterator[bool]:
        """Gives False if there is none until the epoch ends, and then has it saved there."""
        earlier = self._before_tail()
        if self.is_in_tail() and not (earlier and earlier.is_intact()):
            self._save_at_end = True
            yield False
            return
        self._hooks.earlier = earlier
        try:
            yield True
        finally:
            self._hooks.earlier = None
