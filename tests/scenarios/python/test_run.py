"""Loops, saves, hooks and the ways out of a run."""

import concurrent.futures
import datetime
import math
import os
import random
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import reprieve
import torch
from harness import Training, wait_for
from runs import Holder, python, restore, save, steps_saved


def journal(run, name):
    reader = Training(run.directory.parent)
    reader.directory = run.directory
    return reader.journal(name)


def test_importing_and_running_needs_neither_torch_nor_numpy(tmp_path):
    script = """
        import sys, reprieve
        for total in (2, 4):
            with reprieve.Run(sys.argv[1], config={"a": 1}) as run:
                run.values["steps"] = list(run.steps(total))
        step = reprieve.load(sys.argv[1])["reprieve"]["step"]
        print(step, *sys.modules.keys() & {"torch", "numpy"})
    """
    assert python(script, tmp_path).stdout == "4\n"


def test_steps_gives_those_still_to_do_and_a_list_is_dealt_in_turn(tmp_path):
    def steps(total):
        with reprieve.Run(tmp_path) as run:
            return run.resumed, list(run.steps(total, ["a", "b"])), run.completed

    assert steps(3) == (False, [(0, "a"), (1, "b"), (2, "a")], 3)
    assert steps(3) == steps(1) == (True, [], 3)
    assert steps(4) == (True, [(3, "b")], 4)


@pytest.mark.parametrize("three", [3.0, "3", "3e0", np.int64(3), torch.tensor(3)])
def test_a_count_may_be_any_whole_number(tmp_path, three):
    with reprieve.Run(tmp_path / "a") as run:
        assert list(run.steps(three)) == [0, 1, 2]
    assert reprieve.load(tmp_path / "a", step=three)["reprieve"]["step"] == 3
    with reprieve.Run(tmp_path / "b", completed=three) as run:
        assert next(run.steps(math.inf)) == 3


@pytest.mark.parametrize("total", [-1, 2.5, math.nan, None, "many", [1, 2], range(3)])
def test_any_other_count_is_refused(tmp_path, total):
    with reprieve.Run(tmp_path) as run:
        for loop in (run.steps, run.epochs):
            with pytest.raises(reprieve.UsageError, match=f"{loop.__name__}: .*whole number"):
                loop(total)


def test_loops_that_could_not_resume_are_refused(tmp_path):
    with reprieve.Run(tmp_path) as run:
        for loader in (iter([1]), [], torch.utils.data.DataLoader([1])):
            with pytest.raises(reprieve.UsageError, match="would begin this loader again"):
                run.steps(3, loader)
        with pytest.raises(reprieve.UsageError, match="put the loader in the run's state"):
            run.epochs(3)


def test_settings_may_be_python_values_and_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    settings = {"lead": datetime.timedelta(minutes=2), "hang": False, "memory": 0, "keep": 1.0}
    settings |= {"signal": signal.SIGUSR2, "requeue_on": ["preempt"], "max_restarts": 0}
    save("~/run", steps=4, every="2 steps", interface=None, allow_change=None, **settings)
    assert steps_saved(tmp_path / "run") == steps_saved("~/run") == [4]


def test_a_relative_path_with_spaces_and_accents_survives_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "l’été 2/modèle – 1"
    with reprieve.Run(name, every=datetime.timedelta(minutes=5), requeue_on=False) as run:
        os.chdir("/")
        run.step()
    os.chdir(tmp_path)
    (found,) = reprieve.checkpoints(name)
    os.chdir("/")
    assert found.path.parent == tmp_path / name
    assert reprieve.load(found.path)["reprieve"]["step"] == 1


async def coroutine(step, reasons):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evry": "5m"}, "evry: no such setting"),
        ({"every": 1}, 'every: cannot use "1".*500steps'),
        ({"directory": None}, "give a path"),
        ({"directory": ""}, "has no name"),
        ({"allow_change": True}, "allow_change: .*list of names"),
        ({"replicated": "model"}, "not in the state"),
        ({"config": "config.yaml"}, "give a dict"),
        ({"on_save": lambda step: None}, r"on_save\(step, reasons\)"),
        ({"on_save": coroutine}, "plain function"),
        ({"on_stop": lambda step: None}, r"on_stop\(\)"),
        ({"on_stop": [print]}, r"on_stop\(\)"),
        ({"completed": -1}, "completed: "),
    ],
)
def test_a_bad_argument_is_named_before_any_step(tmp_path, options, message):
    with pytest.raises(reprieve.Error, match=message):
        reprieve.Run(**{"directory": tmp_path, **options}).__enter__()


def test_a_run_must_be_open_and_the_only_one(tmp_path):
    run = reprieve.Run(tmp_path)
    for call in (run.step, run.save, run.finish, run.request_save, lambda: run.steps(1)):
        with pytest.raises(reprieve.UsageError, match="not open"):
            call()
    with run:
        for second in (run, reprieve.Run(tmp_path / "other")):
            with pytest.raises(reprieve.UsageError, match="open already"), second:
                pytest.fail("entered")
        run.step()
    with run:
        run.step()
    assert steps_saved(tmp_path) == [2, 1]


def test_a_loop_left_over_from_a_closed_run_cannot_drive_the_next(tmp_path):
    with reprieve.Run(tmp_path / "a") as first:
        stale = first.steps(5)
    with reprieve.Run(tmp_path / "b"), pytest.raises(reprieve.UsageError, match="not open"):
        next(stale)


def test_break_counts_the_step_and_saves(tmp_path):
    with reprieve.Run(tmp_path) as run:
        for step in run.steps(10):
            if step == 4:
                break
    assert (run.completed, steps_saved(tmp_path)) == (5, [5])


@pytest.mark.parametrize(
    ("error", "failed"),
    [
        (KeyError(), True),
        (SystemExit(2), True),
        (SystemExit(0), False),
        (KeyboardInterrupt(), False),
    ],
)
def test_an_exception_saves_nothing_and_only_a_fault_counts_as_a_failure(tmp_path, error, failed):
    with pytest.raises(type(error)) as caught, reprieve.Run(tmp_path, every="3steps") as run:
        for step in run.steps(10):
            if step == 4:
                raise error
    assert caught.value is error
    assert steps_saved(tmp_path) == [3]
    assert bool(journal(run, "failure")) == failed


def test_finish_lasts_across_restarts(tmp_path):
    for expected in (3, 0):
        with reprieve.Run(tmp_path) as run:
            taken = [step == 2 and run.finish() for step in run.steps(10)]
        assert (len(taken), run.completed, run.finished) == (expected, 3, True)


def test_draws_between_entering_and_the_loop_do_not_shift_a_resumed_run(tmp_path):
    def draws(directory, total):
        random.seed(0)
        with reprieve.Run(tmp_path / directory) as run:
            random.random()
            return [random.random() for _ in run.steps(total)]

    assert draws("a", 2) + draws("a", 4) == draws("b", 4)


def test_the_state_may_change_as_soon_as_save_returns(tmp_path):
    weights = torch.ones(1 << 20)
    with reprieve.Run(tmp_path, {"weights": weights}) as run:
        run.step()
        saving = run.save()
        weights.zero_()
        saving.wait()
        assert reprieve.load(tmp_path)["weights"].all()


def test_a_stop_runs_every_hook_after_the_commit_whatever_they_raise(tmp_path, capfd):
    seen = []
    with pytest.raises(reprieve.Stopped) as stop, reprieve.Run(tmp_path) as run:
        for hook in (lambda: 1 / 0, run.step, lambda: run.save("late"), sys.exit):
            run.on_stop(hook)
        run.on_stop(lambda: seen.append((run.completed, steps_saved(tmp_path))))
        for step in run.steps(10):
            if step == 2:
                run.request_stop()
                assert run.stop_pending
    assert (stop.value.code, seen) == (75, [(3, [3])])
    assert "ZeroDivisionError" in capfd.readouterr().err


def test_a_stop_that_is_swallowed_comes_again(tmp_path):
    with reprieve.Run(tmp_path) as run:
        run.request_stop()
        for _ in range(2):
            with pytest.raises(reprieve.Stopped):
                run.step()
    assert steps_saved(tmp_path) == [1]


def test_a_term_handler_that_exits_leaves_the_run_closed(tmp_path):
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
    try:
        with pytest.raises(SystemExit, match="9"), reprieve.Run(tmp_path) as run:
            signal.raise_signal(signal.SIGTERM)
            for _ in run.steps(math.inf):
                pass
    finally:
        signal.signal(signal.SIGTERM, before)
    assert restore(tmp_path).completed == run.completed


def test_on_save_and_completed_serve_checkpoint_code_of_your_own(tmp_path):
    calls = []

    def train(completed, stop_in):
        options = {"on_save": lambda *call: calls.append(call), "completed": completed}
        with reprieve.Run(tmp_path, every="4steps", **options) as run:
            assert (run.completed, run.resumed) == (completed, completed > 0)
            for step in run.steps(9):
                if step == stop_in:
                    run.request_stop()

    with pytest.raises(reprieve.Stopped):
        train(0, stop_in=5)
    train(5, stop_in=None)
    assert calls == [(4, "period"), (6, "stop"), (8, "period"), (9, "close")]


def test_an_oserror_in_on_save_fails_only_that_save(tmp_path):
    def on_save(step, reasons):
        if step == 1:
            raise OSError("the disk is full")

    with reprieve.Run(tmp_path, on_save=on_save) as run:
        run.step()
        with pytest.raises(reprieve.StorageError, match="the disk is full"):
            run.save().wait()
        run.step()
    assert steps_saved(tmp_path) == [2]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda run: {}["bug"], KeyError, "bug"),
        (lambda run: run.step(), reprieve.UsageError, "from within a save"),
        (lambda run: run.save("best"), reprieve.UsageError, "from within a save"),
        (lambda run: run.__exit__(None, None, None), reprieve.UsageError, "from a hook"),
        (lambda run: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, None),
    ],
)
@pytest.mark.parametrize("total", [2, 9])
def test_any_other_exception_in_on_save_reaches_the_loop(tmp_path, act, error, message, total):
    run = reprieve.Run(tmp_path, on_save=lambda *_: act(run), every="4steps")
    with pytest.raises(error, match=message), run:
        list(run.steps(total))
    assert (run.completed, steps_saved(tmp_path)) == (min(total, 4), [])
    save(tmp_path)


def test_hooks_may_look_at_the_run_and_at_checkpoints(tmp_path):
    seen = []

    def on_save(step, reasons):
        run.values["at"] = run.completed
        seen.append((steps_saved(run.directory), run.stop_pending, run.finished))

    with reprieve.Run(tmp_path, on_save=on_save) as run:
        run.step()
        run.save().wait()
        run.step()
    assert seen == [([], False, False), ([1], False, False)]
    assert restore(tmp_path).values == {"at": 2}


def test_another_thread_may_request_but_not_use_a_busy_run(tmp_path):
    outcomes = []

    def on_save(step, reasons):
        if not outcomes:
            calls = (run.step, lambda: run.__exit__(None, None, None), run.request_save)
            outcomes.extend(pool.submit(call).exception() for call in calls)

    with (
        concurrent.futures.ThreadPoolExecutor(1) as pool,
        reprieve.Run(tmp_path, on_save=on_save) as run,
    ):
        run.step()
        run.save()
        wait_for(lambda: run.step() or len(steps_saved(tmp_path)) > 1, "the requested save")
    assert ["another thread" in str(outcome) for outcome in outcomes] == [True, True, False]


def test_requests_from_a_thread_can_race_with_opening_and_closing(tmp_path):
    run, done = reprieve.Run(tmp_path), threading.Event()

    def pester():
        while not done.wait(0.0001):
            try:
                run.request_save(), run.completed, run.stop_pending, run.finished  # noqa: B018
            except reprieve.UsageError as error:
                assert "open" in str(error)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pestering = pool.submit(pester)
        try:
            for total in range(1, 21):
                with run:
                    list(run.steps(total))
        finally:
            done.set()
        pestering.result()
    assert run.completed == 20


@pytest.mark.parametrize("when", ["step", "hook"])
def test_a_forked_child_may_leave_the_block_and_open_its_own_run(tmp_path, when):
    def fork(*_):
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            return
        try:
            run.__exit__(SystemExit, SystemExit(1), None)
            save(tmp_path / "child")
            os._exit(0)
        finally:
            os._exit(1)

    with reprieve.Run(tmp_path, on_save=fork if when == "hook" else None) as run:
        for _ in run.steps(1):
            if when == "step":
                fork()
    assert steps_saved(tmp_path) == steps_saved(tmp_path / "child") == [1]


def test_a_phase_without_a_save_may_be_in_mid_step_and_its_timeout_is_checked(tmp_path):
    with reprieve.Run(tmp_path) as run:
        for _ in run.steps(2):
            with run.phase("eval", timeout=datetime.timedelta(hours=1), save=False):
                assert not steps_saved(tmp_path)
                with pytest.raises(reprieve.UsageError, match="give only one a timeout"):
                    run.phase("part", timeout="1m", save=False).__enter__()
        with pytest.raises(reprieve.SettingError, match="soon"), run.phase("eval", timeout="soon"):
            pytest.fail("entered")


@pytest.mark.parametrize("inner", [None, "inside", "after"])
def test_a_phase_that_outlasts_its_timeout_fails_the_run_and_loses_no_step(tmp_path, inner):
    def overrun():
        wait_for(lambda: journal(run, "failure"), "the timeout")

    run = reprieve.Run(tmp_path)
    with pytest.raises(reprieve.PeerError, match='phase "eval"'), run:
        run.step()
        run.save().wait()
        with run.phase("eval", timeout=0.3):
            if inner:
                with run.phase("part", save=False):
                    if inner == "inside":
                        overrun()
            overrun()
        run.step()
    assert steps_saved(tmp_path) == [1]


def test_runs_and_failures_leak_no_objects_and_no_descriptors(tmp_path):
    script = Path(__file__).with_name("leaks.py").read_text()
    result = python(script, tmp_path / "a", tmp_path / "b")
    assert result.returncode == 0, result.stderr
    blocks, descriptors = map(int, result.stdout.split())
    assert blocks < 40  # one in each cycle
    assert descriptors == 0


def test_a_closed_run_does_not_keep_the_state_alive(tmp_path):
    holder = Holder(torch.ones(3))
    before = sys.getrefcount(holder), sys.getrefcount(holder.state)
    save(tmp_path, {"it": holder})
    assert (sys.getrefcount(holder), sys.getrefcount(holder.state)) == before


@pytest.mark.parametrize(
    "loop", [lambda run: run.steps(9), lambda run: enumerate(run.steps(9, "a"))]
)
def test_a_step_that_a_caught_exception_cut_short_is_not_saved(tmp_path, loop):
    with (
        pytest.warns(UserWarning, match="after 3 steps"),
        reprieve.Run(tmp_path, every="2steps") as run,
    ):
        try:
            for _ in loop(run):
                if run.completed == 3:
                    raise KeyError
        except KeyError:
            pass
    assert [checkpoint.step for checkpoint in reprieve.checkpoints(tmp_path)] == [2]


def test_a_break_through_a_generator_and_a_step_after_an_exception_are_saved(tmp_path):
    with reprieve.Run(tmp_path) as run:
        for _ in (step for step in run.steps(9)):
            break
    with reprieve.Run(tmp_path) as run:
        try:
            for _ in run.steps(9):
                raise KeyError
        except KeyError:
            run.step()
    assert [checkpoint.step for checkpoint in reprieve.checkpoints(tmp_path)] == [2, 1]
