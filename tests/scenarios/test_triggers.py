"""What starts a save: periods, requests, commands and the program's own calls."""

import json
import os

import pytest
from harness import STOPPED, reprieve, wait_for

pytestmark = [pytest.mark.sanitized, pytest.mark.both_trainers]


def test_a_period_in_steps_saves_at_its_multiples_across_restarts(training):
    settings = ("--set", "every=4steps", "--set", "keep=all")
    training.run("--steps", 10, *settings, ranks=2)
    training.run("--steps", 16, *settings, ranks=2)
    assert training.checkpoints() == [f"step-{step:09}" for step in (4, 8, 10, 12, 16)]
    training.assert_exact()


def test_a_period_in_time_saves_and_a_killed_run_resumes_from_it(training):
    launch = training.start("--set", "every=20ms", ranks=3)
    wait_for(lambda: len(training.journal("save")) >= 5, "five saves")
    launch.end()
    training.finish()
    training.run(ranks=3)
    assert training.events("restored")[-1].step >= training.journal("save")[4]["step"]
    training.assert_exact(no_step_lost=False)


def test_saves_faster_than_the_disk_do_not_deadlock_with_collectives(training):
    size = ("--bytes", 4 << 20)
    options = ("--step-ms", 0, "--set", "every=1ms", "--set", "keep=2", "--at", "after=save")
    training.run("--steps", 30, *size, *options, ranks=3)
    assert len(training.journal("save")) >= 30
    assert len(training.checkpoints()) == 2
    training.assert_exact(*size)


def test_the_environment_beats_the_programs_own_setting(training):
    training.run("--steps", 6, "--set", "every=2steps", env={"REPRIEVE_EVERY": "5 steps"})
    assert [save["step"] for save in training.journal("save")] == [5, 6]


def test_any_one_rank_can_ask_for_a_save_or_a_stop(training):
    launch = training.start("--at", "mid:2@2=request:save", ranks=3)
    wait_for(training.checkpoints, "the save")
    training.finish()
    assert launch.wait() == [0] * 3
    assert training.journal("save")[0]["reasons"] == "request"

    training.directory = training.folder / "second"
    training.until.unlink()
    training.run("--at", "mid:2@1=request:stop", ranks=3, expect=STOPPED)
    assert training.journal("stop")[0]["reasons"] == "stop"


def test_the_save_and_stop_commands_return_once_it_is_done(training):
    launch = training.start(ranks=2)
    training.await_steps()
    saved = reprieve("save", training.directory)
    assert saved.returncode == 0, saved.stderr
    (name,) = training.checkpoints()
    assert name in saved.stdout
    training.await_steps()

    stopped = reprieve("stop", training.directory)
    assert stopped.returncode == 0, stopped.stderr
    assert len(training.checkpoints()) == 2
    assert launch.wait() == [STOPPED] * 2
    assert f"stopped at step {training.events('stopped')[0].step}," in stopped.stdout


def test_the_save_command_reports_a_failed_save(training):
    training.start(env=training.faults(FAULT_FAIL_WHILE=training.gate()))
    training.await_steps()
    result = reprieve("save", training.directory)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


@pytest.mark.parametrize("command", ["save", "stop"])
def test_a_command_with_no_live_run_says_so_and_does_not_touch_the_next(training, command):
    assert "No such file" in reprieve(command, training.directory).stderr
    killed = training.start()
    training.await_steps()
    killed.end()
    result = reprieve(command, training.directory)
    assert (result.returncode, "no run is open" in result.stderr) == (1, True)
    training.run("--steps", 80)
    assert training.checkpoints() == ["step-000000080"]


def test_a_tagged_save_is_kept_and_never_resumed_from(training):
    script = ("--at", "mid:8=save:best", "--at", "mid:8=wait", "--at", "mid:9=raise:KILL")
    training.run("--set", "every=2steps", "--set", "keep=1", *script, expect=-9)
    training.run("--steps", 7, "--set", "keep=1")
    assert training.events("restored")[-1].step in (6, 8)
    manifests = training.directory.glob("step-*/manifest.json")
    tags = [json.loads(path.read_text()).get("tag") for path in manifests]
    assert tags.count("best") == 1


def test_a_finished_run_restarts_harmlessly_and_can_be_extended(training):
    training.run("--steps", 5, ranks=2)
    training.run("--steps", 5, ranks=2)
    assert len(training.events("step", rank=0)) == 5
    assert training.checkpoints() == ["step-000000005"]
    training.run("--steps", 9, ranks=2)
    training.assert_exact()


def test_a_run_that_ended_early_stays_ended(training):
    training.finish()
    training.run("--steps", 5, ranks=2)
    training.until.unlink()
    training.run("--steps", 5, ranks=2)
    assert [event.step for event in training.events("finished")] == [1] * 4
    assert training.checkpoints() == ["step-000000001"]


def test_a_phase_saves_first(training):
    gate = training.gate()
    training.start("--at", "after:4=phase:eval", "--at", f"after:4=hold:{gate}", ranks=2)
    assert wait_for(training.checkpoints, "the save") == ["step-000000004"]


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--set", "lead=5 parsecs"], {}, "lead: cannot use '5 parsecs'; give auto or a duration"),
        (["--set", "evry=5m"], {}, "evry: no such setting; the settings are lead, every"),
        ([], {"REPRIEVE_KEEP": "0"}, "REPRIEVE_KEEP: cannot use '0'; give auto, all or a number"),
        (["--set", "rank=1"], {}, "cannot use rank=1 with world_size=; give both"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(training, options, env, message):
    training.run("--steps", 2)
    training.run(*options, env=env, expect=1)
    assert message in training.events("error")[0].detail
    assert training.checkpoints() == ["step-000000002"]


def test_an_unwritable_directory_is_named_with_its_remedy(training):
    training.run("--steps", 2)
    training.directory.chmod(0o555)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    training.run(ranks=2, prefix=as_user, expect=1)
    training.directory.chmod(0o755)
    for error in training.events("error"):
        assert f"{training.directory}' as the run directory: Permission denied; " in error.detail
    assert training.checkpoints() == ["step-000000002"]


def test_the_directory_may_name_the_job_and_hold_any_text(training):
    array = {"SLURM_JOB_ID": 12, "SLURM_ARRAY_JOB_ID": 10, "SLURM_ARRAY_TASK_ID": 3}
    training.directory = training.folder / "new/é 100%%/%j-%A_%a%s"
    training.run("--steps", 2, env=array)
    assert (training.folder / "new/é 100%/12-10_3%s/latest/manifest.json").exists()
