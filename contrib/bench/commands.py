"""Times ls, verify, export and rollback on cold checkpoints, beside a bare read and a bare copy.

usage: PYTHONPATH=runtime/python:build/plain/runtime/python python commands.py FOLDER
"""

import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import reprieve

COMMAND = Path(__file__).resolve().parents[2] / "build/plain/runtime/command/reprieve"
ROUNDS = 5
# Ranks, tensors, and bytes in each. All are replicated.
SHAPES = [(1, 256, 4 << 20), (4, 256, 4 << 20), (1, 200_000, 256), (4, 200_000, 256)]


def save(directory, rank, ranks, count, size):
    data = np.random.default_rng(0).integers(256, size=size, dtype="u1")
    state = {"model": {f"layers.{index}.weight": data for index in range(count)}}
    options = {"rank": rank, "world_size": ranks, "replicated": ["model"], "memory": "0"}
    with reprieve.Run(directory, state, **options) as run:
        for _ in range(2):
            run.step()
            run.save()


def seconds_for(script, directory):
    for path in directory.glob("*step-*/*"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    began = time.perf_counter()
    subprocess.run(["sh", "-ec", script, COMMAND], cwd=directory, check=True, capture_output=True)
    took = time.perf_counter() - began
    for path in directory.glob("out*"):
        path.unlink()
    for path in directory.glob("rolled-back-*"):
        path.rename(directory / path.name.removeprefix("rolled-back-"))
    return took


EACH_FILE = "for file in step-000000002/rank-*; do dd if=$file iflag=direct bs=16M {}; done"
SCRIPTS = {
    "ls": "$0 ls .",
    "bare read": EACH_FILE.format("of=/dev/null"),
    "verify": "$0 verify . --step=2",
    "rollback": "$0 rollback .",
    "bare copy": EACH_FILE.format("of=out-${file##*-} oflag=direct conv=fdatasync"),
    "export": "$0 export . out --only=model",
}


def main(folder):
    print("| Ranks | Tensors | Data |", " | ".join(SCRIPTS), "|")
    for ranks, count, size in SHAPES:
        directory = Path(tempfile.mkdtemp(dir=folder))
        with multiprocessing.Pool(ranks) as pool:
            pool.starmap(save, [(directory, rank, ranks, count, size) for rank in range(ranks)], 1)
        rounds = [[seconds_for(s, directory) for s in SCRIPTS.values()] for _ in range(ROUNDS)]
        cells = (f"{statistics.median(times):.3f} s" for times in zip(*rounds, strict=True))
        print(f"| {ranks} | {count:,} | {count * size >> 20} MiB |", " | ".join(cells), "|")
        shutil.rmtree(directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
