"""`reprieve report`, on the journals of real runs and on some that no test could wait for."""

import json
import os
import signal
import subprocess
import unicodedata
from html.parser import HTMLParser

import pytest
from harness import PATIENCE, STOPPED, reprieve, wait_for

pytestmark = pytest.mark.sanitized
EPOCH_MS = 1_800_000_000_000
HOSTILE = "</td></title><script>alert(1)</script><img src=x onerror='a'>&lt;\"\x1b[2J\x9b\u202e\n"


def report(directory, *flags):
    done = reprieve("report", directory, *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def facts(directory):
    return json.loads(report(directory, "--json"))


def columns(directory, *keys):
    return [tuple(run[key] for key in keys) for run in facts(directory)["runs"]]


def write(directory, writer, *records):
    """Each record is (seconds, event, fields)."""
    folder = directory / "journal"
    folder.mkdir(parents=True, exist_ok=True)
    entries = [{"time_ms": EPOCH_MS + int(1000 * s), "event": e} | more for s, e, more in records]
    path = folder / f"{entries[0]['time_ms']}-{writer}-1.jsonl"
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def saved(at, step, reasons="period", **more):
    return at, "save", {"step": step, "reasons": reasons, "took_ms": 4000, "held_ms": 1000} | more


def write_run(directory, epoch, at, first, *rest, node="n1", job=7):
    who = {"epoch": epoch, "job": job, "restarts": epoch - 1, "ranks": 2, "node": node}
    begun = [(0, "open", who), (10, "start", {"step": first}), (10, "ready", {"step": first})]
    return write(directory, "run", *[(at + s, event, more) for s, event, more in [*begun, *rest]])


def closed(at, step, outcome, reasons="none"):
    return at, "close", {"step": step, "outcome": outcome, "reasons": reasons}


def test_help_and_mistakes(tmp_path):
    assert "--html" in reprieve("report", "--help").stdout
    assert reprieve("report", tmp_path, "--json", "--html").returncode == 2
    for directory, cause in [(tmp_path, "has no run"), (tmp_path / "nowhere", "No such file")]:
        done = reprieve("report", directory, "--html")
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr


def test_real_runs_that_stop_fail_die_and_finish(training):
    steps = ("--steps", 40, "--set", "every=10steps")
    gate = training.gate()
    launch = training.start(*steps, f"--at=after:4=hold:{gate}")
    training.await_events("held")
    launch.signal(0, signal.SIGTERM)
    wait_for(lambda: training.journal("stop"), "the agreement")
    gate.unlink()
    assert launch.wait() == [STOPPED]
    tagged = ("--at=after:16=save:best", "--at=after:17=wait")
    training.run(*steps, *tagged, "--at=after:17=abandon", expect=3)
    training.run(*steps, "--at=after:23=wait", "--at=after:23=raise:KILL", expect=-signal.SIGKILL)
    training.run(*steps)
    assert columns(training.directory, "ending", "first_step", "saved_step", "lost_is_exact") == [
        ("SIGTERM", 0, 5, True),
        ("failed", 5, 10, True),
        ("unknown", 10, 20, False),
        ("finished", 20, 40, True),
    ]
    runs = facts(training.directory)["runs"]
    assert [runs[i]["lost_steps"] for i in (0, 1, 3)] == [0, 7, 0]
    assert 0 <= runs[2]["lost_steps"] <= 3
    table = report(training.directory)
    assert "gave up after step 17" in table
    assert "no closing record" in table
    assert f"at least {7 + runs[2]['lost_steps']} steps lost" in table


def test_a_live_run_has_lost_nothing_until_it_is_killed(training):
    launch = training.start()
    wait_for(lambda: training.journal("progress"), "a record of progress")
    assert columns(training.directory, "ending", "lost_steps") == [("running", 0)]
    launch.end()
    (run,) = facts(training.directory)["runs"]
    assert (run["ending"], run["closed_ms"], run["lost_is_exact"]) == ("unknown", None, False)
    assert run["lost_steps"] == training.journal("progress")[-1]["step"] > 0


def test_steps_undone_by_a_rollback_and_by_damage(training):
    options = ("--set", "every=10steps", "--set", "keep=all", "--steps", 30)
    training.run(*options)
    assert reprieve("rollback", training.directory, "--step=10").returncode == 0
    training.run(*options)
    (training.directory / "step-000000030/rank-00000.safetensors").unlink()
    training.run(*options)
    assert columns(training.directory, "lost_steps", "undone_steps", "undone_by") == [
        (0, 20, "rollback"),
        (0, 10, "damage"),
        (0, 0, None),
    ]


def test_where_the_time_went(tmp_path):
    stop = [saved(500, 60, "timelimit"), closed(502, 60, "stopped", "timelimit")]
    write_run(tmp_path, 1, 0, 0, saved(100, 10), *stop)
    write_run(tmp_path, 2, 802, 60, saved(100, 70), (160, "progress", {"step": 79}))
    write(tmp_path, "warden", (970, "requeue", {"job": 7, "restarts": 1, "cause": "failure"}))
    write_run(tmp_path, 3, 5000, 70, saved(50, 90, "close"), closed(50, 90, "closed"), job=8)
    times = [f"{use}_ms" for use in ("queued", "paused", "restoring", "training", "saving", "lost")]
    assert columns(tmp_path, "ending", "requeued", "lost_steps", *times) == [
        ("time limit", True, 0, 0, 0, 10_000, 485_000, 7000, 0),
        ("failed", True, 9, 300_000, 0, 10_000, 149_000, 1000, 60_000),
        ("finished", False, 0, 0, 4_038_000, 10_000, 36_000, 4000, 0),
    ]


def test_clocks_that_differ_or_jump_change_neither_order_nor_losses(tmp_path):
    write_run(tmp_path, 1, 9000, 0, saved(100, 10), saved(-500, 20), closed(-480, 25, "failed"))
    write_run(tmp_path, 2, 0, 20, saved(100, 30, "term"), closed(100, 30, "stopped", "term"))
    write(tmp_path, "warden", (99_000, "notice", {"job": 7, "restarts": 0, "cause": "failure"}))
    write(tmp_path, "warden", (-7000, "requeue", {"job": 7, "restarts": 1, "cause": "preempt"}))
    assert columns(tmp_path, "ending", "lost_steps", "queued_ms", "training_ms") == [
        ("failed", 5, 0, 108_000),
        ("preempted", 0, 0, 86_000),
    ]
    assert "clocks differ" in report(tmp_path)


def test_torn_and_foreign_lines_are_counted_and_passed_over(tmp_path):
    huge = saved(200, 2**63 - 1, took_ms=2**63 - 1, held_ms="long")
    path = write_run(tmp_path, 1, 0, 0, saved(100, 10), huge, (300, "progress", {"step": 25}))
    with path.open("ab") as file:
        file.write(b"\0" * 100_000 + b'\n[]\n\xff\n{"time_ms":1800000400000,"event":"save","st')
    os.mkfifo(path.with_name("pipe.jsonl"))
    # The torn line was that of this commit.
    write_run(tmp_path, 2, 1000, 30)
    assert columns(tmp_path, "saved_step", "lost_steps") == [(30, 0), (30, 0)]
    assert facts(tmp_path)["skipped_lines"] == 4


def test_the_page_does_not_grow_with_the_saves(tmp_path):
    failures = [(15, "save_failed", {"step": 0, "message": f"full {i}"}) for i in range(500)]
    write_run(tmp_path, 1, 0, 0, *failures, *[saved(20 + i, i) for i in range(20_000)])
    page = report(tmp_path, "--html")
    assert len(page) < 12_000
    assert all(text in page for text in ("20000 saves", "full 0<", "488 more", "full 499<"))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, [name for name, _ in attributes]))

    def handle_data(self, text):
        self.texts.append(text)


def write_everywhere(directory, text):
    troubles = [(20, event, {"message": f"{event} {text}"}) for event in ("warning", "failure")]
    close = (30, "close", {"step": 5, "outcome": text, "reasons": text})
    write_run(directory, 1, 0, 0, saved(15, 2, text, name=text), *troubles, close, node=text)
    write(directory, "warden", (40, "no-requeue", {"job": 7, "cause": text, "message": text}))
    return directory


def test_no_control_character_reaches_the_terminal(tmp_path):
    directory = write_everywhere(tmp_path, HOSTILE)
    for flags in ([], ["--json"], ["--html"]):
        output = report(directory, *flags)
        assert {c for c in output if unicodedata.category(c) in ("Cc", "Cf")} == {"\n"}
    assert f"failure {HOSTILE}" in facts(directory)["runs"][0]["notes"]


def test_text_from_the_job_stays_text_in_a_browser(tmp_path):
    hostile = write_everywhere(tmp_path / "<script>alert(1)<" / "script>\x1b", HOSTILE)
    (tmp_path / "page.html").write_text(report(hostile, "--html"))
    # In a network namespace of its own, the page has nothing to fetch from.
    browser = ["unshare", "--map-root-user", "--net", "chromium", "--headless", "--no-sandbox"]
    loaded = subprocess.run(
        [
            *browser,
            "--disable-gpu",
            f"--user-data-dir={tmp_path}/profile",
            "--dump-dom",
            "page.html",
        ],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    page = Page(loaded.stdout)
    harmless = Page(report(write_everywhere(tmp_path / "harmless", "text"), "--html"))
    assert page.elements == harmless.elements
    shown = HOSTILE.translate(dict.fromkeys(map(ord, "\x1b\x9b\u202e\n"), "\ufffd"))
    path = str(hostile).replace("\x1b", "\ufffd")
    assert {f"failure {shown}", shown, shown[:63], path, f"Reprieve: {path}"} <= set(page.texts)
