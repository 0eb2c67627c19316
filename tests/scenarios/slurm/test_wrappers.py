"""What may stand between Slurm and the trainer: shells, containers, and `reprieve run`."""

import os
import shlex
import signal

import pytest
from cluster import parent_of, until, warden_of
from harness import BUILD, COMMAND, reprieve


def wrapped(line):
    return shlex.join(["bash", "-c", f"{line}; echo wrapper went on"])


@pytest.mark.both_trainers
def test_a_save_outlasts_a_wrapper_that_dies_of_the_signal(cluster, training):
    gate, faults = training.slow_save()
    job = cluster.submit(f"srun {wrapped(training.line(**faults))}", "--reprieve", "-N2")
    pid = training.await_run()
    warden = warden_of(pid)
    cluster.preempt()
    training.await_held(gate)
    until(lambda: parent_of(pid) == warden, "the wrapper's death")
    gate.unlink()
    training.assert_completes(job)


@pytest.mark.both_trainers
@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_that_reaches_only_one_warden_saves_and_requeues(cluster, training, rank):
    job = cluster.submit(f"srun {wrapped(training.line())}", "--reprieve", "-N2")
    pid = training.await_events("step", rank=rank)[0].pid
    os.kill(warden_of(pid), signal.SIGUSR1)
    training.assert_completes(job)


@pytest.mark.both_trainers
def test_a_term_that_reaches_only_the_warden_saves_and_then_ends_the_wrapper(cluster, training):
    job = cluster.submit(f"srun {wrapped(training.line())}", "--reprieve")
    os.kill(warden_of(training.await_run()), signal.SIGTERM)
    assert job.end() == ("FAILED", 0)
    assert job.exit_code == 75
    assert "wrapper went on" not in job.output
    training.assert_saved()


def test_a_trainer_in_a_container_is_requeued(cluster, training, work):
    (work / "enter").write_text(f"""
        set -e
        mkdir -p {work}/tmp-$SLURM_PROCID && cd {work}/tmp-$SLURM_PROCID
        mount -t tmpfs tmpfs $PWD && cd $PWD
        for path in {training.folder} {BUILD}; do
            mkdir -p ./${{path#/tmp/}}
            mount --bind $path ./${{path#/tmp/}}
        done
        mount --rbind $PWD /tmp && cd /
        mount --bind /dev/null $(command -v scontrol)
        exec env -i "$@"
    """)
    container = "unshare --map-root-user --mount --pid --fork --mount-proc sh enter"
    job = cluster.submit(f"srun {container} {training.line()}", "--reprieve", "-N2")
    training.await_run()
    cluster.preempt()
    training.await_events("restored", 2, detail="resumed")
    training.finish()
    assert job.end() == job.completion(1)
    assert training.events("finished")[0].ranks == 2
    training.assert_exact()


@pytest.mark.parametrize("flag", ["--kill-on-bad-exit", "--wait=1"])
def test_one_ranks_slow_save_completes(cluster, training, flag):
    gate, faults = training.slow_save()
    line = training.line(**faults, FAULT_RANK=1)
    job = cluster.submit(f"srun {flag} {wrapped(line)}", "--reprieve", "-N2", "-n3")
    training.await_run()
    job.signal("USR1")
    training.await_held(gate)
    cluster.ask("srun", "sleep", "3")  # long enough for either flag to have struck
    assert training.events("stopped") == []
    gate.unlink()
    training.assert_completes(job)


def test_reprieve_run_works_with_no_plugin(start_cluster, training):
    cluster = start_cluster(plugstack="")
    script = f"srun reprieve run --max-restarts 4 -- {training.line()}"
    job = cluster.submit(script, "-N2", "--partition=cancel", "--open-mode=append")
    training.await_run()
    cluster.preempt()
    training.assert_completes(job)
    assert "restart 1 of at most 4" in job.output


def test_reprieve_run_under_a_warden_adds_only_its_flags(cluster, training):
    script = f"""
        reprieve run --requeue-on=none true
        reprieve run --signal=USR2 bash -c {shlex.quote("cat /proc/$PPID/comm")}
        reprieve run --signal=USR2 {training.line()}
    """
    job = cluster.submit(script, "--reprieve-signal=HUP")
    training.await_run()
    job.signal("USR2", "--batch")
    training.assert_completes(job)
    assert job.output.startswith("slurm_script\n")


def test_reprieve_run_outside_slurm_saves_and_says_that_nothing_requeues(training):
    launch = training.start(prefix=[COMMAND, "run", "--"])
    training.await_run()
    launch.signal(0, signal.SIGTERM)
    assert launch.wait() == [75]
    assert launch.output.count("not a Slurm job, so nothing will requeue it") == 1
    training.assert_saved()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--lead=soon", "true"], 2, '--lead: cannot use "soon"'),
        (["--leed=5m", "true"], 2, "--leed: no such setting"),
        (["--lead"], 2, '--lead: cannot use ""'),
        (["--"], 2, "no command given"),
        (["/nowhere"], 127, "cannot run /nowhere: No such file"),
    ],
)
def test_reprieve_run_explains_a_bad_command_line(words, status, message):
    result = reprieve("run", *words)
    assert result.returncode == status
    assert message in result.stderr
