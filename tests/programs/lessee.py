"""The twin of lessee.c, through the Python binding."""

import contextlib
import ctypes
import json
import os
import pickle
import socket
import sys
import threading
import time
from pathlib import Path

import reprieve

DESCRIPTORS = 64


class Lessee:
    def do_run(self, directory):
        self.run = reprieve.Run(directory).__enter__()

    def do_end(self):
        self.run.__exit__(None, None, None)

    def do_stop(self):
        self.run.request_stop()

    def do_pending(self):
        return json.dumps(self.run.stop_pending)

    def do_spawn(self, script):
        return os.posix_spawn("/bin/sh", ["sh", script], os.environ)

    def do_aside(self):
        self.set_aside = self.semaphore

    def do_step(self):
        try:
            self.run.step()
        except reprieve.Stopped:
            return "stopped"

    def do_open(self, name, limit, url, timeout_ms):
        name, url = (None if word == "-" else word for word in (name, url))
        self.semaphore = reprieve.Semaphore(
            int(limit), name, url=url, lease_timeout=f"{timeout_ms}ms"
        )

    def do_acquire(self, ms):
        try:
            got = self.semaphore.acquire(None if ms == "-1" else f"{ms}ms")
        except reprieve.StopPending:
            return "gave way"
        return self.semaphore.token if got else "none"

    def do_release(self):
        return json.dumps(self.semaphore.release())

    def do_valid(self):
        return json.dumps(self.semaphore.valid)

    def do_held(self):
        return self.semaphore.get_value()

    def do_metrics(self):
        return json.dumps(self.semaphore.metrics())

    def do_close(self):
        self.semaphore.close()

    def do_export(self, path):
        Path(path).write_bytes(pickle.dumps(self.semaphore))

    def do_import(self, path):
        self.semaphore = pickle.loads(Path(path).read_bytes())

    def do_busy(self, ms):
        ctypes.PyDLL(None).usleep(int(ms) * 1000)  # PyDLL keeps the interpreter's lock

    def do_deafen(self):
        shutdown = ctypes.CDLL(None).shutdown
        return sum(not shutdown(fd, socket.SHUT_RD) for fd in range(3, DESCRIPTORS))

    def do_hammer(self, threads, turns, path):
        def take_turns():
            for _ in range(int(turns)):
                with self.semaphore:
                    os.write(log.fileno(), b"+%d\n" % self.semaphore.token)
                    time.sleep(0.0002)
                    os.write(log.fileno(), b"-%d\n" % self.semaphore.token)

        with open(path, "ab") as log, contextlib.ExitStack() as stack:
            for _ in range(int(threads)):
                thread = threading.Thread(target=take_turns)
                thread.start()
                stack.callback(thread.join)


lessee = Lessee()
for line in sys.stdin:
    verb, *words = line.rstrip("\n").split("\t")
    try:
        answer = getattr(lessee, f"do_{verb}")(*words)
    except reprieve.Error as error:
        answer = f"error: {error}"
    print("ok" if answer is None else answer, flush=True)
