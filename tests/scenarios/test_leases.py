"""One suite for both tables, the run's and Redis's, through C and through Python."""

import time

import pytest
from harness import COMMAND, reprieve, wait_for
from leasing import LONG_MS, SHORT_MS, freeze, on_all, read_turns, thaw

pytestmark = [pytest.mark.both_trainers, pytest.mark.sanitized]

BRIEF_MS = 1500  # where an early expiry changes nothing


def test_up_to_the_limit_and_no_further(stage):
    client = stage.client(limit=2)
    assert client("acquire", 0) < client("acquire", 25)
    assert client("acquire", 0) == "none"
    began = time.monotonic()
    assert client("acquire", 25) == "none"
    assert time.monotonic() - began >= 0.025
    assert client("metrics")["waiters"] == 0

    assert [client("release"), client("release")] == [True, True]
    assert "released too often" in client("release")
    client.take()
    assert client("held") == 1


def test_one_count_by_name_and_by_handle(stage, tmp_path):
    first = stage.client(limit=3, name='d/b: é "%s" {x}')
    first.ok("export", tmp_path / "handle")
    by_name = stage.client(limit=3, name='d/b: é "%s" {x}')
    by_handle = stage.process().ok("import", tmp_path / "handle")
    for client in (first, by_name, by_handle):
        client.take()
    assert by_handle("acquire", 0) == "none"
    assert first("metrics")["name"] == 'd/b: é "%s" {x}'

    other = stage.process()
    assert "a limit of 3, not 4" in other("open", 'd/b: é "%s" {x}', 4, stage.url, LONG_MS)
    for _ in range(2):
        other.ok("open", "-", 1, stage.url, LONG_MS).take()


def test_threads_of_several_ranks_keep_to_the_limit(stage, tmp_path):
    ranks = stage.ranks(3)
    on_all(ranks, "run", tmp_path / "ranks")
    on_all(ranks, "open", "db", 3, stage.url, LONG_MS)
    on_all(ranks, "hammer", 4, 25, tmp_path / "turns")
    most, tokens = read_turns(tmp_path / "turns")
    assert most <= 3
    assert len(tokens) == ranks[1]("metrics")["releases"] == 300

    ranks[2].take()
    assert f"pid {ranks[2].pid} on b, rank 2" in ranks[0]("metrics")["holders"][0]["holder"]
    if not stage.redis:
        ranks[2].kill()
        wait_for(lambda: ranks[0]("held") == 0, "the dead rank's lease")


def test_the_dead_neither_hold_nor_wait(stage):
    timeout_ms = SHORT_MS if stage.redis else LONG_MS  # the run needs no timeout to see an exit
    holder, doomed = (stage.client(timeout_ms=timeout_ms) for _ in range(2))
    waiter, observer = stage.client(), stage.client()
    token = holder.take()
    doomed.queue(observer)
    waiter.queue(observer)
    doomed.kill()
    holder.kill()
    assert waiter.answer() > token
    assert observer("held") == 1


def test_a_frozen_holder_expires_and_is_told_and_counts_again(stage):
    holder, other = stage.client(timeout_ms=SHORT_MS), stage.client()
    token = holder.take()
    freeze(holder.pid)
    assert other.take() > token
    wait_for(lambda: f"the lease of pid {holder.pid} on" in stage.logs, "the log line")

    thaw(holder.pid)
    wait_for(lambda: "this process's lease had expired" in holder.log, "the news")
    assert holder("valid") is False
    assert other("held") == 2
    assert other("release") is True
    assert other("acquire", 0) == "none"
    assert holder("release") is False
    assert other.take() > token
    assert other("metrics")["expiries"] == 1


def test_a_grant_that_expired_unread_is_not_used(stage):
    holder, sleeper = stage.client(), stage.client(timeout_ms=BRIEF_MS)
    holder.take()
    sleeper.queue(holder)
    freeze(sleeper.pid)
    assert holder("release") is True
    token = holder.take()
    thaw(sleeper.pid)
    wait_for(lambda: holder("metrics")["waiters"] == 1, "the sleeper to queue again")
    assert not sleeper.has_answered()
    assert holder("release") is True
    assert sleeper.answer() > token


def test_a_busy_holder_keeps_its_lease_and_a_waiter_its_place(stage):
    holder, waiter = (stage.client(timeout_ms=SHORT_MS) for _ in range(2))
    later = stage.client()
    holder.take()
    waiter.queue(later)
    later.queue(holder)
    holder.ok("busy", SHORT_MS * 5 // 2)
    assert not waiter.has_answered()
    assert holder("release") is True
    assert isinstance(waiter.answer(), int)
    assert waiter("metrics")["expiries"] == 0


def test_a_lost_answer_is_asked_for_again_and_counts_once(stage):
    url = stage.redis and stage.redis.socket_url  # TCP would deliver the answer all the same
    client, observer = stage.client(limit=2, url=url), stage.client(limit=2)
    observer.take()
    assert client("deafen") == 1
    client.take()
    assert observer("held") == 2
    assert client("deafen") == 1
    assert client("release") is True
    assert observer("held") == 1


def test_a_release_that_cannot_get_through_is_false(stage):
    holder, other = stage.client(timeout_ms=BRIEF_MS), stage.client()
    holder.take()
    freeze(stage.server_pid)
    holder("deafen")
    assert holder("release") is False
    assert "left to expire" in holder.log
    thaw(stage.server_pid)
    other.take()


def test_close_warns_wakes_and_leaves_nothing(stage, tmp_path):
    holder, waiter, closer = (stage.client() for _ in range(3))
    closer.ok("export", tmp_path / "handle")
    token = holder.take()
    waiter.queue(closer)
    closer.ok("close").ok("close")
    assert closer.log.count('"db" was closed with 1 holder') == 1
    assert closer.log.count('"db" was closed with 1 waiter') == 1
    assert "has been closed" in waiter.answer()
    assert holder("release") is False
    if stage.redis:
        assert stage.redis.cli("keys", "*") == ["reprieve:server"]

    anew = stage.client(limit=5)
    assert anew.take() > token
    copy = stage.process().ok("import", tmp_path / "handle")
    for stale in (holder, closer, copy):
        assert "has been closed" in stale("acquire", 0)
        assert "has been closed" in stale("held")
    copy.ok("close")
    assert anew("metrics")["acquires"] == 1


def test_first_come_first_served(stage):
    holder, observer = stage.client(), stage.client()
    waiters = [stage.client() for _ in range(5)]
    token = holder.take()
    for waiter in waiters:
        waiter.queue(observer)
    for waiter in waiters:
        assert holder("release") is True
        assert holder("acquire", 0) == "none"
        holder, before, token = waiter, token, waiter.answer()
        assert token > before


def test_a_wait_that_holds_up_a_stop_goes_first_and_waits_on(stage, tmp_path):
    (rank,) = stage.ranks(1)
    rank.ok("run", tmp_path / "own").ok("open", "db", 1, stage.url, SHORT_MS)
    if not stage.redis:
        stage.host = rank  # so that the others are in its run
    holder, earlier = stage.client(), stage.client()
    stopper = stage.command("sh", "-c", 'read go; "$@"', "sh", COMMAND, "stop", tmp_path / "own")
    holder.take()
    earlier.queue(holder)
    stopper.begin("go")
    wait_for(lambda: rank("pending"), "the notice")
    rank.queue(holder)
    assert not rank.has_answered(SHORT_MS / 1000 / 2)
    assert holder("release") is True
    assert isinstance(rank.answer(), int)
    assert not earlier.has_answered()
    assert rank("step") == "stopped"
    assert "step 1" in stopper.answer()
    assert reprieve("verify", tmp_path / "own").returncode == 0


def test_a_rank_at_the_stop_gives_up_only_a_lease_that_another_needs(stage, tmp_path):
    ranks = first, second = stage.ranks()
    on_all(ranks, "run", tmp_path / "ranks")
    first.ok("open", "licence", 1, stage.url, SHORT_MS).take()
    first.ok("aside")
    on_all(ranks, "open", "db", 1, stage.url, SHORT_MS)
    token = first.take()
    second.queue(first)
    first.ok("stop").begin("step")
    assert second.answer() > token
    assert '"db": this rank has reached the stop, and gives up' in first.log
    assert second.ok("open", "licence", 1, stage.url, SHORT_MS)("held") == 1
    assert [second("step"), first.answer()] == ["stopped"] * 2
    assert first("release") is False
    assert reprieve("verify", tmp_path / "ranks").returncode == 0


def test_metrics(stage):
    holder, waiter, observer = (stage.client(limit=12) for _ in range(3))
    tokens = [holder.take() for _ in range(12)]  # more than one message of the link holds
    waiter.queue(observer)
    holder.ok("busy", 130)
    metrics = observer("metrics")
    assert (metrics["limit"], metrics["held"], metrics["waiters"]) == (12, 12, 1)
    assert [each["token"] for each in metrics["holders"]] == tokens
    assert all(each["held_ms"] >= 100 for each in metrics["holders"])
    assert metrics["mean_wait_ms"] == 0

    assert holder("release") is True
    token = waiter.answer()
    metrics = observer("metrics")
    assert (metrics["acquires"], metrics["releases"], metrics["waiters"]) == (13, 1, 0)
    assert metrics["mean_wait_ms"] >= 100 / 13
    assert [each["token"] for each in metrics["holders"]] == [*tokens[:-1], token]
    assert metrics["holders"][-1]["holder"].startswith(f"pid {waiter.pid} on ")
