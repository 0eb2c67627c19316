"""`reprieve lease`."""

import os
import signal
from pathlib import Path

import pytest
from harness import COMMAND, reprieve, wait_for
from leasing import SHORT_MS, freeze, state_of, thaw

pytestmark = pytest.mark.sanitized
in_redis = pytest.mark.parametrize("backend", ["redis"])
# Says who it is, and waits for a number to exit with.
SCRIPT = 'echo "[$$, $PPID, $REPRIEVE_LEASE_TOKEN]"; read code; exit $code'


def lease(stage, *options, script=SCRIPT):
    """Its last answer is the exit code."""
    url = ["--url", stage.url] if stage.redis else []
    command = [COMMAND, "lease", "db", *url, *options, "--", "sh", "-c", script]
    return stage.command("sh", "-c", '"$@"; echo $?', "sh", *command)


def test_it_waits_holds_and_passes_on_the_exit_code(stage):
    client = stage.client(limit=2)
    before = [client.take(), client.take()]
    late = lease(stage, "--max=2", "--timeout=25ms")
    assert late.answer() == 124
    assert 'no lease of "db" came within 25ms' in late.log

    command = lease(stage, "--max", 2)
    wait_for(lambda: client("metrics")["waiters"], "the command to queue")
    assert not command.has_answered()
    client("release")
    assert command.answer()[2] > max(before)
    assert client("acquire", 0) == "none"
    assert command(7) == 7
    assert client("held") == 1


def test_signals_reach_the_command_or_end_the_wait(stage):
    client = stage.client()
    script = "trap 'echo caught' USR1; echo $PPID; while sleep 0.05; do :; done"
    command = lease(stage, script=script)
    supervisor = command.answer()
    waiter = stage.command(
        COMMAND, "lease", "db", "--url", stage.redis.url if stage.redis else "run", "true"
    )
    wait_for(lambda: client("metrics")["waiters"], "the second to queue")
    os.kill(waiter.pid, signal.SIGTERM)
    wait_for(lambda: not client("metrics")["waiters"], "it to leave the queue")

    os.kill(supervisor, signal.SIGUSR1)
    assert command.answer() == "caught"
    os.kill(supervisor, signal.SIGTERM)
    assert command.answer() == 128 + signal.SIGTERM
    assert client("held") == 0


def test_a_lost_lease_ends_the_command_and_all_below_it(stage):
    script = 'sleep 600 & echo "[$!, $PPID]"; wait'
    command = lease(stage, f"--lease-timeout={SHORT_MS}ms", script=script)
    sleeper, supervisor = command.answer()
    freeze(supervisor)
    stage.client().take()
    thaw(supervisor)
    assert command.answer() == 125
    assert "ending sh" in command.log
    assert state_of(sleeper) is None


@in_redis
def test_with_the_server_away_it_can_keep_going(stage):
    command = lease(stage, "--lease-timeout=300ms", "--keep-going")
    command.answer()
    stage.redis.kill()
    wait_for(lambda: "going on with sh" in command.log, "the warning")
    assert command(0) == 0


@in_redis
def test_the_command_does_not_outlive_it_and_ps_shows_no_password(stage):
    stage.redis.cli("config", "set", "requirepass", "secret")
    stage.url = stage.url.replace("//", "//:secret@")
    child, supervisor, _ = lease(stage).answer()
    assert "secret" not in Path(f"/proc/{supervisor}/cmdline").read_text()
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: state_of(child) in ("Z", None), "the command's end")


def test_show_and_close_need_no_limit_and_create_nothing(stage):
    def ask(option):
        url = ["--url", stage.url] if stage.redis else []
        return stage.command("sh", "-c", '"$@" 2>&1', "sh", COMMAND, "lease", "db", *url, option)

    assert '"db" does not exist' in ask("--show").answer()
    stage.client(limit=20).take()
    metrics = ask("--show").answer()
    assert (metrics["limit"], metrics["held"]) == (20, 1)
    assert "closed with 1 holder" in ask("--close").answer()
    stage.client(limit=2)


@in_redis
def test_exit_codes(stage):
    url = f"--url={stage.url}"
    assert reprieve("lease", "db", url, "--max=2", "test", "-n", "").returncode == 1
    assert reprieve("lease", "db", url, "--max=2", "/no/such/program").returncode == 127
    assert "a limit of 2, not 1" in reprieve("lease", "db", url, "true").stderr


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        ([], 2, "name"),
        (["db"], 2, "a command"),
        (["db", "--max=0", "true"], 2, "--max"),
        (["db", "--timeout=soon", "true"], 2, "not a duration"),
        (["db", "--uri=redis://:secret@localhost", "true"], 2, "no such option: --uri;"),
        (["db", "redis://:secret@localhost", "true"], 2, "after --url"),
        (["redis://:secret@localhost", "true"], 125, "looks like a URL"),
        (["db", "--url=", "true"], 125, "it is empty"),
        (["db", "true"], 125, "no run is open"),
    ],
)
def test_mistakes(arguments, code, complaint):
    result = reprieve("lease", *arguments)
    assert result.returncode == code
    assert complaint in result.stderr
    assert "secret" not in result.stderr
