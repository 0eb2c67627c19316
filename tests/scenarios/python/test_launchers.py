"""The Python trainer under torchrun and mpirun, and at a terminal."""

import os
import signal
from pathlib import Path

import pytest
from harness import COMMAND, STOPPED, TORCHRUN, wait_for
from leasing import state_of

MPIRUN = ["mpirun.mpich", "-n", "2"]


@pytest.fixture
def language():
    return "python"


def assert_goes_on(training):
    assert len(training.events("stopped")) == 2
    training.finish()
    training.run(ranks=2)
    training.assert_exact()


def test_under_mpirun_a_signal_to_one_rank_stops_both(training):
    launch = training.start(prefix=MPIRUN)
    os.kill(training.await_events("step", rank=1)[0].pid, signal.SIGTERM)
    assert launch.wait() == [STOPPED]
    assert_goes_on(training)


@pytest.mark.parametrize("warden", [[], [COMMAND, "run", "--"]], ids=["alone", "with a warden"])
def test_a_sigterm_to_torchrun_saves(training, warden):
    launch = training.start(prefix=[*warden, *TORCHRUN])
    worker = training.await_events("step")[0].pid
    torchrun = Path(f"/proc/{worker}/stat").read_text().rpartition(") ")[2].split()[1]
    # Until it has noted its workers and gone to sleep, it would pass the signal on to none.
    wait_for(lambda: state_of(torchrun) == "S", "torchrun to watch its workers")
    launch.signal(0, signal.SIGTERM)
    (code,) = launch.wait()
    assert code == STOPPED if warden else code != 0
    assert_goes_on(training)


def test_a_worker_of_torchrun_that_raises_saves_nothing_on_any_rank(training):
    script = ("--at", "after:3=save", "--at", "after:3=wait", "--at", "mid:6@1=throw")
    # If rank 0 exited first, torchrun could end rank 1 before its traceback.
    held = ("--at", f"closed@0=hold:{training.gate()}")
    launch = training.run(*script, *held, prefix=TORCHRUN, expect=1)
    assert "a bug in the trainer" in launch.output
    assert training.checkpoints() == ["step-000000003"]
    training.run("--steps", 9, ranks=2)
    training.assert_exact(no_step_lost=False)


# A shell starts its background jobs with SIGINT ignored, and this process may be one.
AT_A_TERMINAL = ["env", "--default-signal=INT"]


def test_ctrl_c_ends_training_with_no_save(training):
    launch = training.start(prefix=AT_A_TERMINAL)
    training.await_steps()
    launch.signal(0, signal.SIGINT)
    assert launch.wait() == [-signal.SIGINT]
    assert not training.checkpoints()
    assert not training.journal("failure")


def test_ctrl_c_ends_the_wait_for_a_missing_rank(training):
    launch = training.start(ranks=2, only=[0], prefix=AT_A_TERMINAL)
    wait_for(lambda: training.journal("open"), "the open")
    launch.signal(0, signal.SIGINT)
    assert launch.wait() == [-signal.SIGINT]
