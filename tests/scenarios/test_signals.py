"""Signals, handlers, hooks and child processes."""

import os
import random
import signal

import pytest
from harness import STOPPED, wait_for

pytestmark = [pytest.mark.sanitized, pytest.mark.both_trainers]


def stop_steps(training):
    return [event.step for event in training.events("stopped")]


@pytest.mark.parametrize("seed", range(4))
def test_fifty_sigterms_to_random_ranks_stop_all_at_one_step(training, seed):
    chance = random.Random(seed)
    for stops in range(50):
        restored = len(training.events("restored"))
        slow = f"mid@{chance.randrange(4)}=sleep:{chance.randrange(4)}"
        launch = training.start("--step-ms", 0, "--at", slow, ranks=4)
        training.await_events("restored", restored + 4)
        training.await_steps(chance.randrange(8))
        launch.signal(chance.randrange(4), signal.SIGTERM)
        assert launch.wait() == [STOPPED] * 4, launch.output
        steps = stop_steps(training)[4 * stops :]
        assert steps == [steps[0]] * 4
    training.finish()
    training.run(ranks=4)
    training.assert_exact()


def test_ranks_far_apart_with_no_collective_stop_at_one_step(training):
    gate = training.gate()
    script = ("--at", f"after:500@0=hold:{gate}", "--at", f"after:5@1=hold:{gate}")
    launch = training.start("--alone", "--step-ms", 0, *script, ranks=2)
    training.await_events("held", 2)
    launch.signal(1, signal.SIGTERM)
    wait_for(lambda: training.journal("stop"), "the agreement")
    gate.unlink()
    assert launch.wait() == [STOPPED] * 2
    assert stop_steps(training) == [501, 501]


@pytest.mark.parametrize("names", ["TERM TERM", "USR1 TERM", "TERM USR1", "USR1"])
def test_several_signals_make_one_stop_and_one_checkpoint(training, names):
    script = [word for name in names.split() for word in ("--at", f"mid:5=raise:{name}")]
    training.run(*script, "--at", "hook=raise:TERM", ranks=3, expect=STOPPED)
    assert len(training.checkpoints()) == 1
    assert len(training.journal("stop")) == 1
    training.finish()
    training.run(ranks=3)
    training.assert_exact()


def test_a_signal_during_the_stops_own_save_changes_nothing(training):
    slow = training.gate()
    launch = training.start(
        "--at", "mid:5@1=raise:TERM", ranks=2, env=training.faults(FAULT_HOLD_WHILE=slow)
    )
    wait_for(slow.with_suffix(".held").exists, "the save")
    for rank in launch.ranks:
        launch.signal(rank, signal.SIGTERM)
    slow.unlink()
    assert launch.wait() == [STOPPED] * 2
    assert len(training.checkpoints()) == 1


def test_a_signal_during_a_background_save_stops_with_later_steps_saved_too(training):
    slow = training.gate()
    launch = training.start(
        "--at", "after:3=save", ranks=2, env=training.faults(FAULT_HOLD_WHILE=slow)
    )
    training.await_events("step", step=6, rank=0)
    launch.signal(1, signal.SIGTERM)
    wait_for(lambda: training.journal("stop"), "the agreement")
    slow.unlink()
    assert launch.wait() == [STOPPED] * 2
    assert training.checkpoints() == [f"step-{n:09}" for n in (3, stop_steps(training)[0])]


def test_a_signal_during_restore_reuses_the_last_commit(training):
    training.run("--steps", 4, ranks=2)
    slow = training.gate()
    launch = training.start(
        *("--at", "opened@0=raise:TERM"), ranks=2, env=training.faults(FAULT_HOLD_READ_WHILE=slow)
    )
    wait_for(slow.with_suffix(".held").exists, "the restore")
    training.await_events("opened", 4)
    slow.unlink()
    assert launch.wait() == [STOPPED] * 2
    (step,) = set(stop_steps(training))
    assert training.checkpoints() == sorted({"step-000000004", f"step-{step:09}"})
    training.run("--steps", step + 3, ranks=2)
    training.assert_exact()


def test_a_signal_during_the_last_step_leaves_a_finished_run(training):
    script = ("--at", "mid:7@1=raise:TERM", "--at", "mid:7=await-stop")
    training.run("--steps", 7, *script, ranks=3)
    assert training.checkpoints() == ["step-000000007"]
    assert not training.events("hook")
    training.assert_exact()


def test_a_signal_after_the_loop_leaves_a_finished_run(training):
    training.run("--steps", 7, "--at", "end=raise:TERM", "--at", "end=await-stop", ranks=2)
    assert training.checkpoints() == ["step-000000007"]


def test_a_sigterm_while_ranks_are_missing_ends_the_wait(training):
    launch = training.start(ranks=2, only=[0])
    wait_for(lambda: training.journal("open"), "the open")
    launch.signal(0, signal.SIGTERM)
    assert launch.wait() == [STOPPED]


def test_the_programs_term_handler_runs_once_after_the_commit(training):
    script = ["start=handle:TERM", "mid:3=raise:TERM", "mid:3=raise:TERM"]
    script += ["closed=show-handler:TERM"]
    training.run(*(word for entry in script for word in ("--at", entry)), expect=STOPPED)
    assert [event.detail for event in training.events("handler:TERM")] == ["committed"]
    assert [event.detail for event in training.events("disposition")] == ["own"]


def test_a_term_handler_installed_after_the_open_does_not_cost_the_save(training):
    script = ["restored=handle:TERM", "mid:5=raise:TERM", "closed=show-handler:TERM"]
    training.run(*(word for entry in script for word in ("--at", entry)), expect=STOPPED)
    assert [event.detail for event in training.events("handler:TERM")] == ["committed"]
    assert [event.detail for event in training.events("disposition")] == ["own"]


def test_the_programs_usr1_handler_is_left_alone(training):
    training.run("--steps", 20, "--at", "start=handle:USR1", "--at", "mid:3=raise:USR1")
    assert [event.step for event in training.events("handler:USR1")] == [2]
    assert not training.journal("stop")


def test_closing_puts_the_default_handlers_back(training):
    points = [f"{at}=show-handler:{name}" for at in ("end", "closed") for name in ("TERM", "USR1")]
    training.run("--steps", 1, *(word for entry in points for word in ("--at", entry)))
    seen = [event.detail for event in training.events("disposition")]
    assert seen == ["other", "other", "default", "default"]


def test_a_handler_installed_during_the_run_survives_the_close(training):
    training.run("--steps", 2, "--at", "mid:1=handle:TERM", "--at", "closed=show-handler:TERM")
    assert [event.detail for event in training.events("disposition")] == ["own"]


def test_another_signal_can_mean_save_and_requeue(training):
    launch = training.start("--set", "signal=sigusr2")
    training.await_steps()
    launch.signal(0, signal.SIGUSR2)
    assert launch.wait() == [STOPPED]
    assert training.journal("stop")[0]["reasons"] == "signal"


def test_a_run_off_the_main_thread_stops_and_runs_its_hook_there_once(training):
    launch = training.start("--thread", ranks=2)
    training.await_steps(3)
    launch.signal(0, signal.SIGTERM)
    assert launch.wait() == [STOPPED] * 2
    hooks = sorted((event.rank, event.detail) for event in training.events("hook"))
    assert hooks == [(0, "training thread"), (1, "training thread")]


def test_no_rank_returns_before_the_commit_and_every_hook(training):
    gate = training.gate()
    launch = training.start("--at", "mid:2=raise:TERM", "--at", f"hook@2=hold:{gate}", ranks=3)
    training.await_events("hook", 3)
    assert len(training.checkpoints()) == 1
    wait_for(lambda: training.journal("save"), "the journal")
    assert not training.events("stopped")
    gate.unlink()
    assert launch.wait() == [STOPPED] * 3


def test_a_hook_that_exits_does_not_hold_the_others(training):
    launch = training.start("--at", "mid:2=raise:TERM", "--at", "hook@1=exit:9", ranks=3)
    assert launch.wait() == [STOPPED, 9, STOPPED]


def test_a_run_can_be_closed_and_opened_again(training):
    script = ("--at", "after:3=reopen", "--at", "after:6=reopen", "--at", "mid:9@1=raise:TERM")
    training.run(*script, ranks=3, expect=STOPPED)
    assert [event.step for event in training.events("restored", rank=2)] == [0, 3, 6]
    training.finish()
    training.run(ranks=3)
    training.assert_exact()


@pytest.mark.parametrize("how", ["fork", "fork:use", "spawn"])
def test_children_are_not_ranks_and_can_be_terminated(training, how):
    training.run("--steps", 12, "--at", f"mid={how}", ranks=2)
    assert [event.detail for event in training.events("child")] == ["terminated"] * 24
    assert all("forked child" in event.detail for event in training.events("child-step"))
    assert bool(training.events("child-step")) == (how == "fork:use")
    assert not training.journal("stop")
    training.assert_exact()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_forked_child_does_not_hide_its_parents_death(training, victim):
    gate = training.gate()
    script = ("--at", f"mid:2@{victim}=fork:{gate}", "--at", f"mid:4@{victim}=raise:KILL")
    launch = training.start("--alone", *script, ranks=2)
    assert launch.wait()[1 - victim] == 1
    assert f"rank {victim} " in training.events("error")[0].detail


def test_sigterm_ends_a_rank_that_is_stuck_in_a_broken_run(training):
    gate = training.gate()
    launch = training.start("--at", f"mid:3=hold:{gate}", ranks=2)
    training.await_events("held", 2)
    launch.signal(1, signal.SIGKILL)

    def terminated():
        launch.signal(0, signal.SIGTERM)
        return launch.ranks[0].poll() == -signal.SIGTERM

    wait_for(terminated, "rank 0 to die of SIGTERM")
    assert not training.checkpoints()


def test_a_dead_reader_of_the_output_does_not_cost_the_save(training):
    reader, writer = os.pipe()
    os.close(reader)
    command = training.command("--at", "mid:2=raise:TERM")
    pid = os.posix_spawn(
        command[0],
        command,
        {},
        file_actions=[(os.POSIX_SPAWN_DUP2, writer, 2)],
        setsigdef=[signal.SIGPIPE],
    )
    os.close(writer)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == STOPPED
    assert len(training.checkpoints()) == 1
