"""Preemption and scancel, which send the same signals and must end differently."""

import pytest
from cluster import until

USER_SIGNAL = "SlurmctldParameters=preempt_send_user_signal"


def submit(cluster, line, *flags, **options):
    return cluster.submit(f"srun {line}", "--reprieve", "-N2", "--time=60", *flags, **options)


@pytest.mark.both_trainers
@pytest.mark.parametrize(
    ("conf", "flags"),
    [
        ([], ["--partition=main"]),
        ([], ["--partition=nograce"]),
        ([], ["--partition=cancel"]),
        ([], ["--partition=cancel", "--time=UNLIMITED"]),
        ([USER_SIGNAL], ["--partition=cancel", "--signal=USR1@60"]),
        ([USER_SIGNAL], ["--partition=cancel", "--signal=B:USR1@60"]),
    ],
    ids=["grace", "no-grace", "cancel-mode", "no-limit", "user-signal", "user-signal-to-script"],
)
def test_a_preempted_run_comes_back(start_cluster, training, conf, flags):
    cluster = start_cluster(*conf)
    job = submit(cluster, training.line(), *flags)
    training.await_run()
    cluster.preempt()
    training.assert_completes(job)
    assert "will not be requeued" not in job.output


@pytest.mark.both_trainers
def test_seven_preemptions_in_a_row_do_not_hold_the_job(cluster, training):
    job = submit(cluster, training.line())
    for restarts in range(7):
        training.await_run(restarts)
        cluster.preempt()
    training.assert_completes(job, restarts=7)


def test_cancel_mode_with_no_grace_saves_and_says_how_to_go_on(cluster, training):
    job = submit(cluster, training.line(), "--partition=cancel-nograce")
    training.await_run()
    cluster.preempt()
    assert job.end() == ("PREEMPTED", 0)
    job.await_output("will not be requeued")  # srun outlives the script, and may write late
    assert job.output.count("will not be requeued") == 1
    assert "by preemption in CANCEL mode or scancel; start it again" in job.output
    training.assert_saved()


def test_preemption_before_the_run_opens_requeues(cluster, training):
    gate = training.gate()
    job = submit(cluster, training.line("--at", f"start=hold:{gate}"), "--partition=cancel")
    training.await_events("held", 2)
    cluster.preempt()
    job.await_restarts(1)
    gate.unlink()
    training.assert_completes(job)


@pytest.mark.parametrize("then", ["next-step", "nothing"])
def test_preemption_between_two_steps_requeues(cluster, training, then):
    gate = training.gate()
    script = f"""
        srun true
        echo between
        while [ -e {gate} ]; do sleep 0.2; done
        srun {training.line()}
    """
    job = cluster.submit(script, "--reprieve", "-N2", "--time=60", "--partition=cancel")
    job.await_output("between")
    cluster.preempt()
    until(lambda: job.field("PreemptTime") != "N/A", "the preemption")
    if then == "nothing":
        job.look_again()
        job.await_restarts(1)
    gate.unlink()
    training.assert_completes(job)


def test_the_users_names_and_variables_do_not_mislead_the_warden(cluster, training, work):
    forgery = "x\n   JobState=COMPLETING Reason=None\n   Requeue=0 Restarts=9 BatchFlag=0\n"
    (work / "scontrol").write_text("#!/bin/sh\nexit 1\n")
    (work / "scontrol").chmod(0o755)
    script = f"""
        export SLURM_TIME_FORMAT=relative TZ=Asia/Kathmandu PATH={work}:$PATH SCONTROL_ALL=1
        srun {training.line()}
    """
    flags = ["--reprieve", "--partition=cancel", f"--job-name={forgery}", f"--comment={forgery}"]
    inherited = {"SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "1"}
    job = cluster.submit(script, *flags, env=inherited)
    training.await_run()
    cluster.preempt()
    training.assert_completes(job)


def assert_stays_cancelled(job, training):
    assert job.end() == ("CANCELLED", 0)
    job.await_output("will not be requeued")  # srun outlives the script, and may write late
    assert job.output.count("will not be requeued") == 1
    training.assert_saved()
    assert (job.state, job.restarts) == ("CANCELLED", 0)


def test_scancel_while_training_saves_and_stays_cancelled(cluster, training):
    job = submit(cluster, training.line())
    training.await_run()
    job.cancel()
    assert_stays_cancelled(job, training)


@pytest.mark.parametrize("cause", ["signal", "preemption"])
def test_scancel_during_a_save_stays_cancelled(start_cluster, training, cause):
    cluster = start_cluster("PartitionName=patient Nodes=ALL PreemptMode=REQUEUE GraceTime=600")
    gate, faults = training.slow_save()
    job = submit(cluster, training.line(**faults), "--partition=patient")
    training.await_run()
    if cause == "signal":
        job.signal("USR1")
    else:
        cluster.preempt()
    training.await_held(gate)
    job.cancel()
    gate.unlink()
    assert_stays_cancelled(job, training)


def test_scancel_just_before_the_requeue_stays_cancelled(start_cluster, tap, training):
    job = submit(start_cluster(plugin=tap.argument), training.line())
    training.await_run()
    tap.gate.touch()
    job.signal("USR1")
    until(lambda: tap.calls("requeue"), "the requeue")
    job.cancel()
    tap.gate.unlink()
    assert_stays_cancelled(job, training)


@pytest.mark.parametrize("how", ["term", "stop"])
def test_a_plain_term_or_a_request_to_stop_does_not_requeue(cluster, training, how):
    job = submit(cluster, training.line())
    training.await_run()
    if how == "term":
        job.signal("TERM")
    else:
        cluster.ask("reprieve", "stop", training.directory)
    assert job.end() == ("FAILED", 0)
    assert job.exit_code == 75
    assert job.output.count("will not be requeued") == 1
    training.assert_saved()
