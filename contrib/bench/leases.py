"""Semaphores beside Dask's and a Redis script, all through Python, in one run.

Needs redis-server, and `pip install distributed redis hiredis`.
"""

import argparse
import contextlib
import logging
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid

import distributed
import redis
import reprieve

# The usual recipe: a sorted set of holders by their expiry. Waiters poll it.
TRY_ACQUIRE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
return redis.call('ZADD', KEYS[1], now + 30000, ARGV[2])
"""
POLL_SECONDS = 0.001
HOLD_SECONDS = 0.001
FORK = multiprocessing.get_context("fork")


class RedisScript:
    def __init__(self, limit, name, url):
        self.limit, self.name, self.server = limit, name, redis.Redis.from_url(url)
        self.try_acquire = self.server.register_script(TRY_ACQUIRE)

    def acquire(self):
        self.id = uuid.uuid4().hex
        while not self.try_acquire([self.name], [self.limit, self.id]):
            time.sleep(POLL_SECONDS)

    def release(self):
        self.server.zrem(self.name, self.id)


def dask_semaphore(limit, name, address):
    client = distributed.Client(address)
    semaphore = distributed.Semaphore(limit, name)
    semaphore.keep_alive = client
    return semaphore


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def server(command, folder):
    port = free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--port", str(port)], cwd=folder, **quiet) as process:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def take_turns(make, start, seconds, hold, results):
    semaphore = make()
    semaphore.acquire()
    semaphore.release()
    start.wait()
    waits, end = [], time.monotonic() + seconds
    while (asked := time.monotonic()) < end:
        semaphore.acquire()
        waits.append(time.monotonic() - asked)
        if hold:
            time.sleep(hold)
        semaphore.release()
    results.put((waits, time.monotonic() - end + seconds))
    start.wait()  # an exit takes time from those who still measure


def load(make, clients, limit, seconds, hold=0):
    """Pairs a second, and each client's waits."""
    name, start, results = uuid.uuid4().hex, FORK.Barrier(clients), FORK.SimpleQueue()
    arguments = (lambda: make(limit, name), start, seconds, hold, results)
    processes = [FORK.Process(target=take_turns, args=arguments) for _ in range(clients)]
    for process in processes:
        process.start()
    waits, took = zip(*(results.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    return sum(map(len, waits)) / max(took), waits


def hold_for_good(make, events):
    semaphore = make()
    events.put("asking")
    semaphore.acquire()
    events.put(time.monotonic())
    time.sleep(600)


def after_a_kill(make):
    """Seconds from a holder's SIGKILL to the next one's lease."""
    name, events = uuid.uuid4().hex, FORK.SimpleQueue()
    holder, waiter = (
        FORK.Process(target=hold_for_good, args=(lambda: make(1, name), events)) for _ in range(2)
    )
    holder.start()
    events.get(), events.get()
    waiter.start()
    events.get()
    time.sleep(0.2)
    killed = time.monotonic()
    holder.kill()
    granted = events.get()
    waiter.kill()
    holder.join(), waiter.join()
    return granted - killed


def compare(contenders, options):
    print(
        f"Pairs a second, the median of {options.rounds} rounds\n{'':22}{'1 client':>10}{'8':>10}"
    )
    rates = {name: {1: [], 8: []} for name in contenders}
    for _ in range(options.rounds):
        for name, make in contenders.items():
            for clients, found in rates[name].items():
                found.append(load(make, clients, clients, options.seconds)[0])
    for name, found in rates.items():
        print(f"{name:22}" + "".join(f"{statistics.median(r):10,.0f}" for r in found.values()))

    print("\n64 clients on 4 leases, each held for 1 ms")
    print(f"{'':22}{'pairs/s':>10}{'median ms':>10}{'worst ms':>10}  turns of a client")
    for name, make in contenders.items():
        rate, waits = load(make, 64, 4, 2 * options.seconds, HOLD_SECONDS)
        every, turns = [1000 * wait for each in waits for wait in each], list(map(len, waits))
        print(
            f"{name:22}{rate:10,.0f}{statistics.median(every):10.1f}{max(every):10.1f}"
            f"  {min(turns)} to {max(turns)}"
        )

    print("\nFrom a holder's SIGKILL to the next lease, in ms")
    for name, make in contenders.items():
        print(f"{name:22}{1000 * after_a_kill(make):10,.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    scheduler = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1"]
    with (
        tempfile.TemporaryDirectory() as folder,
        server(["redis-server", "--bind", "127.0.0.1", "--save", ""], folder) as redis_address,
        server([*scheduler, "--no-dashboard", "--dashboard-address=127.0.0.1:0"], folder) as dask,
        reprieve.Run(folder, every="off", hang="off"),
    ):
        url = f"redis://{redis_address}"
        contenders = {
            "Reprieve, in the run": lambda *what: reprieve.Semaphore(*what, url="run"),
            "Reprieve, in Redis": lambda *what: reprieve.Semaphore(*what, url=url),
            "A Redis script": lambda *what: RedisScript(*what, url),
            "Dask": lambda *what: dask_semaphore(*what, dask),
        }
        compare(contenders, options)


if __name__ == "__main__":
    main()
