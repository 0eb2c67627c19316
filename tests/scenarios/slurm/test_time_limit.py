"""Stopping before the time limit."""

import time

import pytest
from cluster import until
from harness import reprieve, status


def test_a_run_stops_before_its_limit_with_no_signal_asked_for(cluster, training):
    job = cluster.submit(f"#SBATCH --reprieve --time=1\nsrun {training.line()}", "-N2")
    training.assert_completes(job)
    assert "DUE TO TIME LIMIT" not in job.output
    assert job.output.count("telling the run to save and stop") == 1
    assert job.output.count("requeueing job 1 because its time limit is near") == 1
    assert [entry["cause"] for entry in training.journal("requeue")] == ["timelimit"]


def test_the_status_shows_the_time_left_while_there_is_a_limit(cluster, training):
    job = cluster.submit(f"srun {training.line()}", "--time=60", "--reprieve-lead=10m")
    now = until(lambda: "time_left_ms" in (now := status(training)) and now, "the time left")
    assert 50 * 60_000 < now["time_left_ms"] <= 60 * 60_000
    assert (now["time_left_ms"] - now["stop_in_ms"], str(now["job"])) == (600_000, str(job.id))
    assert "; it stops to save in " in reprieve("status", training.directory).stdout
    job.update("TimeLimit=UNLIMITED")
    job.look_again()
    until(lambda: "time_left_ms" not in status(training), "the limit to go")


def test_a_cut_limit_is_found_by_polling(cluster, training):
    job = cluster.submit(f"srun {training.line()}", "--time=60", "--reprieve-lead=3m")
    training.await_run()
    job.update("TimeLimit=4")
    training.assert_completes(job)


def test_a_raised_limit_is_heeded_and_no_limit_stops_nothing(start_cluster, tap, training):
    cluster = start_cluster(plugin=tap.argument)
    flags = ["--time=10", "--reprieve-lead=9m40s"]
    job = cluster.submit(f"srun {training.line()}", *flags)
    training.await_run()
    job.update("TimeLimit=UNLIMITED")
    training.await_steps(500)  # at least 25 s, which is past the old time to stop
    training.assert_completes(job, restarts=0)
    assert tap.calls("requeue") == []


def test_time_spent_suspended_does_not_count(cluster, training):
    job = cluster.submit(f"srun {training.line()}", "--time=60", "--reprieve-lead=59m45s")
    training.await_run()
    old_stop = time.monotonic() + 15
    cluster.ask("scontrol", "suspend", job.id)
    job.update("TimeLimit=120")  # so that the new time to stop is out of the test's reach
    until(lambda: time.monotonic() > old_stop, "the old time to stop")
    cluster.ask("scontrol", "resume", job.id)
    training.await_steps(len(training.events("step")) + 20)
    training.assert_completes(job, restarts=0)


def test_a_cut_too_sudden_to_be_seen_still_saves(cluster, training):
    flags = ["--reprieve-lead=2h", "--open-mode=truncate", "-N2", "--time=60"]
    job = cluster.submit(f"srun {training.line()}", *flags)
    # The script's warden and the step's say these when they have just learnt the limit.
    job.await_output("a restart will overwrite")
    job.await_output("using half of the limit")
    training.await_run()
    job.update("EndTime=now+10")  # Slurm refuses an end that has passed when the request arrives
    assert job.end() == ("TIMEOUT", 0)
    job.await_output("will not be requeued: Slurm ended it at a time limit")
    training.assert_saved()


def test_a_lead_longer_than_the_limit_makes_no_empty_runs(cluster, training):
    job = cluster.submit(f"srun {training.line()}", "--time=10", "--reprieve-lead=1h")
    job.await_output("lead=1h is not shorter than the time limit")
    training.assert_completes(job, restarts=0)


@pytest.mark.parametrize("slow", ["save", "step", "restore"])
def test_work_that_outlasts_the_lead_does_not_cost_the_requeue(cluster, training, slow):
    training.run("--steps", 3)
    gate = training.gate()
    line = {
        "save": training.line(FAULT_HOLD_WHILE=gate),
        "step": training.line("--at", f"mid:6=hold:{gate}"),
        "restore": training.line(FAULT_HOLD_READ_WHILE=gate),
    }[slow]
    job = cluster.submit(f"srun {line}", "--time=60", "--reprieve-lead=20s")
    if slow == "restore":
        training.await_held(gate)
    else:
        training.await_events("held" if slow == "step" else "step", step=5)
    job.end_in(25)
    job.await_restarts(1)
    job.await_output("the run has not stopped yet")
    training.await_events("started", restarts=1)
    assert not training.events("stopped")
    gate.unlink()
    training.assert_completes(job, no_step_lost=False)
    assert training.events("restored", restarts=1)[0].step == 3


def test_the_limit_requeues_a_script_that_is_past_its_run(cluster, training):
    script = f"""
        srun {training.line("--steps", 3)}
        [ -n "$SLURM_RESTART_COUNT" ] || {{ echo between; sleep 1000; }}
    """
    job = cluster.submit(script, "--time=60", "--reprieve-lead=20s")
    job.await_output("between")
    job.end_in(25)
    assert job.end() == ("COMPLETED", 1)


@pytest.mark.parametrize("launcher", ["srun", ""], ids=["step", "script"])
def test_a_script_too_long_for_its_limit_does_not_loop_on_a_finished_run(
    start_cluster, training, launcher
):
    # So short a limit leaves the warden no time to act in, which is not the point here.
    cluster = start_cluster("OverTimeLimit=10")
    # The second run of the job trains further, so only the third has nothing new to show.
    script = f"""
        steps=3
        [ -z "$SLURM_RESTART_COUNT" ] || steps=6
        {launcher} {training.line()} --steps $steps
        echo between
        sleep 1000
    """
    job = cluster.submit(script, "--time=60", "--reprieve-lead=10m")
    for restarts in range(3):
        job.await_restarts(restarts)
        job.await_output("between", restarts + 1)
        job.end_in(8)
    job.await_output("will not be requeued: its time ran out after a run that had already finished")
    assert job.restarts == 2


def test_a_job_that_never_opens_its_run_gets_one_more_try(cluster, training):
    line = training.line("--at", f"start=hold:{training.gate()}")
    job = cluster.submit(f"srun {line}", "--time=60", "--reprieve-lead=20s")
    training.await_events("held", restarts=0)
    job.end_in(25)
    training.await_events("held", restarts=1)
    job.end_in(25)
    job.await_output("will not be requeued: its time ran out before it opened a run")
    assert job.restarts == 1


def test_a_stop_that_is_stuck_in_a_step_is_not_requeued_at_the_limit(cluster, training):
    gate = training.gate()
    line = training.line("--at", "mid:3=request:stop", "--at", f"mid:3=hold:{gate}")
    job = cluster.submit(f"srun {line}", "--time=60", "--reprieve-lead=20s")
    job.await_output("all ranks will save and stop")
    job.end_in(18)
    job.await_output("will not be requeued")
    gate.unlink()
    assert job.end()[1] == 0
    training.assert_saved()


def test_a_crowded_environment_does_not_hide_the_job(cluster, training):
    crowd = {f"REPRIEVE_SPARE_{index}": "1" for index in range(200)}
    job = cluster.submit(f"srun {training.line()}", "--reprieve", "--time=60", env=crowd)
    training.await_run()
    job.signal("USR1")
    training.assert_completes(job)
