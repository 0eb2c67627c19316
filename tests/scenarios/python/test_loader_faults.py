"""The loader under faults: what is retried, what is not, and that no worker is left behind."""

import gc
import multiprocessing
import os
import re
import signal
import threading

import numpy
import pytest
import reprieve
import torch
from harness import PATIENCE, wait_for
from loader_data import (
    Fault,
    Noisy,
    RewindingStream,
    Stream,
    die,
    draw,
    fail,
    freeze,
    hang,
    hang_holding_the_gil,
    is_running,
    seed_all,
    time_out,
)
from reprieve.torch import DataLoader, _pass, _worker
from torch.utils import data

TIMEOUT = 1.0
# On a busy machine healthy reads time out too, which must not use up the retries.
IMPATIENT = {"timeout": TIMEOUT, "max_retries": PATIENCE}
DATASETS = [Noisy, Stream, RewindingStream]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    if worker_pids():
        gc.collect()  # a traceback may hold the iterator
    wait_for(lambda: not worker_pids(), "the workers to end")


def worker_pids():
    return {child.pid for child in multiprocessing.active_children()}


def await_death(pid):
    wait_for(lambda: not is_running(pid), "the worker to die")


def batches(dataset, passes=1, **options):
    """Every batch, with the trainer's draws after it."""
    seed_all(1)
    loader = DataLoader(dataset, 4, shuffle=isinstance(dataset, Noisy), **options)
    return [(batch.tolist(), draw()) for _ in range(passes) for batch in loader]


def retries(capfd):
    return [line for line in capfd.readouterr().err.splitlines() if re.search(r"\d/\d", line)]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_retry_is_logged_and_the_batch_arrives_once(tmp_path, capfd, workers):
    fault = Fault(tmp_path, time_out, times=2)
    loader = DataLoader(Noisy(fault), 4, num_workers=workers)
    with reprieve.Run(tmp_path / "run", rank=0, world_size=1):
        assert torch.cat(list(loader))[:, 0].tolist() == list(range(22))
    first, second = retries(capfd)
    assert "1/3" in first and "2/3" in second
    assert "rank 0" in first and "batch 3 of Noisy" in first


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("action", [hang, die, time_out])
def test_a_failed_worker_is_replaced_and_the_batches_are_the_same(tmp_path, dataset, action):
    fault = Fault(tmp_path, action)
    options = IMPATIENT if action is hang else {}
    expected = batches(dataset(), num_workers=2)
    assert batches(dataset(fault), num_workers=2, **options) == expected
    await_death(*fault.pids())


@pytest.mark.parametrize("action", [freeze, hang_holding_the_gil])
def test_a_worker_that_cannot_even_hand_over_its_batches_is_replaced(tmp_path, action):
    fault = Fault(tmp_path, action)
    assert batches(Noisy(fault), num_workers=1, **IMPATIENT) == batches(Noisy(), num_workers=1)
    await_death(*fault.pids())


@pytest.mark.parametrize("dataset", DATASETS)
def test_persistent_workers_killed_during_and_between_passes_are_replaced(dataset):
    expected = batches(dataset(), 3, num_workers=2, persistent_workers=True)
    seed_all(1)
    loader = DataLoader(dataset(), 4, dataset is Noisy, num_workers=2, persistent_workers=True)
    seen = []
    for _ in range(3):
        for number, batch in enumerate(loader):
            seen.append((batch.tolist(), draw()))
            if number == 1:
                kill_and_wait(min(worker_pids()))
        kill_and_wait(min(worker_pids()))
    assert seen == expected


def kill_and_wait(pid):
    os.kill(pid, signal.SIGKILL)
    await_death(pid)


def test_a_spawned_worker_is_replaced(tmp_path):
    dataset = Noisy(Fault(tmp_path, die))
    spawned = batches(dataset, num_workers=1, multiprocessing_context="spawn")
    assert spawned == batches(Noisy(), num_workers=1)


def test_a_death_raises_nothing_from_torchs_sigchld_handler():
    list(data.DataLoader(Noisy(), 22, num_workers=1))  # installs it
    remaining = iter(DataLoader(Noisy(), 4, num_workers=2))
    for pid in worker_pids():
        kill_and_wait(pid)
    assert len(list(remaining)) == 6


@pytest.mark.parametrize("dataset", DATASETS)
def test_with_no_workers_a_stuck_read_is_given_up_and_cannot_interfere(tmp_path, dataset):
    wake = threading.Event()
    fault = Fault(tmp_path, wake.wait)

    def wake_during_the_retry(index):
        if index == fault.index and fault.pids():
            wake.set()
        fault(index)

    assert batches(dataset(wake_during_the_retry), 2, **IMPATIENT) == batches(dataset(), 2)
    assert wake.is_set()


@pytest.mark.parametrize("dataset", [Stream, RewindingStream])
def test_with_no_workers_a_stream_that_timed_out_loses_no_sample(tmp_path, dataset):
    def indexes(hook):
        return [[row[0] for row in batch] for batch, _ in batches(dataset(hook))]

    assert indexes(Fault(tmp_path, time_out)) == indexes(None)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_slow_batch_and_the_end_of_data_are_not_retried(tmp_path, capfd, workers):
    fault = Fault(tmp_path, lambda: threading.Event().wait(0.3))  # the slowness under test
    assert len(batches(Stream(fault), num_workers=workers, timeout=600)) >= 6
    assert retries(capfd) == []


@pytest.mark.parametrize("options", [{}, {"timeout": 600}, {"num_workers": 2}])
def test_a_real_error_is_raised_at_once_and_uses_up_its_batch(tmp_path, capfd, options):
    fault = Fault(tmp_path, fail, index=0, times=9)
    remaining = iter(DataLoader(Noisy(fault), 4, **options))
    with pytest.raises(KeyError, match="no such sample"):
        next(remaining)
    assert [batch[0, 0] for batch in remaining] == [4, 8, 12, 16, 20]
    assert (len(fault.pids()), retries(capfd)) == (1, [])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"worker_init_fn": lambda _: fail()}, "no such sample"),
        ({"collate_fn": lambda _: threading.Lock()}, "pickle"),
    ],
)
def test_a_worker_that_cannot_start_or_send_says_why(options, error):
    with pytest.raises((KeyError, TypeError), match=error):
        batches(Noisy(), num_workers=1, **options)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("max_retries", [0, 1])
def test_a_batch_that_never_comes_fails_by_name(tmp_path, capfd, workers, max_retries):
    fault = Fault(tmp_path, hang, index=0, times=9)
    with pytest.raises(reprieve.FetchTimeout, match="batch 0 of Noisy"):
        list(
            DataLoader(Noisy(fault), num_workers=workers, timeout=TIMEOUT, max_retries=max_retries)
        )
    assert len(retries(capfd)) == max_retries


@pytest.mark.parametrize("dataset", [Noisy, Stream])
def test_a_sample_that_kills_every_worker_ends_the_retries(tmp_path, dataset):
    fault = Fault(tmp_path, die, index=3, times=99)
    with pytest.raises(reprieve.FetchTimeout):
        # A worker that read ahead could be found dead before its earlier batch had been received.
        batches(dataset(fault), num_workers=1, prefetch_factor=1, collate_fn=numpy.stack)
    assert len(fault.pids()) == 4


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_survive_signals_from_their_first_moment(context):
    loader = DataLoader(Noisy(), 2, num_workers=1, multiprocessing_context=context, max_retries=0)
    remaining = iter(loader)
    (pid,) = worker_pids()
    for _ in range(len(loader)):
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
            os.kill(pid, number)
        next(remaining)


def test_workers_end_when_the_loop_is_left():
    loader = DataLoader(Noisy(), num_workers=2)
    for _ in loader:
        assert len(worker_pids()) == 2
        break
    wait_for(lambda: not worker_pids(), "the workers to end")


@pytest.mark.parametrize("dataset", [Noisy, Stream])
def test_persistent_workers_start_afresh_after_a_pass_that_was_left(dataset):
    loader = DataLoader(dataset(), 4, num_workers=2, persistent_workers=True)
    next(iter(loader))
    pids = worker_pids()
    assert sorted(torch.cat(list(loader))[:, 0].tolist()) == list(range(22))
    assert worker_pids() == pids


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_pinned(workers):
    loader = DataLoader(Noisy(), 4, num_workers=workers, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True] * 6


def test_a_replacements_batches_go_through_pinning_too(tmp_path, monkeypatch):
    monkeypatch.setattr(_pass, "_pins", lambda _: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    monkeypatch.setattr(_worker, "pin_memory", lambda batch: ("pinned", batch[0, 0].item()))
    loader = DataLoader(Noisy(Fault(tmp_path, die)), 4, num_workers=2, pin_memory=True)
    assert list(loader) == [("pinned", index) for index in range(0, 22, 4)]


def test_a_batch_of_many_tensors_arrives_whole_and_leaks_no_descriptor():
    def descriptors():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = descriptors()
    dataset = [torch.tensor(index) for index in range(300)]
    loader = DataLoader(dataset, 300, num_workers=1, collate_fn=list)
    assert [list(map(int, batch)) for batch in loader] == [list(range(300))]
    wait_for(lambda: descriptors() <= before, "the descriptors to be closed")
