"""What a run leaves on disk and takes in memory, and file systems that offer less."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from harness import STOPPED, reprieve, wait_for

MIB = 1 << 20


def test_twenty_requeues_leave_what_keep_says_and_nothing_else(training):
    def restart(count, *options, expect=STOPPED):
        job = {"SLURM_JOB_ID": 5, "SLURM_RESTART_COUNT": count}
        return training.run("--set", "keep=2", *options, ranks=2, env=job, expect=expect)

    twice = ("--at", "after:1=save:best", "--at", "after:1=save", "--at", "after:1=save")
    for count in range(20):
        restart(count, *twice, "--at", "after@1=raise:USR1")
    tagged, older, newest = training.checkpoints()
    assert tagged == "step-000000001"

    os.truncate(training.directory / newest / "rank-00001.safetensors", 1)
    restart(20, "--steps", int(newest.split("-")[1]), expect=0)
    names = {path.name for path in training.directory.iterdir()}
    assert names == {tagged, older, newest, f"damaged-{newest}", "latest", "journal", ".reprieve"}
    (epoch,) = (path for path in (training.directory / ".reprieve").iterdir() if path.is_dir())
    assert not any(path.is_dir() for path in epoch.iterdir())
    assert reprieve("verify", training.directory).returncode == 0
    training.assert_exact(no_step_lost=False)


def peak_memory(training, launch):
    """Of the larger rank, for a launch that holds at its end."""
    training.await_events("held", len(launch.ranks))
    texts = [Path(f"/proc/{rank.pid}/status").read_text() for rank in launch.ranks.values()]
    return max(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) * 1024


def test_saves_that_outrun_the_disk_wait_and_share_one_buffer(training):
    size = 32 * MIB
    slow, end = training.gate("slow"), training.gate("end")
    options = ("--steps", 10, "--bytes", size, "--at", "after=save", "--at", f"end=hold:{end}")
    faults = training.faults(FAULT_HOLD_WHILE=slow, FAULT_RANK=1)
    launch = training.start(*options, "--set", "memory=1G", ranks=2, env=faults)
    wait_for(slow.with_suffix(".held").exists, "a save that waits for the disk")
    training.await_events("step", rank=0, step=2)
    slow.unlink()
    assert peak_memory(training, launch) < 2.75 * size
    end.unlink()
    assert launch.wait() == [0, 0]
    assert len(training.journal("save")) == 10


def test_state_larger_than_the_spare_memory_streams_out_and_back(training):
    size = 128 * MIB
    options = ("--bytes", size, "--set", "memory=16M", "--at", "after=save")
    training.run("--steps", 1, *options)
    end = training.gate()
    launch = training.start("--steps", 2, *options, "--at", f"end=hold:{end}")
    assert peak_memory(training, launch) < 1.5 * size
    end.unlink()
    assert launch.wait() == [0]
    training.assert_exact("--bytes", size)


@pytest.mark.parametrize("lack", ["tmpfs", "1", "late"], ids=["tmpfs", "no-direct", "late-refusal"])
def test_a_plainer_file_system_saves_resumes_and_exports(training, lack):
    size = ("--bytes", 5 * MIB)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if lack == "tmpfs" else None) as folder:
        training.directory = Path(folder).resolve()
        faults = training.faults(FAULT_NO_DIRECT=lack)
        for steps in (2, 4):
            training.run("--steps", steps, *size, ranks=2, env=faults)
        assert reprieve("export", folder, training.directory / "out").returncode == 0
        assert reprieve("verify", folder).returncode == 0
    assert training.events("restored")[-1].step == 2
    training.assert_exact(*size)
