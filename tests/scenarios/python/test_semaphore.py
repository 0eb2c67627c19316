"""What reprieve.Semaphore adds to the suite in test_leases.py."""

import asyncio
import datetime
import gc
import multiprocessing
import pickle
import signal
import subprocess
import threading

import pytest
import reprieve
from harness import COMMAND, PATIENCE, wait_for
from leasing import Redis


@pytest.fixture
def url(tmp_path, backend):
    if backend == "run":
        with reprieve.Run(tmp_path / "run"):
            yield "run"
    else:
        server = Redis(tmp_path, "--requirepass", "secret")
        yield server.url.replace("//", "//:secret@")
        server.end()


@pytest.fixture(scope="module", autouse=True)
def leave_no_thread_or_socket():
    yield
    gc.collect()


def exit_code_of(call, method):
    child = multiprocessing.get_context(method).Process(target=call)
    child.start()
    child.join(PATIENCE)
    return child.exitcode


def waiters(semaphore):
    return semaphore.metrics()["waiters"]


async def until(condition):
    await asyncio.to_thread(wait_for, condition, "a condition")


def test_timeouts_and_arguments_as_people_write_them(url):
    semaphore = reprieve.Semaphore("1", "db", url=url, lease_timeout=datetime.timedelta(hours=1))
    assert (semaphore.name, semaphore.max_leases, semaphore.token) == ("db", 1, None)
    assert "secret" not in repr(semaphore)
    assert semaphore.acquire(float("inf"))
    for timeout in (0, 0.002, "2ms", "0.002", datetime.timedelta(milliseconds=2)):
        assert not semaphore.acquire(timeout)
    for timeout in (-1, float("nan"), "soon", False, [1]):
        with pytest.raises(reprieve.UsageError, match="timeout: cannot use"):
            semaphore.acquire(timeout)
    assert semaphore.release()
    for bad in ({"max_leases": 0}, {"name": "a\nb"}, {"name": "a\0"}, {"lease_timeout": 0}):
        with pytest.raises(reprieve.UsageError):
            reprieve.Semaphore(**bad, url=url)


def test_a_lease_outlives_its_object(url):
    def acquire_and_forget():
        reprieve.Semaphore(1, "db", url=url).acquire()
        assert reprieve.Semaphore(1, "db", url=url).get_value() == 1

    assert exit_code_of(acquire_and_forget, "fork") == 0  # only an exit ends that lease


def test_ctrl_c_ends_a_wait(url):
    def press():
        wait_for(lambda: waiters(semaphore), "the wait")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with reprieve.Semaphore(url=url) as semaphore:
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt), semaphore:
            pytest.fail("entered with no lease")
        wait_for(lambda: not waiters(semaphore), "the withdrawal")
    signal.signal(signal.SIGINT, before)
    assert semaphore.get_value() == 0


def test_tasks_take_turns_and_each_has_its_own_token(url):
    semaphore = reprieve.Semaphore(3, url=url)
    inside, tokens = set(), set()

    async def take_turn():
        async with semaphore:
            inside.add(token := semaphore.token)
            await asyncio.sleep(0.001)
            assert len(inside) <= 3
            assert (semaphore.token, semaphore.valid) == (token, True)
            inside.remove(token)
            tokens.add(token)

    async def main():
        await asyncio.gather(*(take_turn() for _ in range(100)))

    asyncio.run(main())
    assert (len(tokens), semaphore.get_value()) == (100, 0)


def test_a_cancelled_task_leaves_nothing_behind(url):
    semaphore = reprieve.Semaphore(url=url)

    async def main():
        for is_granted_meanwhile in (False, True):
            assert await semaphore.acquire_async()
            assert not await semaphore.acquire_async("5ms")
            task = asyncio.create_task(semaphore.acquire_async())
            await until(lambda: waiters(semaphore))
            if is_granted_meanwhile:
                semaphore.release()
                wait_for(lambda: semaphore.token, "the grant")  # with the loop held up
            task.cancel()
            await until(lambda: not waiters(semaphore))
            assert is_granted_meanwhile or await semaphore.release_async()
            await until(lambda: not semaphore.get_value())

    asyncio.run(main())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_has_leases_of_its_own(url, method):
    semaphore = reprieve.Semaphore(2, url=url)
    assert b"secret" not in pickle.dumps(semaphore)
    with semaphore:
        assert exit_code_of(semaphore.release, method) == 1
        assert exit_code_of(semaphore.acquire, method) == 0
        assert semaphore.metrics()["acquires"] == 2
        assert semaphore.release()
        semaphore.acquire()


def test_one_that_is_made_before_the_run_serves_in_it_and_below_it(tmp_path):
    semaphore = reprieve.Semaphore(1, "db")
    with pytest.raises(reprieve.LeaseError, match="no run is open"):
        semaphore.acquire()
    with reprieve.Run(tmp_path), semaphore:
        assert subprocess.call([COMMAND, "lease", "db", "--timeout=0", "true"]) == 124


def test_a_plain_wait_in_a_step_or_a_hook_keeps_the_stops_checkpoint(tmp_path):
    semaphore = reprieve.Semaphore(1, "db", lease_timeout="600ms")
    blocker = reprieve.Semaphore(1, "db")
    seen = []

    def use(where):
        blocker.acquire()
        assert not semaphore.acquire("1ms")
        threading.Timer(0.5, blocker.release).start()
        with semaphore:
            seen.append(where)

    run = reprieve.Run(tmp_path, on_save=lambda step, reasons: use("save"))
    with pytest.raises(reprieve.Stopped), run:
        for _ in run.steps(float("inf")):
            run.request_stop()
            use("step")
    assert seen == ["step", "save"]
    assert [checkpoint.step for checkpoint in reprieve.checkpoints(tmp_path)] == [1]


def test_a_stop_does_not_wait_for_ever(tmp_path):
    semaphore = reprieve.Semaphore()
    with pytest.raises(reprieve.Stopped), reprieve.Run(tmp_path, hang="3s") as run, semaphore:
        for _ in run.steps(float("inf")):
            run.request_stop()
            with pytest.raises(reprieve.StopPending), semaphore:
                pytest.fail("entered with no lease")
    assert reprieve.checkpoints(tmp_path)
