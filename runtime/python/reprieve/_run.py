"""The run, as a training loop sees it."""

import contextlib
import datetime
import functools
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self, TypeVar, overload

import _reprieve
from _reprieve import MismatchError, Stopped, UsageError

from reprieve import _arguments, _generators
from reprieve._agreement import Nccl, chosen_vote
from reprieve._batches import Batches
from reprieve._epochs import Epochs
from reprieve._hooks import Hooks
from reprieve._snapshot import Contents, Restore

Batch = TypeVar("Batch")
Hook = TypeVar("Hook", bound=Callable[[], object])


def _torch_ranks() -> dict[str, int]:
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return {"rank": dist.get_rank(), "world_size": dist.get_world_size()}
    return {}


class Save:
    """A save whose state has been copied."""

    def __init__(self, run: "Run", deferred: bool) -> None:
        self._run = run
        self._deferred_in = run.epoch if deferred else None

    def wait(self) -> None:
        """Returns once all saves begun so far are durable, and raises if the last one failed."""
        if self._deferred_in == self._run.epoch:
            raise UsageError(
                "wait: the state has changed since this epoch's last step, so the save begins "
                "when the epoch ends; save right after the loop over batches"
            )
        if self._run._is_open:
            _reprieve.wait()


class Run:
    """Entering restores the newest whole checkpoint, and leaving normally saves.

    docs/python.md describes the arguments, and docs/settings.md the settings.
    """

    directory: Path
    rank: int
    world_size: int

    def __init__(
        self,
        directory: str | os.PathLike[str],
        state: Mapping[str, Any] | None = None,
        *,
        config: object = None,
        allow_change: str | Iterable[str] = (),
        replicated: str | Iterable[str] = (),
        on_save: Callable[[int, str], object] | None = None,
        on_stop: Callable[[], object] | None = None,
        completed: int | None = None,
        agree: Literal["link", "nccl"] | Nccl = "link",
        **settings: object,
    ) -> None:
        if not isinstance(state, Mapping | None):
            raise UsageError('state is a dict of names, such as {"model": model}')
        self._pattern = _arguments.directory(directory)
        self._settings = {key: value for key, value in settings.items() if value is not None}
        self._contents = Contents(
            {} if state is None else state,
            config,
            _arguments.names(allow_change, "allow_change"),
            _arguments.names(replicated, "replicated"),
        )
        if on_save is not None:
            _arguments.check_hook(on_save, "on_save", "step", "reasons")
        if completed is not None:
            completed = _arguments.count(completed, "completed")
        self._hooks = Hooks(self._contents, on_save)
        if on_stop is not None:
            self.on_stop(on_stop)
        self._epochs = Epochs(self._hooks)
        self._given_step = completed
        self._vote = chosen_vote(agree)
        self._is_open = False
        self._completed = completed or 0
        self._finished = False
        self._timed_phase: str | None = None
        self._restored_step = 0
        self.resumed = False

    def __enter__(self) -> Self:
        if self._is_open:
            raise UsageError("this run is open already")
        settings = self._settings
        if not settings.keys() & {"rank", "world_size"}:
            settings = _torch_ranks() | settings
        words = tuple(f"{key}={_arguments.text(value)}" for key, value in settings.items())
        interruptible = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        _reprieve.open(self._pattern, words, self._hooks, interruptible)
        self._is_open = True
        self._cut, self._hooks.has_stopped = [-1], False
        try:
            self._restore()
        except BaseException as error:
            # A requeue would only meet the same mismatch again.
            self._close("quit" if isinstance(error, MismatchError) else _way_out(error))
            raise
        self._batches = Batches(self._contents.loaders)
        return self

    def _restore(self) -> None:
        directory, self.rank, self.world_size, _ = _reprieve.facts()
        self.directory = Path(directory)
        if self._vote:
            self._vote.attach()
        restore = Restore(self._contents, self.rank, self.world_size)
        _reprieve.restore(restore.read, self._given_step)
        restore.apply()
        self._restored_step = _reprieve.completed()
        self.resumed = _reprieve.facts()[3] or self._restored_step > 0

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not self._is_open:
            return
        _reprieve.require_idle()
        if error is None and self._cut == [self.completed] and not self._hooks.has_stopped:
            step = self.completed
            self._close("quit")
            warnings.warn(
                f"an exception cut the loop short after {step} steps, so the state may hold part "
                "of a step and is not saved; to keep it, call run.step() where you catch that",
                stacklevel=2,
            )
            return
        try:
            if error is None and self._epochs.is_in_tail():
                self._epochs.end(save=True)
        except BaseException as failure:
            error = failure
            raise
        finally:
            self._close("save" if error is None else _way_out(error))

    def _close(self, how: Literal["save", "quit", "abandon"]) -> None:
        self._completed, self._finished = _reprieve.completed(), _reprieve.finished()
        self._hooks.saved_step = 0
        self._is_open = False
        self._batches = Batches([])
        self._epochs.leave()
        _reprieve.close(how)

    def _require_open(self, call: str) -> None:
        if not self._is_open:
            raise UsageError(f"{call}: the run is not open; use it inside `with`")

    @property
    def values(self) -> dict[str, Any]:
        """Saved and restored with the state, for values that get rebound."""
        return self._contents.values

    @property
    def completed(self) -> int:
        """Steps completed, over all restarts."""
        return (
            _reprieve.completed() if self._is_open else max(self._completed, self._hooks.saved_step)
        )

    @property
    def epoch(self) -> int:
        """Epochs that epochs() has completed."""
        return self._contents.epoch

    @property
    def finished(self) -> bool:
        """Whether finish() has been called, in this run or before a restart."""
        return _reprieve.finished() if self._is_open else self._finished

    @property
    def stop_pending(self) -> bool:
        """True once a stop is on its way. Ranks may learn that at different times."""
        return self._is_open and _reprieve.stop_pending()

    def step(self) -> None:
        """Ends a step. At a stop, it commits, runs the hooks and raises Stopped."""
        if not self._is_open:
            self._require_open("step")
        _reprieve.step()

    @overload
    def steps(self, total: float) -> Iterator[int]: ...
    @overload
    def steps(self, total: float, loader: Iterable[Batch]) -> Iterator[tuple[int, Batch]]: ...
    def steps(self, total: float, loader: Iterable[Any] | None = None) -> Iterator[Any]:
        """The steps still to do, each with a batch if there is a loader."""
        self._require_open("steps")
        total = _arguments.count(total, "steps")
        batch_for = None if loader is None else self._batches.source_for(loader)
        if total >= self._restored_step:
            self._rewind_generators()
        steps = iter(functools.partial(_reprieve.next, self._hooks, total), None)
        if batch_for is None:
            return _reprieve.Loop(steps, self._cut)
        return _reprieve.Loop(((step, batch_for(step)) for step in steps), self._cut)

    def _rewind_generators(self) -> None:
        """Undoes what the program drew between entering and its loop, as it did the first time."""
        restored, self._contents.generators = self._contents.generators, None
        if restored and self.completed == self._restored_step:
            _generators.put(restored)

    def epochs(self, total: float, loader: Iterable[Any] | None = None) -> Iterator[int]:
        """The epochs still to do, from the interrupted one. Call step() after each step.

        If the state has several loaders, `loader` is the one whose pass makes an epoch.
        """
        self._require_open("epochs")
        total = _arguments.count(total, "epochs")
        self._epochs.follow(loader)
        if total >= self.epoch:
            self._rewind_generators()
        return _reprieve.Loop(self._epochs.iterate(total), self._cut)

    def save(self, tag: str | None = None) -> Save:
        """Saves on all ranks, and returns once the state may change again.

        With no tag, call it right after step(). A tagged save may be made anywhere; it is kept,
        and never resumed from.
        """
        self._require_open("save")
        tag = _arguments.tag(tag, "save")
        with (
            self._epochs.resume_point() if tag is None else contextlib.nullcontext(True) as possible
        ):
            if possible:
                _reprieve.save(tag)
        return Save(self, deferred=not possible)

    @contextlib.contextmanager
    def phase(
        self,
        name: str,
        *,
        timeout: str | float | datetime.timedelta | None = None,
        save: bool = True,
    ) -> Iterator[None]:
        """Long work with no steps. It saves first, on all ranks, unless `save` is false."""
        self._require_open("phase")
        if timeout is not None and self._timed_phase is not None:
            raise UsageError(
                f'phase "{name}": "{self._timed_phase}" is around it; give only one a timeout'
            )
        with self._epochs.resume_point() if save else contextlib.nullcontext(False) as possible:
            _reprieve.phase(
                str(name), None if timeout is None else _arguments.text(timeout), possible
            )
        if timeout is None and self._timed_phase is not None:
            yield  # to end this one would lift the timeout of the one around it
            return
        self._timed_phase = None if timeout is None else name
        try:
            yield
        finally:
            self._timed_phase = None
            _reprieve.end_phase()

    def finish(self) -> None:
        """Saves on all ranks and records an early end, so that a restart does nothing."""
        self._require_open("finish")
        if self._epochs.is_in_tail():
            self._epochs.end(save=False)
        _reprieve.finish()

    def request_save(self) -> None:
        """Has all ranks save at a coming step. Any one rank may ask, from any thread."""
        self._require_open("request_save")
        _reprieve.request(False)

    def request_stop(self) -> None:
        """The same, and then they raise Stopped. The job is not requeued."""
        self._require_open("request_stop")
        _reprieve.request(True)

    def on_stop(self, hook: Hook) -> Hook:
        """Adds a hook that runs once at a stop, after the commit. Serves as a decorator."""
        _arguments.check_hook(hook, "on_stop")
        self._hooks.on_stop.append(hook)
        return hook


def _way_out(error: BaseException) -> Literal["quit", "abandon"]:
    """Only a failure may get the job requeued."""
    wished = isinstance(error, SystemExit) and not error.code
    return "quit" if wished or isinstance(error, KeyboardInterrupt | Stopped) else "abandon"
