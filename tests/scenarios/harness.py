"""Runs tests/programs/trainer.c, whose top comment explains its options, and reads what it did.

trainer.py is its twin, through the Python binding.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("REPRIEVE_BUILD", ROOT / "build/plain")).resolve()
TRAINER = BUILD / "tests/programs/trainer"
PYTHON_PATH = [str(ROOT / "runtime/python"), str(BUILD / "runtime/python")]
TRAINERS = {
    "c": [TRAINER],
    "python": [
        *("/usr/bin/env", "PYTHONPATH=" + os.pathsep.join(PYTHON_PATH)),
        *(sys.executable, "-S", ROOT / "tests/programs/trainer.py"),
    ],
}
FAULTS = BUILD / "tests/programs/libfaults.so"
COMMAND = BUILD / "runtime/command/reprieve"
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--"),
]
STOPPED = 75
PATIENCE = 120


def wait_for(condition, what, timeout=PATIENCE):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def clean_environment(**extra):
    """This process's environment, less all that tells a rank who it is or what to do."""
    prefixes = ("SLURM", "SBATCH", "REPRIEVE_", "PMI", "OMPI_", "RANK", "WORLD_SIZE", "MASTER_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return kept | {name: str(value) for name, value in extra.items()}


def reprieve(*arguments):
    return subprocess.run(
        [COMMAND, *arguments],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def status(training):
    """What `reprieve status` says, or nothing while the directory is not there."""
    return json.loads(reprieve("status", "--json", training.directory).stdout or "{}")


class Launch:
    """The ranks of one start of the trainer, without Slurm."""

    def __init__(self, output):
        self.ranks = {}
        self.output_path = output

    def add(self, rank, command, environment):
        with self.output_path.open("a") as output:
            self.ranks[rank] = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def signal(self, rank, number):
        self.ranks[rank].send_signal(number)

    def wait(self):
        """Returns the exit codes, by rank."""
        codes = [self.ranks[rank].wait(PATIENCE) for rank in sorted(self.ranks)]
        assert "Sanitizer" not in self.output, self.output
        assert "runtime error" not in self.output, self.output
        return codes

    @property
    def output(self):
        return self.output_path.read_text(errors="replace")

    def end(self):
        for process in self.ranks.values():
            process.kill()
            process.wait()


class Training:
    """One run directory and one log of events, over any number of launches."""

    def __init__(self, folder, language="c"):
        folder.mkdir(exist_ok=True)
        self.program = TRAINERS[language]
        self.folder = folder
        self.directory = folder / "run"
        self.log = folder / "events.jsonl"
        self.until = folder / "finish"
        self.launches = []
        self._events = []
        self._log_read = 0
        self._gates = []

    def command(self, *options):
        """The trainer's command line. Without --steps it trains until finish() is called."""
        common = ["--dir", self.directory, "--log", self.log, "--until", self.until]
        return [str(word) for word in (*self.program, *common, "--step-ms", 5, *options)]

    def start(self, *options, ranks=1, only=None, env=None, prefix=(), into=None):
        """Starts all ranks or `only` some. `env` may be a function of the rank."""
        launch = into or Launch(self.folder / f"output-{len(self.launches)}.txt")
        self.launches.append(launch)
        for rank in range(ranks) if only is None else only:
            extra = env(rank) if callable(env) else env or {}
            identity = {"RANK": rank, "WORLD_SIZE": ranks} if ranks > 1 else {}
            environment = clean_environment(**identity | extra)
            launch.add(rank, [*prefix, *self.command(*options)], environment)
        return launch

    def run(self, *options, expect=0, **how):
        """Starts all ranks, and requires of each the exit code `expect`."""
        launch = self.start(*options, **how)
        assert launch.wait() == [expect] * len(launch.ranks), launch.output
        return launch

    def faults(self, **variables):
        """The environment that injects faults; see tests/programs/faults.c."""
        return {
            "LD_PRELOAD": FAULTS,
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "FAULT_DIR": self.directory,
        } | variables

    def gate(self, name="gate"):
        """A file for the trainer's `hold` action, or for a fault. Unlink it to let them go on."""
        path = self.folder / name
        path.touch()
        self._gates.append(path)
        return path

    def finish(self):
        self.until.touch()

    def events(self, name=None, **fields):
        if self.log.exists():
            with self.log.open("rb") as log:
                log.seek(self._log_read)
                # In one read: of a line that is being written, a second would give only the rest.
                lines = [line for line in log.read().splitlines(True) if line.endswith(b"\n")]
            self._log_read += sum(map(len, lines))
            self._events += [SimpleNamespace(**json.loads(line)) for line in lines]
        return [
            event
            for event in self._events
            if name in (None, event.event)
            and all(getattr(event, field) == value for field, value in fields.items())
        ]

    def await_events(self, name, count=1, timeout=PATIENCE, **fields):
        def enough():
            found = self.events(name, **fields)
            return len(found) >= count and found

        return wait_for(enough, f"{count} of {name} {fields}", timeout)

    def await_steps(self, count=1):
        """Waits until rank 0 has taken `count` more steps."""
        self.await_events("step", len(self.events("step", rank=0)) + count, rank=0)

    def checkpoints(self):
        return sorted(path.name for path in self.directory.glob("step-*"))

    def journal(self, name=None):
        entries = [
            json.loads(line)
            for path in (self.directory / "journal").glob("*.jsonl")
            for line in path.read_text().splitlines(keepends=True)
            if line.endswith("\n")
        ]
        entries.sort(key=lambda entry: entry["time_ms"])
        return [entry for entry in entries if name in (None, entry["event"])]

    def assert_exact(self, *options, no_step_lost=True):
        """The final state is an unbroken run's. Pass the --bytes option again, if one was used."""
        finished = {event.rank: event for event in self.events("finished")}
        ranks, steps = finished[0].ranks, finished[0].step
        unbroken = Training(self.folder / "unbroken")
        unbroken.run("--steps", steps, "--step-ms", 0, *options, ranks=ranks)
        expected = {event.rank: (event.step, event.detail) for event in unbroken.events("finished")}
        assert len(expected) == ranks
        assert {rank: (event.step, event.detail) for rank, event in finished.items()} == expected
        if no_step_lost:
            reached = 0
            for event in self.events(rank=0):
                if event.event == "restored":
                    assert event.step >= reached, f"resumed at {event.step} after step {reached}"
                reached = max(reached, event.step)

    def end(self):
        for gate in self._gates:
            gate.unlink(missing_ok=True)
        for launch in self.launches:
            launch.end()
