"""Datasets and samplers for the loader's tests, importable by spawned workers."""

import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import torch
from torch.utils import data

SIZE = 22  # batches of 4 leave a short one, and shards of unequal length


def seed_all(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def draw():
    return [torch.rand(()).item(), np.random.rand(), random.random()]


def generator_states():
    return torch.get_rng_state(), np.random.get_state(), random.getstate()


def set_generator_states(states):
    torch.set_rng_state(states[0])
    np.random.set_state(states[1])
    random.setstate(states[2])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def hang():
    threading.Event().wait()


def hang_holding_the_gil():
    sum(range(10**15))


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def time_out():
    raise TimeoutError("the store did not answer")


def fail():
    raise KeyError("no such sample")


class Fault:
    """Calls `action` the first `times` times that any process reads sample `index`."""

    def __init__(self, folder, action, index=13, times=1):
        self.log, self.action, self.index, self.times = folder / "faults", action, index, times

    def pids(self):
        return [int(pid) for pid in self.log.read_text().split()] if self.log.exists() else []

    def __call__(self, index):
        if index == self.index and len(self.pids()) < self.times:
            with self.log.open("a") as log:
                print(os.getpid(), file=log)
            self.action()


class Noisy(data.Dataset):
    """Each sample is its index and a draw from each global generator."""

    def __init__(self, hook=None):
        self.hook = hook

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        noise = draw()
        if self.hook:
            self.hook(index)
        return torch.tensor([index, *noise], dtype=torch.float64)


def shard():
    info = data.get_worker_info()
    if info is None:
        return list(range(SIZE))
    return list(range(5, SIZE)) if info.id else list(range(5))


class Stream(data.IterableDataset):
    """Has no state, and shuffles with the global generator."""

    def __init__(self, hook=None):
        self.samples = Noisy(hook)
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        left = shard()
        while left:
            yield self.samples[left.pop(random.randrange(len(left)))] + 100 * self.epoch


class RewindingStream(Stream):
    """Changes its state in place, rewinds it at the end, and counts its passes."""

    def __init__(self, hook=None):
        super().__init__(hook)
        self.seen, self.passes = [], 0

    def __iter__(self):
        for index in shard()[len(self.seen) :]:
            sample = self.samples[index]
            self.seen.append(index)
            yield sample + 100 * self.passes
        self.seen.clear()
        self.passes += 1

    def state_dict(self):
        return {"seen": self.seen, "passes": self.passes}

    def load_state_dict(self, state):
        self.seen, self.passes = state["seen"], state["passes"]


class PendingStream(Stream):
    """Applies a loaded state at its next iteration, as Hugging Face's datasets do."""

    position = pending = 0

    def __iter__(self):
        self.position, self.pending = self.pending, 0
        for index in shard()[self.position :]:
            sample = self.samples[index]
            self.position += 1
            yield sample

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = self.pending = state["position"]


class IteratorStream(Stream):
    """Is its own iterator."""

    position = 0

    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        if self.position == len(shard()):
            raise StopIteration
        sample = self.samples[shard()[self.position]]
        self.position += 1
        return sample

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class LazyBatchSampler:
    """Has no state, and draws from the global generators all through a pass."""

    def __iter__(self):
        for _ in range(6):
            yield [int(value * SIZE) for value in draw()]


class RewindingSampler:
    def __init__(self):
        self.position = self.passes = 0

    def __iter__(self):
        while self.position < SIZE:
            self.position += 1
            yield (self.position + self.passes) % SIZE
        self.position, self.passes = 0, self.passes + 1

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)
