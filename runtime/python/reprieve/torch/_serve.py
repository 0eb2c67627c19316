"""What runs inside a worker process."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from reprieve.torch import _generators
from reprieve.torch._borrowed import ExceptionWrapper, explain_crashes, set_worker_info
from reprieve.torch._order import set_epoch
from reprieve.torch._reader import END, Place, Reader, Recipe, Terms
from reprieve.torch._wire import Wire

# Slurm and terminals send these to every process. What they mean is for the trainer to decide.
SURVIVED = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
_PARENT_CHECK_S = 0.5


class Setup(NamedTuple):
    recipe: Recipe
    id: int
    workers: int
    seed: int
    init: Callable[[int], None] | None
    persistent: bool


class Begin(NamedTuple):
    """Starts a pass. Any other request is a batch's number and its indexes."""

    terms: Terms
    place: Place
    restore: bool


class Reply(NamedTuple):
    kind: str  # begun, replayed, broken or lost; to a request for a batch: batch, error or end
    value: Any = None
    state: bytes | None = None
    ended: bool = False


def serve(connection: Connection, setup: Setup) -> None:
    """Answer requests until the trainer hangs up."""
    explain_crashes()  # such as a full /dev/shm
    signal.set_wakeup_fd(-1)
    for number in SURVIVED:
        # Not SIG_IGN, which programs that the dataset starts would inherit.
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    threading.Thread(target=_die_with_parent, args=(os.getppid(),), daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SURVIVED)
    torch.set_num_threads(1)
    with contextlib.suppress(EOFError, ConnectionError):
        _Server(connection, setup).run()


def _die_with_parent(parent_pid: int) -> None:
    # The connection cannot tell: other children hold its far end, and a stuck worker never looks.
    parent = multiprocessing.parent_process()
    while parent is not None and parent.is_alive() and os.getppid() == parent_pid:
        parent.join(_PARENT_CHECK_S)
    os._exit(1)


class _Server:
    def __init__(self, connection: Connection, setup: Setup) -> None:
        self._wire = Wire(connection)
        self._setup = setup
        self._init = setup.init
        self._reader: Reader | None = None
        self._seed(setup.seed)

    def run(self) -> None:
        while True:
            request = pickle.loads(self._wire.connection.recv_bytes())
            if isinstance(request, Begin):
                self._wire.send(Reply("begun"))
                self._answer("broken", self._begin, request)
                while self._reader is not None and self._reader.to_replay:
                    self._answer("broken", self._replay, self._reader)
            elif self._reader is not None:
                self._answer("error", self._read, self._reader, *request)

    def _answer(self, failure: str, work: Callable[..., Reply | None], *arguments: Any) -> None:
        try:
            reply = work(*arguments)
            if reply is not None:
                self._wire.send(reply)
        except Exception:
            error = ExceptionWrapper(where=f"in DataLoader worker process {self._setup.id}")
            self._wire.send(Reply(failure, error))
            if failure == "broken":
                self._reader = None

    def _seed(self, seed: int) -> None:
        setup = self._setup
        self._pass_seed = seed
        torch.manual_seed(seed + setup.id)  # for accelerators
        _generators.seed(seed + setup.id, 0)
        set_worker_info(setup.id, setup.workers, seed + setup.id, setup.recipe.dataset)

    def _begin(self, request: Begin) -> None:
        init, self._init = self._init, None
        if init is not None:
            init(self._setup.id)
        if self._setup.persistent:
            # A worker that has seen earlier passes must draw what its replacement would.
            self._seed(request.terms.seed)
            set_epoch([self._setup.recipe.dataset], request.terms.epoch)
        self._reader = Reader(
            self._setup.recipe, request.terms, request.place, restore=request.restore
        )
        # A stream with no state is replayed from its start, generators and all.
        self._seed_batches = self._reader.stateful or not self._setup.recipe.stream

    def _replay(self, reader: Reader) -> Reply:
        reader.replay()
        return Reply("replayed")

    def _read(self, reader: Reader, number: int, indexes: Any) -> Reply:
        if self._seed_batches:
            _generators.seed(self._pass_seed, number + 1)
        batch = reader.read(indexes)
        if batch is END:
            return Reply("end", None, reader.snapshot(), True)
        return Reply("batch", batch, reader.snapshot(), reader.ended)
