"""`reprieve status`."""

import json
import signal

import pytest
from harness import STOPPED, reprieve, status, wait_for
from leasing import freeze

pytestmark = pytest.mark.sanitized


def test_a_live_run_shows_its_progress_its_saves_and_who_is_behind(training):
    early = training.gate("early")
    stuck = ("--at", f"after:10=hold:{early}", "--at", f"mid:400@1=hold:{training.gate()}")
    options = ("--steps", 100_000, "--set", "every=300steps", *stuck)
    training.start(*options, ranks=3, env=lambda rank: {"SLURMD_NODENAME": "n\x1b[2J"})
    wait_for(lambda: status(training).get("step") == 10, "a step to measure the speed from")
    early.unlink()

    def settled():
        now = status(training)
        steps = [rank["step"] for rank in now.get("slowest", [])]
        return (
            steps == [399, 400, 400] and now["last_commit"] and now.get("saving") is False and now
        )

    now = wait_for(settled, "the status")
    assert (now["state"], now["ranks"], now["step"]) == ("training", 3, 400)
    assert (now["total_steps"], now["next_save_step"]) == (100_000, 600)
    assert (now["last_commit"]["step"], now["slowest"][0]["rank"]) == (300, 1)
    assert 0 < now["steps_per_second"] < 400  # a step sleeps for 5 ms
    assert now["finish_in_ms"] > 200_000

    shown = reprieve("status", training.directory).stdout
    for line in ("400 of 100000", "step-000000300", "at step 600", "slowest     rank 1 on n"):
        assert line in shown
    assert "\x1b" not in shown


def test_a_commit_that_is_newer_than_the_report_is_not_contradicted(training):
    launch = training.start("--set", "every=10steps")
    reported = wait_for(lambda: status(training).get("step"), "the status")
    wait_for(lambda: training.journal("save")[reported // 10 :], "a later save")
    freeze(launch.ranks[0].pid)
    now = status(training)
    assert now["last_commit"]["step"] <= now["step"]
    assert now["last_commit"]["step"] < now.get("next_save_step", 10**9)


def test_ranks_that_are_missing_show(training):
    training.start(ranks=3, only=[0, 1])
    wait_for(lambda: status(training).get("joined") == 2, "two ranks")
    assert "joining, 2 of 3 ranks" in reprieve("status", training.directory).stdout


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_has_ended_is_not_shown_as_running(training, ending):
    launch = training.start("--set", "every=1h")
    assert wait_for(lambda: status(training).get("next_save_in_ms"), "the status") > 3_000_000
    launch.signal(0, ending)
    is_saved = launch.wait() == [STOPPED]
    now = status(training)
    assert (now["state"], bool(now["last_commit"])) == ("not running", is_saved)
    assert is_saved == (ending == signal.SIGTERM)


def test_a_run_that_has_stopped_reporting_is_shown_as_silent(training):
    launch = training.start("--steps", 10**6)
    wait_for(lambda: status(training).get("finish_in_ms"), "the status")
    freeze(launch.ranks[0].pid)
    (path,) = training.directory.glob(".reprieve/*/status.json")
    old = json.loads(path.read_text())
    path.write_text(json.dumps(old | {"time_ms": old["time_ms"] - 60_000}))
    assert status(training)["state"] == "silent"
    shown = reprieve("status", training.directory).stdout
    assert " of 1000000" in shown
    assert not [line for line in ("speed", "to finish", "next save") if line in shown]


@pytest.mark.parametrize("exists", [False, True])
def test_a_directory_that_holds_no_run_is_named(tmp_path, exists):
    if exists:
        (tmp_path / "nowhere").mkdir()
    done = reprieve("status", tmp_path / "nowhere")
    assert (done.returncode, done.stdout) == (1, "")
    assert "nowhere" in done.stderr
