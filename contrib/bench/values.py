"""Times Python states that are not a few large, contiguous tensors, beside torch.save and load.

usage: PYTHONPATH=runtime/python:build/plain/runtime/python python values.py FOLDER 2>/dev/null
"""

import collections
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import reprieve
import torch

ROUNDS = 5
WARM_UP_STEPS = 4  # a run sizes its buffer after its first steps

VALUES = {
    "A million floats": lambda: [random.random() for _ in range(10**6)],
    "A million integers": lambda: list(range(10**6)),
    "A dict of 200,000 words": lambda: {f"word{i}": i for i in range(200_000)},
    "100,000 small dicts": lambda: [{"step": i, "loss": random.random()} for i in range(10**5)],
    "5,000 `bytes` of 1 kB": lambda: [random.randbytes(1000) for _ in range(5000)],
    "20,000 tuples with an array": lambda: collections.deque(
        (np.zeros(64, "f4"), i, 0.5, False) for i in range(20_000)
    ),
    "A transposed tensor of 256 MiB": lambda: torch.ones(8192, 8192).T,
}


def milliseconds(call, *arguments, **options):
    began = time.perf_counter()
    call(*arguments, **options)
    return (time.perf_counter() - began) * 1000


def torch_save(value, path):
    with path.open("wb") as file:
        torch.save(value, file)
        file.flush()
        os.fsync(file.fileno())


def one_round(value, folder):
    with reprieve.Run(folder / "run") as run:
        run.values["it"] = value
        for _ in range(WARM_UP_STEPS):
            run.step()
        saved = milliseconds(lambda: run.save().wait())
    return (
        saved,
        milliseconds(torch_save, value, folder / "peer"),
        milliseconds(reprieve.load, folder / "run"),
        milliseconds(torch.load, folder / "peer", weights_only=False),
    )


def main(folder):
    print("| Value | Until durable | `torch.save` | Load | `torch.load` |")
    for title, build in VALUES.items():
        value, rounds = build(), []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                rounds.append(one_round(value, Path(scratch)))
        cells = (f"{statistics.median(times):.0f}" for times in zip(*rounds, strict=True))
        print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
