"""A controller that does not answer, runs that get nowhere, and ranks or nodes that fail."""

import os
import signal

import pytest
from cluster import SAVE_AT_3, until, warden_of


@pytest.fixture
def hasty_cluster(start_cluster, tap):
    cluster = start_cluster(plugin=tap.argument)
    tap.lose_patience(cluster)
    return cluster


def test_the_save_does_not_wait_for_a_frozen_controller(hasty_cluster, training):
    job = hasty_cluster.submit(f"srun {training.line()}", "--reprieve", "-N2")
    warden = warden_of(training.await_run())
    hasty_cluster.freeze_controller()
    os.kill(warden, signal.SIGUSR1)
    training.await_events("hook", 2)
    assert training.checkpoints()
    job.await_output("cannot ask Slurm about job 1, and will try again")
    hasty_cluster.thaw_controller()
    training.assert_completes(job)


def test_a_requeue_that_is_lost_on_the_way_is_sent_again(start_cluster, tap, training):
    job = start_cluster(plugin=tap.argument).submit(f"srun {training.line()}", "--reprieve")
    training.await_run()
    tap.outage.touch()
    job.signal("USR1")
    until(lambda: len(tap.calls("requeue")) >= 2, "a second attempt")
    tap.outage.unlink()
    training.assert_completes(job)
    assert job.output.count("requeueing job") == 1


def test_a_requeue_that_cannot_be_made_is_logged_with_its_cause(hasty_cluster, training):
    gate, faults = training.slow_save()
    flags = ["--time=60", "--reprieve-lead=24s"]
    job = hasty_cluster.submit(f"srun {training.line(**faults)}", *flags)
    training.await_run()
    job.end_in(26)
    training.await_held(gate)
    os.kill(hasty_cluster.controller_pid(), signal.SIGKILL)
    gate.unlink()
    job.await_output("will not be requeued: the controller did not take the request")
    refusals = until(lambda: training.journal("no-requeue"), "the journal's record of it")
    assert "Unable to contact slurm controller" in refusals[0]["message"]
    pid = training.await_events("stopped")[0].pid
    until(lambda: not os.path.exists(f"/proc/{pid}"), "the run to let go of its directory")
    training.assert_saved()


def test_a_run_that_never_commits_ends_after_two_tries(cluster, training):
    line = training.line("--at", "mid:3@1=abandon")
    job = cluster.submit(f"srun {line}", "--reprieve", "-N2")
    assert job.end() == ("FAILED", 1)
    assert job.output.count("will not be requeued") == 1
    assert "two runs in a row have made no new checkpoint" in job.output


def test_max_restarts_ends_the_job(cluster, training):
    line = training.line("--at", "after=raise:USR1")
    job = cluster.submit(f"srun {line}", "--reprieve-max-restarts=2")
    assert job.end() == ("FAILED", 2)
    assert job.exit_code == 75
    assert job.output.count("will not be requeued: it has reached max-restarts=2") == 1
    training.assert_saved()


def test_a_rank_that_is_killed_in_a_cancelled_job_revives_nothing(cluster, training):
    gate, faults = training.slow_save()
    job = cluster.submit(f"srun {training.line(**faults)}", "--reprieve", "-N2")
    pid = training.await_run()
    job.signal("USR1")
    training.await_held(gate)
    job.cancel()
    os.kill(pid, signal.SIGKILL)
    assert job.end() == ("CANCELLED", 0)


def test_a_failed_last_save_requeues_from_the_one_before(cluster, training, work):
    full = work / "full"
    line = training.line(*SAVE_AT_3, FAULT_FAIL_WHILE=full)
    job = cluster.submit(f"srun {line}", "--reprieve", "-N2")
    training.await_events("wait", 2)
    full.touch()
    job.signal("USR1")
    job.await_restarts(1)
    full.unlink()
    training.assert_completes(job, no_step_lost=False)
    assert training.events("restored", restarts=1)[0].step == 3


def test_a_run_left_alive_on_a_down_node_can_commit_and_delete_nothing(start_cluster, training):
    cluster = start_cluster("KillWait=120")
    gate = training.gate()
    saves = [*SAVE_AT_3, "--set", "keep=1", "--alone"]
    script = f"""
        [ -n "$SLURM_RESTART_COUNT" ] || stuck=(--at mid:6=hold:{gate})
        srun {training.line(*saves)} "${{stuck[@]}}"
    """
    job = cluster.submit(script, "--reprieve")
    old = training.await_events("held")[0].pid
    node = job.field("NodeList")
    cluster.ask("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    training.await_run(1)
    before = training.checkpoints()
    gate.unlink()
    assert training.await_events("error", pid=old)
    until(lambda: not os.path.exists(f"/proc/{old}"), "the old run's end")
    assert training.checkpoints() == before
    training.assert_completes(job, no_step_lost=False)
