"""Times the commands whose work is not a checkpoint's bytes, on short and long histories.

usage: PYTHONPATH=runtime/python:build/plain/runtime/python python history.py FOLDER 2>/dev/null
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import reprieve

BUILD = Path(__file__).resolve().parents[2] / "build/plain"
COMMAND = BUILD / "runtime/command/reprieve"
ROUNDS = 5
# Runs, and the checkpoints that each saves and keeps.
HISTORIES = [(1, 1), (1000, 3)]
READERS = ["ls", "status", "report", "report --html", "doctor"]


def call(*words):
    # doctor's status is its verdict on this machine.
    subprocess.run([COMMAND, *words], check=words[0] != "doctor", capture_output=True)


def median_ms(work, *arguments):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times) * 1000:,.1f} ms"


def train(directory, saves):
    with reprieve.Run(directory, keep="all") as run:
        for _ in range(saves):
            run.step()
            run.save().wait()


def time_history(directory, runs, saves):
    for _ in range(runs):
        train(directory, saves)
    cells = [median_ms(call, *reader.split(), directory) for reader in READERS]
    cells.append(median_ms(train, directory, 0))
    print(f"| {runs:,} | {runs * saves:,} |", " | ".join(cells), "|", flush=True)


def time_wrappers(folder):
    print("run true:", median_ms(call, "run", "true"))
    with reprieve.Run(folder / "leases"):
        print("lease, around true:", median_ms(call, "lease", "bench", "--", "true"))
    trainer = [BUILD / "tests/programs/trainer", "--dir", folder / "drilled", "--step-ms", "0"]
    trainer += ["--log", folder / "log", "--until", folder / "never"]
    print("drill, of steps that take no time:", median_ms(call, "drill", "--", *trainer))


def main(folder):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        print("| Runs | Checkpoints |", " | ".join(READERS), "| open and close |")
        for runs, saves in HISTORIES:
            time_history(Path(scratch, str(runs)), runs, saves)
        time_wrappers(Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
