"""Sends a worker's reply together with the descriptors of its tensors' shared memory.

Left alone, the receiver would call back to the worker for each one. That costs more than the rest
of a small batch, and loses finished batches when their worker dies.
"""

import contextlib
import io
import multiprocessing.context
import os
import pickle
import socket
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

_FDS_PER_MESSAGE = 250  # Linux takes 253
_received = threading.local()


class _Slot:
    """Stands for a descriptor in the pickle."""

    def __init__(self, index: int) -> None:
        self._index = index

    def detach(self) -> int:
        return int(_received.fds.pop(self._index))


class _Collector(list[int]):
    """Takes the part of a process being spawned, to which multiprocessing hands descriptors."""

    DupFd = _Slot

    def duplicate_for_child(self, fd: int) -> int:
        self.append(os.dup(fd))
        return len(self) - 1


class Wire:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        self._socket.setblocking(True)  # whatever the program's default timeout

    def __del__(self) -> None:
        self._socket.close()

    def send(self, value: Any) -> None:
        """Sends nothing if `value` cannot be pickled."""
        fds, message = _Collector(), io.BytesIO()
        try:
            multiprocessing.context.set_spawning_popen(fds)  # type: ignore[arg-type]
            try:
                ForkingPickler(message).dump(value)
            finally:
                multiprocessing.context.set_spawning_popen(None)
            message.write(len(fds).to_bytes(4))  # unpickling stops before this
            self.connection.send_bytes(message.getbuffer())
            for first in range(0, len(fds), _FDS_PER_MESSAGE):
                socket.send_fds(self._socket, [b"."], fds[first : first + _FDS_PER_MESSAGE])
        finally:
            for fd in fds:
                os.close(fd)

    def receive(self) -> Any:
        """Raises EOFError once the other end has gone, even in the middle of a message."""
        fds = _received.fds = dict[int, int]()
        try:
            return pickle.loads(self._read(fds))
        finally:
            for fd in fds.values():
                os.close(fd)

    def hang_up(self) -> None:
        """Unlike closing, this gets through although later forks hold copies of this end."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self, fds: dict[int, int]) -> bytes:
        try:
            message = self.connection.recv_bytes()
            while len(fds) < int.from_bytes(message[-4:]):
                mark, more, flags, _ = socket.recv_fds(self._socket, 1, _FDS_PER_MESSAGE)
                fds.update(enumerate(more, len(fds)))
                if flags & socket.MSG_CTRUNC:
                    raise RuntimeError("too many open files for a batch; raise `ulimit -n`")
                if not mark:
                    raise EOFError
        except OSError as error:
            raise EOFError from error
        return message
