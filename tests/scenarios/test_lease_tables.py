"""What differs between the tables: a run ends and is suspended, and a server restarts."""

import socket

import pytest
from harness import reprieve, wait_for
from leasing import FOREVER, LONG_MS, SHORT_MS, freeze, on_all, read_turns, thaw

pytestmark = pytest.mark.sanitized
in_run = pytest.mark.parametrize("backend", ["run"])
in_redis = pytest.mark.parametrize("backend", ["redis"])
# A kill loses nothing that was written, and syncs would tie every lease to the disk's speed.
KEEPS_DATA = ("--appendonly", "yes", "--appendfsync", "no")
SECRET = "hunter/2@x"


@in_run
def test_the_runs_status_shows_its_leases(stage, tmp_path):
    holder, waiter = stage.client(), stage.client()
    holder.take()
    waiter.queue(holder)
    line = "leases      db: 1 of 1 held, 1 waiting; for "
    wait_for(lambda: line in reprieve("status", tmp_path / "run").stdout, "the status")


@in_run
def test_semaphores_end_with_the_run_and_tokens_rise_into_the_next(stage, tmp_path):
    holder, waiter = stage.client(), stage.client()
    token = holder.take()
    waiter.queue(holder)
    stage.host.ok("end")
    assert waiter.answer().startswith("error: ")
    assert holder("release") is False
    assert "no run is open" in holder("acquire", FOREVER)

    stage.host.ok("run", tmp_path / "run")
    assert holder.take() > token
    assert waiter("acquire", 0) == "none"


@in_run
@pytest.mark.parametrize("is_made_first", [False, True], ids=["made-in-the-run", "made-before-it"])
def test_rank_0_keeps_the_semaphores_until_all_have_closed(stage, tmp_path, is_made_first):
    stage.host = None
    ranks = zero, late = stage.ranks()
    if is_made_first:
        late.ok("open", "db", 1, "run", LONG_MS)
    on_all(ranks, "run", tmp_path / "ranks")
    if not is_made_first:
        late.ok("open", "db", 1, "run", LONG_MS)
    zero.begin("end")
    assert not zero.has_answered(0.5)
    late.take()
    assert late("release") is True
    late.ok("end")
    assert zero.answer() == "ok"


@in_redis
def test_rank_0_waits_for_nobody_if_it_keeps_no_semaphore(stage, tmp_path):
    ranks = zero, late = stage.ranks()
    on_all(ranks, "open", "db", 1, stage.url, LONG_MS)
    on_all(ranks, "run", tmp_path / "ranks")
    zero.ok("end")
    late.take()


@in_run
@pytest.mark.parametrize("with_holder", [False, True], ids=["slow-rank-0", "suspended-job"])
def test_time_in_which_rank_0_stood_still_expires_nothing(stage, with_holder):
    holder, other = stage.client(timeout_ms=SHORT_MS), stage.client()
    holder.take()
    frozen = [stage.host.pid] + [holder.pid] * with_holder
    for pid in frozen:
        freeze(pid)
    other.ok("busy", SHORT_MS + 500)
    for pid in reversed(frozen):
        thaw(pid)
    assert other("acquire", 0) == "none"
    wait_for(lambda: holder("valid"), "a renewal")
    assert holder("release") is True


@in_redis
@pytest.mark.parametrize("redis_options", [(), KEEPS_DATA], ids=["data-lost", "data-kept"])
def test_a_restart_under_load_keeps_the_limit_and_the_rise_of_tokens(stage, tmp_path):
    holder, *clients = (stage.client(limit=2, timeout_ms=9000) for _ in range(3))
    holder.take()
    log = tmp_path / "turns"
    for client in clients:
        client.begin("hammer", 3, 60, log)
    wait_for(lambda: log.exists() and log.read_text().count("+") > 10, "some turns")
    stage.redis.kill()
    stage.redis.start()
    for client in clients:
        assert client.answer() == "ok"
        client.ok("hammer", 2, 5, log)  # in case all the rest came before the restart
    most, tokens = read_turns(log)
    assert (most, len(tokens), tokens) == (1, 380, sorted(tokens))
    assert holder("held") == 1


@in_redis
def test_after_a_loss_of_data_a_new_handle_lets_the_holders_report_back(stage):
    holder, newcomer = stage.client(), stage.process()  # no renewal is due in this test
    holder.take()
    stage.redis.kill()
    stage.redis.start()
    newcomer.ok("open", "db", 1, stage.url, LONG_MS)
    assert int(stage.redis.info("uptime_in_seconds")) >= 2
    wait_for(lambda: newcomer("held") == 1, "the holder")
    assert newcomer("acquire", 0) == "none"
    assert holder("release") is True


@in_redis
def test_a_close_is_not_taken_for_a_restart(stage):
    first, second = stage.client(timeout_ms=100), stage.client(timeout_ms=100)
    stage.redis.cli("flushall")
    assert [first("held"), second("held")] == [0, 0]
    first.ok("close")
    assert "has been closed" in second("acquire", 0)


@in_redis
def test_databases_are_apart(stage):
    for database in (0, 1):
        assert stage.client(url=f"{stage.url}/{database}")("acquire", 0) != "none"
    assert "out of range" in stage.process()("open", "db", 1, f"{stage.url}/99", LONG_MS)


@in_redis
@pytest.mark.both_trainers
@pytest.mark.parametrize(
    "redis_options",
    [("--requirepass", SECRET, "--user", "me", "on", ">own", "~reprieve:*", "+@all", "-info")],
)
def test_passwords_work_and_are_never_shown(stage, tmp_path):
    def url(credentials):
        return stage.url.replace("//", f"//{credentials}@")

    client = stage.process()
    assert "wants a password" in client("open", "db", 3, stage.url, LONG_MS)
    refusal = client("open", "db", 3, url(f":not-{SECRET}"), LONG_MS)
    assert f"{stage.url} refuses the password" in refusal
    client.ok("open", "db", 3, url(f":{SECRET}"), LONG_MS).ok("export", tmp_path / "handle")
    stage.process().ok("import", tmp_path / "handle").take()
    stage.client(limit=3, url=url("me:own")).take()
    by_environment = stage.process(REPRIEVE_LEASE_URL=stage.url, REPRIEVE_LEASE_PASSWORD=SECRET)
    assert by_environment.ok("open", "db", 3, "-", LONG_MS)("held") == 2
    assert (
        SECRET.encode() not in (refusal + stage.logs).encode() + (tmp_path / "handle").read_bytes()
    )


def test_a_server_that_is_not_there_is_an_error_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        result = reprieve("lease", "db", f"--url=redis://:secret@{address}", "--", "true")
    assert result.returncode == 125
    assert f"cannot reach redis://{address}: Connection refused" in result.stderr
    assert "secret" not in result.stderr
