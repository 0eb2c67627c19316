"""Arrays, heterogeneous and interactive jobs, and the shapes of a batch script."""

import os
import signal
import subprocess

import pytest
from cluster import PATIENCE_S, Job, JobTraining, until, warden_of


@pytest.mark.parametrize("clear", [":", "unset ${!SLURM_ARRAY_@}"], ids=["plain", "cleared"])
def test_only_the_array_task_with_the_arrays_own_id_is_requeued(cluster, training, work, clear):
    other = JobTraining(work / "other")
    script = f"""
        if [ $SLURM_JOB_ID = $SLURM_ARRAY_JOB_ID ]
        then {clear}; srun {training.line()}
        else srun {other.line()}
        fi
    """
    array = cluster.submit(script, "--reprieve", "--array=0-1")
    first, last = Job(cluster, f"{array.id}_0"), Job(cluster, f"{array.id}_1")
    training.await_run()
    other.await_run()
    last.signal("USR1")
    training.assert_completes(last)
    other.assert_completes(first, restarts=0)


def test_a_heterogeneous_job_is_requeued_once_by_its_leader(start_cluster, tap, training):
    # Only backfill starts such a job, and by default it plans in whole minutes.
    backfill = "SchedulerParameters=bf_interval=1,bf_resolution=1,sched_interval=1"
    cluster = start_cluster(backfill, plugin=tap.argument)
    script = f"""
        #SBATCH --reprieve -N1 -w n1
        #SBATCH hetjob
        #SBATCH -N1 -w n2
        srun {training.line()} : {training.line()}
    """
    job = Job(cluster, cluster.submit(script).id + "+0")

    def has_started(restarts):
        # On an idle cluster, backfill sleeps until something changes.
        cluster.ask("scontrol", "update", "PartitionName=urgent", "State=UP")
        return training.events("started", restarts=restarts)

    until(lambda: has_started(0), "the first run")
    os.kill(warden_of(training.await_events("step", rank=1)[0].pid), signal.SIGUSR1)
    until(lambda: has_started(1), "the second run")
    training.assert_completes(job)
    assert training.events("finished")[0].ranks == 2
    assert tap.calls("requeue") == ["requeue Incomplete 1"]


@pytest.mark.parametrize(
    ("conf", "flags"), [([], ["--no-requeue"]), (["JobRequeue=0"], [])], ids=["user", "site"]
)
def test_a_job_that_may_not_requeue_is_told_so_at_the_start(start_cluster, training, conf, flags):
    job = start_cluster(*conf).submit(f"srun {training.line()}", "--reprieve", "-N2", *flags)
    job.await_output("nothing will requeue job 1: it has --no-requeue")
    training.await_run()
    job.signal("USR1")
    assert job.end() == ("FAILED", 0)
    assert job.exit_code == 75
    assert job.output.count("nothing will requeue") == 1
    training.assert_saved()


def test_a_site_that_lets_no_cause_requeue_says_so_at_the_start(start_cluster, training):
    cluster = start_cluster(plugin="limit.requeue_on=none")
    job = cluster.submit(f"srun {training.line()}", "--reprieve")
    job.await_output("nothing will requeue")
    training.await_run()
    job.signal("USR1")
    assert job.end() == ("FAILED", 0)
    assert job.output.count("nothing will requeue job 1: this site has limit.requeue_on=none") == 1


@pytest.mark.parametrize("launcher", ["srun --reprieve -N2", "salloc --reprieve -N2 srun"])
def test_an_interactive_job_saves_and_exits_75(cluster, training, work, launcher):
    job = Job(cluster, "1")
    with (work / "slurm-1.out").open("w") as output:
        process = subprocess.Popen(
            f"exec {launcher} {training.line()}",
            shell=True,
            env=cluster.env,
            stdin=subprocess.DEVNULL,
            stderr=output,
        )
    job.await_output("nothing will requeue job 1: Slurm requeues only jobs that were submitted")
    training.await_run()
    job.signal("USR1")
    assert process.wait(PATIENCE_S) == 75
    training.assert_saved()


@pytest.mark.parametrize("event", ["signal", "preemption", "limit"])
def test_a_script_with_no_srun_works(cluster, training, event):
    flags = ["--time=60", "--reprieve-lead=60s", "--partition=nograce"]
    job = cluster.submit(f"{training.line()}\necho next line", *flags)
    training.await_run()
    if event == "signal":
        job.signal("USR1", "--batch")
    elif event == "preemption":
        cluster.preempt()
    else:
        job.end_in(63)
    training.assert_completes(job)
    assert job.output.count("next line") == 1


def test_later_lines_wait_for_the_last_of_several_runs(cluster, training, work):
    first = JobTraining(work / "first")
    script = f"srun {first.line('--steps', 5)}\nsrun {training.line()}\necho next line"
    job = cluster.submit(script, "--reprieve", "-N2")
    training.await_run()
    job.signal("USR1")
    training.assert_completes(job)
    assert job.output.count("next line") == 1
    first.assert_exact()


@pytest.mark.parametrize("scope", ["--batch", "--full"])
def test_a_signal_for_the_script_reaches_its_step(cluster, training, scope):
    job = cluster.submit(f"srun {training.line()}\necho next line", "--reprieve", "-N2")
    training.await_script_warden()
    job.signal("USR1", scope)
    training.assert_completes(job)
    assert [entry["cause"] for entry in training.journal("requeue")] == ["signal"]
    assert job.output.count("next line") == 1


def test_two_runs_at_once_both_save_and_restart_once(cluster, training, work):
    other = JobTraining(work / "other")
    script = f"""
        srun -N1 -n1 -w n1 {training.line()} &
        srun -N1 -n1 -w n2 {other.line()} &
        wait
        echo next line
    """
    job = cluster.submit(script, "--reprieve", "-N2", "--time=60")
    training.await_run()
    other.await_run()
    cluster.preempt()
    other.await_run(1)
    other.finish()
    training.assert_completes(job)
    other.assert_exact()
    assert job.output.count("next line") == job.restarts  # in every start but the preempted one


def test_a_job_with_no_exported_environment_works(cluster, training):
    script = f"/usr/bin/srun --export=NONE {training.line()}"
    flags = ["--reprieve-max-restarts=5", "--export=NONE", "-N2", "--partition=cancel"]
    job = cluster.submit(script, *flags)
    training.await_run()
    cluster.preempt()
    training.assert_completes(job)
    assert "restart 1 of at most 5" in job.output
    assert "overwrite" not in job.output


@pytest.mark.parametrize("place", ["script", "command line"])
def test_the_output_keeps_every_run(cluster, training, place):
    header, flags = ("#SBATCH --reprieve", []) if place == "script" else ("", ["--reprieve"])
    script = f'{header}\necho "run ${{SLURM_RESTART_COUNT:-0}}."\nsrun {training.line()}'
    job = cluster.submit(script, *flags)
    for restarts in range(2):
        training.await_run(restarts)
        job.signal("USR1")
    training.assert_completes(job, restarts=2)
    assert all(f"run {number}." in job.output for number in range(3))
    assert "overwrite" not in job.output


@pytest.mark.parametrize(("flags", "warnings"), [([], 1), (["--open-mode=append"], 0)])
def test_output_that_would_be_lost_is_warned_of(start_cluster, tap, training, flags, warnings):
    job = start_cluster(plugin=tap.argument).submit(
        f"srun --reprieve {training.line()}", "-N2", *flags
    )
    training.await_run()
    job.signal("CONT")
    until(lambda: len(tap.calls()) > 1, "the warden to have had its first answer")
    training.assert_completes(job, restarts=0)
    assert job.output.count("add `#SBATCH --reprieve` or `#SBATCH --open-mode=append`") == warnings


def test_a_finished_run_restarts_harmlessly(cluster, training):
    job = cluster.submit(f"srun {training.line('--steps', 5)}", "--reprieve", "-N2")
    assert job.end() == ("COMPLETED", 0)
    checkpoints = training.checkpoints()
    cluster.ask("scontrol", "requeue", job.id)
    assert job.end() == ("COMPLETED", 1)
    assert len(training.events("finished", restarts=1)) == 2
    assert training.events("step", restarts=1) == []
    assert training.checkpoints() == checkpoints
