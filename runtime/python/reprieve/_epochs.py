"""The loop over epochs.

An epoch's tail is the code after its loop over batches. A resume runs all of the tail, so a point
to resume from that is taken there must hold the state from before it.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import _reprieve
from _reprieve import UsageError

from reprieve._entries import Loader
from reprieve._hooks import Hooks
from reprieve._snapshot import Snapshot


class Epochs:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._contents = hooks.contents
        self._loader: Loader | None = None
        self._began: tuple[int, Any] | None = None  # the step, and _spent_iterator() then
        self._tail: tuple[int, Snapshot] | None = None
        self._save_at_end = False

    def follow(self, source: object) -> None:
        """Picks the loader whose end begins the tail."""
        found = [one for one in self._contents.loaders if source is None or one.source is source]
        if not found:
            raise UsageError(
                "epochs: a restart would repeat the steps of the interrupted epoch; put the loader "
                "in the run's state, or use steps()"
            )
        if source is None and len(found) > 1:
            raise UsageError(
                "epochs: the state has several loaders; give the one that you train on, as in "
                "run.epochs(n, loader)"
            )
        self._loader = found[0]

    def iterate(self, total: int) -> Iterator[int]:
        contents, cut_short = self._contents, False
        while contents.epoch < total and not _reprieve.finished():
            if cut_short:
                warnings.warn(
                    "reprieve: an epoch ended before its loader did, so a resume will not be "
                    "exact; for epochs of a fixed length, use run.steps()",
                    stacklevel=2,
                )
            for loader in contents.loaders:
                loader.prepare(contents.epoch)
            if self._loader and self._loader.is_ours:
                self._loader.source.on_exhausted = self._note_tail
            self._began = _reprieve.completed(), self._spent_iterator()
            yield contents.epoch
            if not _reprieve.completed() and not _reprieve.finished():
                raise UsageError(
                    "epochs: a whole epoch took no step, so nothing could be saved; call "
                    "run.step() after each step"
                )
            if self._began:
                cut_short = bool(self._loader and self._loader.is_ours and not self._tail)
                self.end(save=self._save_at_end or contents.epoch + 1 == total)

    def leave(self) -> None:
        self._began = self._tail = None
        self._save_at_end = False
        if self._loader and self._loader.is_ours:
            self._loader.source.on_exhausted = None

    def end(self, save: bool) -> None:
        self.leave()
        self._contents.epoch += 1
        if save:
            _reprieve.save(None)

    def _spent_iterator(self) -> Any:
        """For torchdata's loaders, which do not say when they run out."""
        theirs = self._loader and not self._loader.is_ours and self._loader.source
        iterator = getattr(theirs, "_iterator", None)
        return iterator if getattr(iterator, "_finished", False) else None

    def _before_tail(self) -> Snapshot | None:
        return self._tail[1] if self._tail and self._tail[0] == _reprieve.completed() else None

    def _note_tail(self) -> None:
        if not self._before_tail():
            self._tail = _reprieve.completed(), self._contents.snapshot().watch()

    def is_in_tail(self) -> bool:
        if not self._began:
            return False
        (step, then), now = self._began, self._spent_iterator()
        # With persistent workers, one iterator serves every pass.
        ran_out = now is not None and (now is not then or _reprieve.completed() > step)
        return ran_out or bool(self._before_tail())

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
