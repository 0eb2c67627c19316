"""One worker process, as the trainer sees it.

Each has a connection of its own, because a process killed while it writes to a shared queue takes
the queue with it. Only helper threads touch the connection, so no worker can block the trainer.
Torch is not told the process ids, so its SIGCHLD handler has nothing to raise.
"""

import contextlib
import multiprocessing.connection
import multiprocessing.resource_tracker
import multiprocessing.util
import pickle
import queue
import signal
import threading
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from reprieve.torch._borrowed import ExceptionWrapper, pin_memory
from reprieve.torch._serve import SURVIVED, Begin, Reply, Setup, serve
from reprieve.torch._wire import Wire

_GRACE_S = 1.0  # for a dismissed worker to finish its batch and leave


class Worker:
    """Starts the process. It ends with `close`, with this object, or with the interpreter."""

    def __init__(self, context: Any, setup: Setup, pin_device: int | None) -> None:
        near_end, far_end = multiprocessing.connection.Pipe()
        self._wire = Wire(near_end)
        self._process: BaseProcess = context.Process(
            target=serve, args=(far_end, setup), daemon=True
        )
        with far_end:
            _start_shielded(self._process, context.get_start_method())
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=target, args=(self._wire, *arguments), daemon=True)
            for target, *arguments in (
                (_send, self._requests),
                (_receive, self._replies, pin_device),
            )
        ]
        self._unanswered_begins = 0
        self.used = False
        # This runs before multiprocessing's own exit, which would send SIGTERM and wait for ever.
        self.close = multiprocessing.util.Finalize(
            self, _close, (self._process, self._wire, self._requests), exitpriority=10
        )

    def begin(self, request: Begin) -> None:
        if not self.used:
            self.used = True
            for thread in self._threads:
                thread.start()
        self._unanswered_begins += 1
        self.send(request)

    def send(self, request: Any) -> None:
        self._requests.put(pickle.dumps(request))

    def receive(self, wait_s: float) -> Reply | None:
        """The next reply of the current pass, or None if there is none yet."""
        try:
            while True:
                reply = self._replies.get(timeout=wait_s)
                if reply.kind == "begun":
                    self._unanswered_begins -= 1
                elif reply.kind == "lost" or not self._unanswered_begins:
                    return reply
                wait_s = 0
        except queue.Empty:
            # A child of the worker may be holding the connection open.
            return None if not wait_s or self._process.is_alive() else Reply("lost")

    def dismiss(self) -> None:
        """Ask it to leave, so that several can do so at once before `close` waits for each."""
        self._wire.hang_up()

    def kill(self) -> str:
        """End it now, and say how it ended."""
        self._process.kill()
        self.close()
        code = self._process.exitcode
        how = f"signal {-code}" if code and code < 0 else f"exit code {code}"
        return f"(pid {self._process.pid}) died with {how}"


def _start_shielded(process: BaseProcess, method: str) -> None:
    """Hold back signals until the child has its handlers."""
    if method == "spawn":
        multiprocessing.resource_tracker.ensure_running()  # its first start unblocks SIGTERM
    # A fork server would pass the mask on to children that are not ours.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, () if method == "forkserver" else SURVIVED)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _send(wire: Wire, requests: "queue.SimpleQueue[bytes | None]") -> None:
    with contextlib.suppress(OSError):
        while (request := requests.get()) is not None:
            wire.connection.send_bytes(request)


def _receive(wire: Wire, replies: "queue.SimpleQueue[Reply]", pin_device: int | None) -> None:
    try:
        if pin_device is not None:
            torch.set_num_threads(1)  # for this thread only
            torch.accelerator.set_device_index(pin_device)
        while True:
            reply = wire.receive()
            if pin_device is not None and reply.kind == "batch":
                reply = reply._replace(value=pin_memory(reply.value))
            replies.put(reply)
            del reply  # the trainer decides when its memory goes
    except EOFError:
        replies.put(Reply("lost"))
    except Exception:
        replies.put(Reply("broken", ExceptionWrapper(where="while receiving a worker's batch")))
        replies.put(Reply("lost"))  # the reply above may belong to a pass that was left


def _close(process: BaseProcess, wire: Wire, requests: "queue.SimpleQueue[bytes | None]") -> None:
    wire.hang_up()
    requests.put(None)
    process.join(_GRACE_S)
    process.kill()
    process.join(_GRACE_S)  # bounded: a process in uninterruptible I/O outlasts SIGKILL
