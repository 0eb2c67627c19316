"""The Python trainer under torchrun, which passes signals on and has a patience of its own."""

import os
import shlex
import signal

import pytest
from cluster import SAVE_AT_3, parent_of, until, variable_of, warden_of
from harness import TORCHRUN


@pytest.fixture
def language():
    return "python"


def submit(cluster, line, **options):
    return cluster.submit(f"srun {shlex.join(TORCHRUN)} {line}", "--reprieve", **options)


@pytest.mark.parametrize("reaches", ["every process", "the task's own"])
def test_a_signal_saves_and_requeues(cluster, training, reaches):
    job = submit(cluster, training.line())
    pid = training.await_run()
    if reaches == "every process":
        cluster.preempt()
    else:
        os.kill(warden_of(pid), signal.SIGUSR1)
    training.assert_completes(job)


def test_a_save_outlasts_torchrun(cluster, training):
    gate, faults = training.slow_save()
    job = submit(cluster, training.line(**faults))
    pid = training.await_run()
    assert variable_of(pid, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT") == "600"
    warden = warden_of(pid)
    assert parent_of(pid) != warden
    job.signal("USR1")  # torchrun dies of it
    training.await_held(gate)
    until(lambda: parent_of(pid) == warden, "torchrun's death")
    gate.unlink()
    training.assert_completes(job)


def test_a_worker_that_always_raises_is_requeued_until_that_gains_nothing(cluster, training):
    job = submit(cluster, training.line(*SAVE_AT_3, "--at", "mid:7@1=throw"))
    assert job.end() == ("FAILED", 2)
    assert training.checkpoints() == ["step-000000003"]
    assert [event.step for event in training.events("restored", rank=0)] == [0, 3, 3]


@pytest.mark.parametrize(("rank", "fate"), [(1, signal.SIGKILL), (0, signal.SIGSTOP)])
def test_a_worker_that_is_killed_or_frozen_requeues(cluster, training, rank, fate):
    job = submit(cluster, training.line("--set", "every=4steps", "--set", "hang=8s"))
    os.kill(training.await_events("step", rank=rank, step=9)[0].pid, fate)
    training.assert_completes(job, no_step_lost=False)
    assert f"rank {rank} on n1" in job.output
    assert [entry["cause"] for entry in training.journal("requeue")] == ["failure"]
