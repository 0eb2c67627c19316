"""Checkpoints under kills, failed system calls and damage, with several ranks."""

import errno
import itertools
import json
import os
import shutil
import signal

import pytest
from harness import PATIENCE, Training, wait_for
from safetensors import safe_open

RANKS = 3
# With the rest of the state, just enough for a rank's file to take two writes.
LARGE = ("--bytes", 4 << 20)


def train(training, steps, *options, **how):
    return training.run("--steps", steps, "--step-ms", 0, *options, **{"ranks": RANKS} | how)


def resumed_at(training, ranks=RANKS):
    """The one step at which all ranks of the last launch began."""
    (step,) = {event.step for event in training.events("restored")[-ranks:]}
    return step


def digests(training):
    return {event.rank: (event.step, event.detail) for event in training.events("finished")}


def contents(training):
    return {path: path.read_bytes() for path in training.directory.glob("step-*/*")}


def assert_no_leftovers(training):
    (epoch,) = (path for path in (training.directory / ".reprieve").iterdir() if path.is_dir())
    assert [path.name for path in epoch.iterdir() if path.is_dir()] == []


def assert_complete(folder, ranks):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert len(manifest["files"]) == ranks
    for file in manifest["files"]:
        assert (folder / file["name"]).stat().st_size == file["size"]


def suffer_fault(training, victim, **fault):
    """Saves steps 2 and 3, keeping one. Returns the last step that a rank saw committed."""
    saves = ("--at", "after:2=save", "--at", "after:2=wait")
    options = ("--steps", 3, "--step-ms", 0, "--set", "keep=1", *saves, *LARGE)
    faults = training.faults(**fault)
    launch = training.start(*options, ranks=2, env=lambda rank: faults if rank == victim else {})
    code = launch.ranks[victim].wait(PATIENCE)
    assert code in (0, 1, 4, -signal.SIGKILL), launch.output
    if code:
        launch.end()  # as any launcher would
    launch.wait()
    promises = training.events("wait", status=0) + training.events("finished")
    return max(event.step for event in promises)


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fault", ["FAULT_KILL_AT", "FAULT_FAIL_AT"])
def test_a_fault_at_any_stage_leaves_a_whole_checkpoint(training, fault, victim):
    train(training, 4, *LARGE, ranks=2)
    calls = set()
    for point in itertools.count(1):
        trial = Training(training.folder / f"point-{point}")
        fired = trial.folder / "fired"
        try:
            train(trial, 1, *LARGE, ranks=2)
            injected = {fault: point, "FAULT_ERRNO": errno.EIO, "FAULT_FIRED": fired}
            promised = suffer_fault(trial, victim, **injected)
            for name in trial.checkpoints():
                assert_complete(trial.directory / name, 2)

            launch = train(trial, 4, "--set", "keep=1", *LARGE, ranks=2)
            assert resumed_at(trial, 2) >= promised
            assert "damaged" not in launch.output
            assert digests(trial) == digests(training)
            assert trial.checkpoints() == [os.readlink(trial.directory / "latest")]
            assert_no_leftovers(trial)
        finally:
            trial.end()
        if not fired.exists():
            break
        calls.add(fired.read_text().split()[0])
        shutil.rmtree(trial.folder)
    owners_calls = {"rename", "symlink", "remove"} if victim == 0 else set()
    assert calls >= {"mkdir", "create", "write", "truncate", "sync"} | owners_calls


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def shard(folder, rank):
    return folder / f"rank-{rank:05}.safetensors"


def change_step(folder):
    path = folder / "manifest.json"
    path.write_text(path.read_text().replace('"step": ', '"step": 1'))


DAMAGE = {
    "flipped data": lambda folder: flip(shard(folder, 2), -100),
    "flipped header": lambda folder: flip(shard(folder, 0), 30),
    "cut file": lambda folder: os.truncate(shard(folder, 1), 5000),
    "missing shard": lambda folder: shard(folder, 1).unlink(),
    "another rank's shard": lambda folder: shutil.copy(shard(folder, 0), shard(folder, 1)),
    "altered manifest": change_step,
    "cut manifest": lambda folder: os.truncate(folder / "manifest.json", 50),
    "missing manifest": lambda folder: (folder / "manifest.json").unlink(),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("kind", DAMAGE)
def test_all_ranks_fall_back_from_damage_and_say_so(training, kind):
    train(training, 4, "--at", "after:2=save")
    DAMAGE[kind](training.directory / "step-000000004")

    launch = train(training, 6)
    assert resumed_at(training) == 2
    assert "step-000000004 is damaged" in launch.output
    assert any((training.directory / "damaged-step-000000004").iterdir())
    training.assert_exact(no_step_lost=False)


def test_ranks_with_damage_in_different_checkpoints_agree_on_a_third(training):
    train(training, 3, "--at", "after=save", "--set", "keep=all")
    flip(shard(training.directory / "step-000000003", 1), -1)
    flip(shard(training.directory / "step-000000002", 2), -1)

    train(training, 5)
    assert resumed_at(training) == 1
    training.assert_exact(no_step_lost=False)


@pytest.mark.parametrize("kind", ["flipped data", "missing manifest"])
def test_with_no_whole_checkpoint_every_launch_fails_and_nothing_is_lost(training, kind):
    train(training, 4, "--at", "after:2=save")
    for name in training.checkpoints():
        DAMAGE[kind](training.directory / name)
    before = contents(training)

    for _ in range(2):
        launch = train(training, 6, expect=1)
        assert launch.output.count("trainer: no checkpoint is whole") == RANKS
    assert len(training.events("restored")) == RANKS
    assert contents(training) == before


def test_a_read_error_is_no_reason_to_fall_back(training):
    train(training, 4, "--at", "after:2=save")
    before = contents(training)
    faults = training.faults(
        FAULT_FAIL_READ_WHILE=training.gate(), FAULT_RANK=1, FAULT_ERRNO=errno.EIO
    )
    assert "Input/output error" in train(training, 6, env=faults, expect=1).output
    assert contents(training) == before

    train(training, 6)
    training.assert_exact()


@pytest.mark.sanitized
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO], ids=errno.errorcode.get)
def test_training_goes_on_after_one_rank_fails_to_write(training, number):
    train(training, 2)
    before = contents(training)
    broken = training.gate("broken")
    pause = training.gate("pause")
    script = ["after:3=save", "after:3=wait", "after:3=forgive", f"after:4=hold:{pause}"]
    options = [word for entry in script for word in ("--at", entry)]
    faults = training.faults(FAULT_FAIL_WHILE=broken, FAULT_RANK=1, FAULT_ERRNO=number)
    launch = training.start("--steps", 6, "--set", "keep=1", *options, ranks=RANKS, env=faults)

    training.await_events("held", RANKS)
    failures = [event.detail for event in training.events("wait") if event.status < 0]
    assert len(failures) == RANKS
    assert all("rank 1" in text and os.strerror(number) in text for text in failures)
    wait_for(lambda: not any(training.directory.glob(".reprieve/*/save-*")), "the space back")
    assert "could not save step 3" in launch.output
    assert contents(training) == before

    broken.unlink()
    pause.unlink()
    assert launch.wait() == [0] * RANKS
    assert training.checkpoints() == ["step-000000006"]
    training.assert_exact()


def test_a_failed_save_at_a_stop_is_a_failure_on_every_rank(training):
    train(training, 2)
    before = contents(training)
    faults = training.faults(FAULT_FAIL_WHILE=training.gate(), FAULT_RANK=2)
    launch = training.run("--at", "after:4@0=raise:TERM", ranks=RANKS, env=faults, expect=1)
    assert "No space left on device" in launch.output
    assert not training.events("stopped")
    assert contents(training) == before

    train(training, 6)
    assert resumed_at(training) == 2
    training.assert_exact(no_step_lost=False)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return f"{crc ^ 0xFFFFFFFF:08x}"


def test_stock_tools_can_read_and_check_a_checkpoint(training):
    train(training, 5)
    folder = training.directory / "latest"
    manifest = json.loads((folder / "manifest.json").read_text())
    stated = manifest.pop("crc32c")
    assert stated == crc32c(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())
    assert (manifest["step"], manifest["ranks"], len(manifest["files"])) == (5, RANKS, RANKS)

    for file in manifest["files"]:
        with safe_open(folder / file["name"], "numpy") as opened:
            assert sorted(opened.keys()) == ["mixed", "weights"]
            weights, mixed = opened.get_tensor("weights"), opened.get_tensor("mixed")
            data_crc = opened.metadata()["reprieve.crc32c"]
        assert (weights.dtype, weights.shape, mixed.dtype) == ("uint64", (1024,), "uint8")
        # The trainer's last step stores one value in both.
        assert mixed.view("uint64")[0] in weights[weights != 0]
        assert data_crc == crc32c(weights.tobytes() + mixed.tobytes())
        assert file["header_crc32c"] == crc32c((folder / file["name"]).read_bytes()[:4096])
