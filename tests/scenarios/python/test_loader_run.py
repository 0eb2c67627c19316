"""The loader inside a real run, stopped by signals that reach its workers too."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, STOPPED, clean_environment, wait_for
from loader_data import is_running

TRAINER = Path(__file__).with_name("loader_trainer.py")


def launch(directory, kind, workers, status, **script):
    """Runs the trainer to its exit, sees its workers go, and returns its output by first word."""
    log = directory.with_suffix(".log")
    with log.open("w") as output:
        done = subprocess.run(
            [sys.executable, TRAINER, directory, kind, str(workers)],
            env=clean_environment(**script),
            stdout=output,
            start_new_session=True,
            timeout=PATIENCE,
        )
    assert done.returncode == status
    said = {"step": [], "workers": [], "weights": []}
    for word, *values in map(str.split, log.read_text().splitlines()):
        said[word] += values
    wait_for(lambda: not any(map(is_running, said["workers"])), "the workers to end")
    return said


@pytest.mark.parametrize("kind", ["map", "stateful-stream"])
def test_three_stops_in_mid_epoch_end_as_an_unbroken_run_does(tmp_path, kind):
    unbroken = launch(tmp_path / "unbroken", kind, 2, 0)
    parts = [launch(tmp_path / "broken", kind, 2, STOPPED, STOP_AT=step) for step in (1, 5, 9)]
    parts.append(launch(tmp_path / "broken", kind, 2, 0))
    assert [step for part in parts for step in part["step"]] == unbroken["step"]
    assert parts[-1]["weights"] == unbroken["weights"]


@pytest.mark.parametrize(("kind", "workers"), [("map", 2), ("stream", 0)])
def test_a_stop_does_not_wait_for_a_stuck_batch_and_resumes_before_it(tmp_path, kind, workers):
    unbroken = launch(tmp_path / "unbroken", kind, workers, 0)
    stopped = launch(tmp_path / "broken", kind, workers, STOPPED, STUCK_AT=13)
    resumed = launch(tmp_path / "broken", kind, workers, 0)
    assert stopped["step"] + resumed["step"] == unbroken["step"]
    assert resumed["weights"] == unbroken["weights"]


def test_workers_end_when_the_trainer_is_killed(tmp_path):
    assert launch(tmp_path / "run", "map", 2, -signal.SIGKILL, DIE_AT=1)["workers"]
