"""Ranks, wardens and nodes that die or freeze, and cancellations that look the same."""

import os
import signal
import subprocess
import sys
import time

import pytest
from cluster import SAVE_AT_3, UNDER_MPI, until, warden_of
from harness import COMMAND, ROOT, wait_for

HANG = "--reprieve-hang=8s"


def pid_past_the_save(training, rank):
    return training.await_events("step", rank=rank, step=5)[0].pid


def assert_one_requeue_from_the_save(training, job):
    training.assert_completes(job, no_step_lost=False)
    assert training.events("restored", restarts=1)[0].step == 3
    assert {entry["cause"] for entry in training.journal("requeue")} == {"failure"}


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_is_named_and_requeues_from_the_last_commit(cluster, training, rank):
    script = f"srun --kill-on-bad-exit {training.line(*SAVE_AT_3)}"
    job = cluster.submit(script, "--reprieve", "-N2")
    os.kill(pid_past_the_save(training, rank), signal.SIGKILL)
    assert_one_requeue_from_the_save(training, job)
    assert f"rank {rank} on n{rank + 1} was killed by signal 9 (Killed)" in job.output


@pytest.mark.parametrize(("rank", "nodes"), [(0, 1), (0, 2), (1, 2)])
def test_a_frozen_rank_is_named_and_requeues(cluster, training, rank, nodes):
    job = cluster.submit(f"srun {training.line(*SAVE_AT_3)}\necho next line", HANG, f"-N{nodes}")
    os.kill(pid_past_the_save(training, rank), signal.SIGSTOP)
    training.assert_completes(job, no_step_lost=False)
    assert f"rank {rank} on n{rank + 1}" in job.output
    assert job.output.count("next line") == 1


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_deputy_requeues_when_rank_zeros_node_is_lost(cluster, training, fate):
    script = f"srun {training.line(*SAVE_AT_3)}\necho next line"
    job = cluster.submit(script, HANG, "-N2", "--ntasks-per-node=2")
    ranks = [pid_past_the_save(training, rank) for rank in (0, 1)]
    victims = [warden_of(pid) for pid in ranks] + (ranks if fate == signal.SIGSTOP else [])
    for pid in victims:
        os.kill(pid, fate)
    assert_one_requeue_from_the_save(training, job)
    assert job.output.count("next line") == 1


def test_a_deputy_requeues_when_rank_zero_is_lost_in_the_middle_of_a_stop(cluster, training):
    gate = training.gate()
    line = training.line("--at", f"hook@0=hold:{gate}")
    job = cluster.submit(f"srun {line}", "--reprieve", "-N2")
    pid = training.await_run()
    job.signal("USR1")
    training.await_events("hook", 2)
    os.kill(warden_of(pid), signal.SIGKILL)
    training.assert_completes(job)


def test_mpi_abort_requeues_with_the_flag_on_srun_alone_and_no_rank_beside_it(cluster, training):
    srun = "srun --reprieve --mpi=pmi2 -N1 -n2 -w n2"
    script = f"{srun} {UNDER_MPI} {training.line(*SAVE_AT_3)}\necho next line"
    job = cluster.submit(script, "-N2", "-n4", "--ntasks-per-node=2", "--open-mode=append")
    os.kill(pid_past_the_save(training, 1), signal.SIGUSR2)
    assert_one_requeue_from_the_save(training, job)
    assert "rank 1 on n2 has called MPI_Abort" in job.output
    assert "mpi/pmi2" not in job.output  # slurmstepd has no complaint of the relay
    assert job.output.count("next line") == 1


@pytest.mark.parametrize("run", ["open", "not open yet"])
def test_an_mpi_abort_that_requeues_nothing_ends_the_step(cluster, training, run):
    place = "after:3" if run == "open" else "start"
    line = training.line("--at", f"{place}=hold:{training.gate()}")
    flags = ["--reprieve-requeue-on=preempt"] if run == "open" else ["--reprieve"]
    job = cluster.submit(f"srun --mpi=pmi2 {UNDER_MPI} {line}", *flags, "-N2")
    training.await_events("held", 2)
    os.kill(training.events("held", rank=0)[0].pid, signal.SIGUSR2)
    assert job.end() == ("FAILED", 0)
    assert "task 1: Killed" in job.output


def start_under_pmix(start_cluster, work, training, flag):
    cluster = start_cluster(f"TmpFS={work}")
    client = UNDER_MPI.replace("libaborter", "libpmix-aborter")
    script = f"srun --mpi=pmix {client} {training.line(*SAVE_AT_3)}\necho next line"
    job = cluster.submit(script, flag, "-N1", "-n2")
    training.await_script_warden()
    return job


@pytest.mark.parametrize("fault", [signal.SIGUSR2, signal.SIGKILL], ids=["abort", "death"])
def test_a_step_that_pmix_kills_whole_is_requeued(start_cluster, work, training, fault):
    job = start_under_pmix(start_cluster, work, training, "--reprieve")
    os.kill(pid_past_the_save(training, 1), fault)
    assert_one_requeue_from_the_save(training, job)
    assert job.output.count("next line") == 1


def test_the_script_goes_on_if_such_a_step_is_not_requeued(start_cluster, work, training):
    job = start_under_pmix(start_cluster, work, training, "--reprieve-requeue-on=preempt")
    os.kill(pid_past_the_save(training, 1), signal.SIGUSR2)
    assert job.end() == ("COMPLETED", 0)
    assert "next line" in job.output


def test_a_job_under_pmix_stays_cancelled(start_cluster, work, training):
    job = start_under_pmix(start_cluster, work, training, "--reprieve")
    job.cancel()
    assert job.end() == ("CANCELLED", 0)


# The trainer does not use PMIx. Nodes of one machine would share its folder.
@pytest.mark.parametrize(("mpi", "nodes"), [("none", 2), ("pmix", 1)])
def test_a_cancelled_step_is_not_requeued(start_cluster, work, training, mpi, nodes):
    cluster = start_cluster(f"TmpFS={work}")
    script = f"srun --mpi={mpi} {training.line()}\necho next line"
    job = cluster.submit(script, "--reprieve", f"-N{nodes}", "-n4")
    training.await_run()
    cluster.ask("scancel", f"{job.id}.0")
    assert job.end() == ("COMPLETED", 0)
    assert "next line" in job.output


def test_a_bug_at_one_step_ends_the_job_with_its_exit_code_though_a_rank_is_stuck(
    cluster, training
):
    stuck = f"mid:7@0=hold:{training.gate()}"
    line = training.line(*SAVE_AT_3, "--at", stuck, "--at", "mid:7@1=exit:42")
    job = cluster.submit(f"srun {line}", HANG, "-N2")
    assert job.end() == ("FAILED", 2)
    assert job.exit_code == 42
    assert "rank 1 on n2 has exited with code 42 without closing the run" in job.output
    assert job.output.count("two runs in a row have made no new checkpoint") == 1
    assert "rank 0 on n1 is still there 8s after the run failed" in job.output


def test_a_frozen_rank_does_not_keep_a_job_that_may_not_requeue(cluster, training):
    job = cluster.submit(f"srun {training.line()}", HANG, "-N2", "--no-requeue")
    os.kill(pid_past_the_save(training, 1), signal.SIGSTOP)
    assert job.end() == ("FAILED", 0)
    assert job.exit_code in (1, 4)  # killed by its warden, or its collective broke first
    assert "will not be requeued: it has --no-requeue" in job.output


def test_reprieve_run_outside_slurm_ends_a_stuck_survivor(training):
    script = ["--at", f"mid:3@0=hold:{training.gate()}", "--at", "mid:3@1=exit:42"]
    launch = training.start(*script, ranks=2, prefix=[COMMAND, "run", "--hang=8s", "--"])
    assert launch.wait() == [1, 42]


def test_a_long_start_and_a_long_suspension_raise_no_alarm(cluster, training):
    gate = training.gate()
    job = cluster.submit(f"srun {training.line('--at', f'restored=hold:{gate}')}", HANG, "-N2")
    training.await_events("held", 2)
    outlast_hang()
    gate.unlink()
    training.await_run()
    cluster.ask("scontrol", "suspend", job.id)
    outlast_hang()
    cluster.ask("scontrol", "resume", job.id)
    training.await_steps(40)
    training.assert_completes(job, restarts=0)
    assert training.journal("rank-lost") == []


def outlast_hang():
    """The time that passes is the fault: more than `hang`, the warden's margin and Slurm's 2 s."""
    end = time.monotonic() + 14
    wait_for(lambda: time.monotonic() > end, "more than `hang`")


def test_a_preemption_in_a_phase_longer_than_the_grace_time_loses_no_step(cluster, training):
    gate = training.gate()
    line = training.line("--at", "after:5=phase:eval", "--at", f"after:5=hold:{gate}")
    job = cluster.submit(f"srun {line}", "--reprieve", "-N2", "--partition=cancel", "--time=60")
    training.await_events("held", 2)
    cluster.preempt()
    until(lambda: training.events("restored", restarts=1), "the next run")
    assert training.events("restored", restarts=1)[0].step == 5
    gate.unlink()
    training.assert_completes(job)


def test_a_short_soak_ends_exact_with_nothing_left_over():
    kinds = ["kill-warden", "cancel-step", "freeze-controller", "kill-during-stop"]
    command = [sys.executable, ROOT / "contrib/soak", "4", "--seed=1", "--only", *kinds]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "3 restarts; identical to an unbroken run, with nothing left over" in output
