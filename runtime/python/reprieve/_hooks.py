"""What the runtime calls back, on the training thread."""

import contextlib
import sys
import traceback
from collections.abc import Callable

import _reprieve
from _reprieve import StorageError

from reprieve._snapshot import Contents, Snapshot
from reprieve._tree import no_collections


class Hooks:
    def __init__(self, contents: Contents, on_save: Callable[[int, str], object] | None) -> None:
        self.contents = contents
        self.on_save = on_save
        self.on_stop: list[Callable[[], object]] = []
        self.earlier: Snapshot | None = None  # to be saved instead of the state as it is now
        self.saved_step = 0
        self.has_stopped = False

    @no_collections()
    def collect(self) -> object:
        """Gives what owns the registered memory."""
        return (self.earlier or self.contents.snapshot()).register()

    def save(self, reasons: str) -> None:
        self.saved_step = _reprieve.completed()
        try:
            if self.on_save:
                self.on_save(self.saved_step, reasons)
        except OSError as error:
            # As when our own write fails: it is logged, and training goes on.
            raise StorageError(f"on_save raised {error!r}") from error

    def stop(self) -> None:
        self.has_stopped = True
        for hook in self.on_stop:
            try:
                hook()
            except (Exception, SystemExit):  # an exit would hide the stop, and skip the others
                traceback.print_exc()
        # The requeue that follows may end this process before Python has shut down.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
