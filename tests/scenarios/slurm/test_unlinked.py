"""Programs that do not link the runtime."""

import pytest
from cluster import LISTENER

ONLY_ONCE = '[ -z "$SLURM_RESTART_COUNT" ] || exit 0'
WITH_SIGNAL = ["--time=10", "--reprieve-signal=USR2", "--reprieve-lead=40s"]


@pytest.mark.parametrize(
    ("launch", "status", "tasks"),
    [("srun -N2 bash -c 'trap : USR2; {}; exit'", 0, 2), ("{}", 75, 1)],
    ids=["wrapped-steps", "script"],
)
def test_a_program_that_catches_its_signal_is_requeued_once(
    start_cluster, tap, launch, status, tasks
):
    cluster = start_cluster(plugin=tap.argument)
    command = launch.format(f"{LISTENER} USR2={status} TERM=1")
    job = cluster.submit(f"{ONLY_ONCE}\n{command}", "-N2", *WITH_SIGNAL)
    job.await_output("listening", tasks)
    job.end_in(45)
    assert job.end() == ("COMPLETED", 1)
    assert "got USR2" in job.output
    assert "no process catches" not in job.output
    assert tap.calls("requeue") == [f"requeue Incomplete {job.id}"]


def test_every_task_gets_the_signal_at_the_lead_time(cluster):
    script = f"{ONLY_ONCE}\nsrun {LISTENER} USR2=0"
    flags = ["-N2", "--time=1", "--reprieve-signal=USR2", "--reprieve-lead=45s"]
    job = cluster.submit(script, *flags)
    assert job.end() == ("COMPLETED", 1)
    assert job.output.count("got USR2") == 2


def test_a_program_that_does_not_catch_its_signal_is_left_to_run(cluster, work):
    script = "srun sh -c 'echo started; until [ -e finish ]; do sleep 0.2; done'"
    job = cluster.submit(script, *WITH_SIGNAL)
    job.await_output("started")
    job.end_in(45)
    job.await_output("no process catches SIGUSR2; leaving it to run")
    (work / "finish").touch()
    assert job.end() == ("COMPLETED", 0)
    assert job.output.count("reprieve:") == 1


def test_a_program_that_requeues_itself_is_requeued_once(start_cluster, tap):
    cluster = start_cluster(plugin=tap.argument)
    job = cluster.submit(f"{ONLY_ONCE}\nsrun {LISTENER} USR2=requeue", *WITH_SIGNAL)
    job.await_output("listening")
    job.end_in(45)
    assert job.end() == ("COMPLETED", 1)
    assert tap.calls("requeue") == []


def test_a_program_that_fails_at_its_signal_is_not_requeued(cluster):
    job = cluster.submit(f"srun {LISTENER} USR2=3", *WITH_SIGNAL)
    job.await_output("listening")
    job.end_in(45)
    assert job.end() == ("FAILED", 0)
    assert job.exit_code == 3


def test_reprieve_run_names_the_signal_for_its_own_command_only(cluster):
    script = f"""
        reprieve run --signal=USR2 --requeue-on=none true
        {LISTENER}
    """
    job = cluster.submit(script, "--time=10", "--reprieve-signal=HUP", "--reprieve-lead=40s")
    job.await_output("listening")
    job.end_in(45)
    job.await_output("got HUP")
    assert "got USR2" not in job.output


def test_reprieve_run_under_a_warden_can_name_the_signal(cluster):
    script = f"{ONLY_ONCE}\nreprieve run --signal=USR2 --lead=40s {LISTENER} USR2=0"
    job = cluster.submit(script, "--reprieve", "--time=10")
    job.await_output("listening")
    job.end_in(45)
    assert job.end() == ("COMPLETED", 1)


def test_with_no_signal_set_the_time_limit_comes_as_usual(cluster):
    job = cluster.submit(f"srun {LISTENER} TERM=0", "--reprieve", "--time=10")
    job.await_output("listening")
    job.end_in(10)
    assert job.end() == ("TIMEOUT", 0)
    assert "got USR1" not in job.output
    assert "reprieve:" not in job.output


def test_preemption_before_any_run_requeues_once(cluster):
    script = f"{ONLY_ONCE}\nsrun sh -c 'echo started; sleep 1000'\necho next line"
    job = cluster.submit(script, "--reprieve", "-N2", "--partition=cancel")
    job.await_output("started", 2)
    cluster.preempt()
    assert job.end() == job.completion(1)
    assert job.output.count("requeueing job") == 1
    assert "next line" not in job.output


def test_a_program_that_fails_by_itself_fails_with_its_own_status(cluster):
    job = cluster.submit("srun sh -c 'exit 3'", "--reprieve")
    assert job.end() == ("FAILED", 0)
    assert job.exit_code == 3
    assert "reprieve:" not in job.output
