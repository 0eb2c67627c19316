"""The callbacks for Lightning and Trainer under DDP, with SIGTERM sent to one rank."""

import contextlib
import multiprocessing
import os
import socket
import sys

import lightning_job
import pytest
import reprieve
import transformers_job
from harness import PATIENCE, ROOT, STOPPED, Launch, clean_environment, wait_for

reservations = contextlib.ExitStack()


@pytest.fixture(autouse=True)
def free_the_ports():
    with reservations:
        yield


def environment():
    # While this is bound, the port is given to nobody else, and rank 0's store may share it.
    reservation = reservations.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    port = reservation.getsockname()[1]
    return clean_environment(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, GLOO_SOCKET_IFNAME="lo")


def be_rank(job, variables, *arguments):
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    job.main(*map(str, arguments))


def launch(job, folder, ranks, victim=None, step=0, allowed=()):
    """Gives the exit codes. Ranks are forked, because importing takes longer than training."""
    common = environment() | {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    arguments = (folder, ranks, victim, step, *allowed)
    processes = [
        multiprocessing.get_context("fork").Process(
            target=be_rank,
            args=(job, common | {"RANK": rank, "LOCAL_RANK": rank}, *arguments),
        )
        for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    try:
        wait_for(lambda: not any(p.is_alive() for p in processes), "the ranks' end", PATIENCE)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def events(folder, rank):
    return (folder / f"events-{rank}.jsonl").read_text().splitlines()


# Above two ranks, the order of DDP's sums must be restored too.
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("job", [lightning_job, transformers_job], ids=lambda job: job.__name__)
def test_sigterm_to_one_rank(tmp_path, job, ranks):
    for victim, step in [(1, 1), (0, 3), (ranks - 1, 7)]:
        assert launch(job, tmp_path, ranks, victim, step) == [STOPPED] * ranks
    assert launch(job, tmp_path, ranks) == [0] * ranks
    assert launch(job, tmp_path / "unbroken", ranks) == [0] * ranks
    for rank in range(ranks):
        assert events(tmp_path, rank) == events(tmp_path / "unbroken", rank)


def test_lightning_at_another_world_size_starts_its_epoch_again(tmp_path):
    assert launch(lightning_job, tmp_path, 3, 0, 4) == [STOPPED] * 3
    before = len(events(tmp_path, 0))
    assert launch(lightning_job, tmp_path, 2) == [1, 1]
    assert launch(lightning_job, tmp_path, 2, allowed=["data", "trainer"]) == [0, 0]
    assert events(tmp_path, 0)[before].startswith('["batch", 1, 0,')


def test_ranks_that_lightning_starts_stop_too(tmp_path):
    variables = environment()
    variables["PYTHONPATH"] += f":{ROOT}/tests/scenarios"
    started = Launch(tmp_path / "output.txt")
    started.add(0, [sys.executable, lightning_job.__file__, tmp_path, "2", "1", "2"], variables)
    try:
        assert started.wait() == [STOPPED], started.output
    finally:
        started.end()
    wait_for((tmp_path / "events-1.jsonl").exists, "the other rank's end")
    assert reprieve.checkpoints(tmp_path / "run")[0].reasons == "term"
