"""What is measured of one contender, once. Times are in milliseconds."""

import ctypes
import gc
import os
import re
import shutil
import statistics
import time
from pathlib import Path

import torch
from contenders import opened


def timed(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def stored_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and ".reprieve" not in path.parts]


def settle(contender):
    """Deletes earlier saves, which every contender would do off the clock."""
    for path in contender.folder.iterdir():
        if path.name.startswith("step-"):
            shutil.rmtree(path)
        elif path.is_file():
            path.unlink()
    os.sync()


def start_empty(contender):
    shutil.rmtree(contender.folder, ignore_errors=True)
    contender.folder.mkdir()


def warm_up(contender):
    contender.begin()
    contender.finish()
    settle(contender)


def save(contender):
    start_empty(contender)
    with opened(contender):
        warm_up(contender)
        blocked = timed(contender.begin)
        return {"blocked": blocked, "durable": blocked + timed(contender.finish)}


def lost(contender):
    """How much later a loop that keeps all processors busy ends, for one save."""
    matrix = torch.ones(768, 768)

    def step():
        return timed(lambda: matrix @ matrix)

    start_empty(contender)
    with opened(contender):
        warm_up(contender)
        usual = statistics.median(step() for _ in range(15))
        total = timed(contender.begin)
        while contender.is_busy():
            total += step() - usual
        contender.finish()
        return {"lost": total}


def resident_mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def memory(contender):
    start_empty(contender)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or a copy could hide in memory that is free, yet resident
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_mib("VmRSS")
    with opened(contender):
        warm_up(contender)
    return {"memory": resident_mib("VmHWM") - before}


def set_cached(folder, cached):
    for path in stored_files(folder):
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cached and file.read(2**24):
                pass


def load(contender):
    """Into existing tensors, from what save() has left."""
    results = {}
    probe = next(reversed(contender.state.values()))
    expected = probe.clone()
    for name, cached in (("cold", False), ("warm", True)):
        set_cached(contender.folder, cached)
        contender.cold = not cached
        contender.prepare_load()
        probe.zero_()
        results[name] = timed(contender.load)
        contender.close()
        assert contender.name.startswith("bare") or torch.equal(probe, expected)
        probe.copy_(expected)
    set_cached(contender.folder, False)
    return results
