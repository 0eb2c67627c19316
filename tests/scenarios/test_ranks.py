"""Who the ranks are, how they meet, and what happens when they disagree."""

import signal

import pytest
from harness import STOPPED, wait_for

pytestmark = [pytest.mark.sanitized, pytest.mark.both_trainers]


def errors(training):
    return {event.rank: event.detail for event in training.events("error")}


def test_a_batch_script_with_four_tasks_that_starts_one_process_has_one_rank(training):
    batch = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_PROCID": 0}
    launch = training.run("--steps", 2, env=batch)
    assert training.events("finished")[0].ranks == 1
    assert "nothing will requeue it" in launch.output


@pytest.mark.parametrize(
    "names",
    [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_ranks_come_from_the_innermost_launcher(training, names):
    outer = {"SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 5}
    training.run("--steps", 2, only=[0, 1], env=lambda rank: outer | {names[0]: rank, names[1]: 2})
    assert sorted((e.rank, e.ranks) for e in training.events("finished")) == [(0, 2), (1, 2)]


def test_ranks_that_never_arrive_are_named(training):
    training.run("--set", "hang=4s", ranks=4, only=[0], expect=1)
    assert "ranks 1, 2, 3 of 4 did not open the run within 4s" in errors(training)[0]


def test_a_missing_rank_0_is_named(training):
    training.run("--set", "hang=1s", ranks=2, only=[1], expect=1)
    assert "rank 0 of 2 did not open the run" in errors(training)[1]


def test_ranks_that_disagree_on_the_world_size_are_told(training):
    training.run(ranks=2, env=lambda rank: {"WORLD_SIZE": 2 + rank}, expect=1)
    assert all("rank 1 has a world size of 3" in error for error in errors(training).values())


@pytest.mark.parametrize("call", ["save", "phase:eval"])
def test_a_resume_point_in_mid_step_is_refused(training, call):
    training.run("--steps", 6, "--at", f"mid:3={call}", "--at", "mid:3=forgive", ranks=2)
    name = call.split(":")[0]
    for rank in (0, 1):
        (refusal,) = training.events(name, rank=rank)
        assert refusal.detail.startswith(name)
        assert f"rank {rank} is in the middle of step 2" in refusal.detail
    assert training.checkpoints() == ["step-000000006"]
    training.assert_exact()


@pytest.mark.parametrize("call", ["save", "save:best", "phase:eval"])
@pytest.mark.parametrize("caller", [0, 2])
def test_a_call_on_one_rank_fails_on_all_at_one_step_and_loses_nothing(training, call, caller):
    training.run("--at", f"after:3@{caller}={call}", ranks=3, expect=1)
    failures = training.events("error")
    assert len({event.step for event in failures}) == 1
    for failure in failures:
        assert f"rank {caller} called {call.split(':')[0]} at step 3, but rank" in failure.detail
    training.finish()
    training.run(ranks=3)
    training.assert_exact()


def test_waiting_for_a_save_that_others_skipped_is_an_error_not_a_hang(training):
    script = ("--at", "after:3@0=save", "--at", "after:3@0=wait", "--at", "after:3@0=abandon")
    launch = training.start("--set", "hang=5s", *script, ranks=2)
    launch.wait()
    (waited,) = training.events("wait")
    assert "rank 0 called save at step 3, but rank 1 had not done so after 5s" in waited.detail


def test_a_tag_saved_by_one_rank_at_the_end_does_not_cost_the_last_checkpoint(training):
    launch = training.start("--steps", 4, "--at", "after:4@0=save:final", ranks=2)
    assert launch.wait()[0] == 1
    assert "rank 0 called save at step 4, but rank 1 closed the run" in errors(training)[0]
    assert training.checkpoints() == ["step-000000004"]


def test_ranks_that_take_different_numbers_of_steps_are_told(training):
    launch = training.start("--alone", "--steps", 3, ranks=2, only=[0])
    training.start("--alone", ranks=2, only=[1], into=launch)
    assert launch.wait() == [1, 1]
    assert all("all ranks must take the same steps" in text for text in errors(training).values())


def test_a_rank_may_reach_a_save_long_after_the_others(training):
    gate = training.gate()
    script = ("--at", f"after:3@0=hold:{gate}", "--at", "after:3=save", "--at", "after:3=wait")
    launch = training.start("--steps", 5, *script, ranks=2)
    training.await_events("save", rank=1)
    gate.unlink()
    assert launch.wait() == [0, 0]
    assert training.checkpoints() == ["step-000000003", "step-000000005"]


@pytest.mark.parametrize("last", [0, 1])
def test_rank_0_may_finish_first_or_last(training, last):
    gate = training.gate()
    launch = training.start("--steps", 5, "--at", f"end@{last}=hold:{gate}", ranks=2)
    training.await_events("finished", rank=1 - last)
    gate.unlink()
    assert launch.wait() == [0, 0]
    assert not training.journal("failure")
    training.assert_exact()


def test_ranks_pass_over_a_stale_address_and_find_the_new_run(training):
    killed = training.start(ranks=2)
    training.await_steps()
    killed.end()
    assert list(training.directory.glob(".reprieve/*/address-*"))
    launch = training.start("--steps", 5, ranks=2, only=[1])
    training.await_events("started", 3)
    training.start("--steps", 5, ranks=2, only=[0], into=launch)
    assert launch.wait() == [0, 0]


def test_a_second_job_in_a_live_directory_is_refused_on_every_rank(training):
    first = training.start(ranks=2)
    training.await_steps()
    second = training.run(ranks=2, env={"MASTER_PORT": 1}, expect=1)
    assert second.output.count(f"in use by pid {first.ranks[0].pid} ") == 2
    first.signal(0, signal.SIGTERM)
    assert first.wait() == [STOPPED] * 2


def test_when_a_rank_fails_the_others_name_it_and_save_nothing(training):
    launch = training.start("--alone", "--at", "mid:4@1=abandon", ranks=3)
    assert launch.wait() == [1, 3, 1]
    assert all("rank 1 on " in text and "gave up" in text for text in errors(training).values())
    assert not training.checkpoints()


def test_another_world_size_is_refused_and_nothing_is_lost(training):
    training.run("--steps", 3, ranks=2)
    training.run(ranks=3, expect=1)
    assert all("saved with a world size of 2" in text for text in errors(training).values())
    assert training.checkpoints() == ["step-000000003"]


def test_another_task_of_the_same_array_is_refused(training):
    array = {"SLURM_JOB_ID": 11, "SLURM_ARRAY_JOB_ID": 10, "SLURM_ARRAY_TASK_ID": 0}
    training.run("--steps", 3, env=array)
    training.run(env=array | {"SLURM_JOB_ID": 12, "SLURM_ARRAY_TASK_ID": 1}, expect=1)
    assert "belongs to task 0 of this job array, and this is task 1" in errors(training)[0]
    wait_for(lambda: training.journal("refusal"), "the journal")
    assert training.checkpoints() == ["step-000000003"]
