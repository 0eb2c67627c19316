"""`reprieve ls`, `verify`, `export` and `rollback`, as people and scripts use them."""

import json
import os
import pty
import shutil
import subprocess

import pytest
from harness import COMMAND, PATIENCE, ROOT, STOPPED, clean_environment, reprieve, wait_for
from safetensors import safe_open
from safetensors.numpy import load_file

pytestmark = pytest.mark.sanitized
COMMANDS = ("ls", "verify", "export", "rollback")


@pytest.fixture
def sample(tmp_path):
    """Three ranks' step 12, and their step 7 with the tag "best"."""
    return shutil.copytree(ROOT / "tests/samples/c", tmp_path / "sample", symlinks=True)


def facts(*arguments):
    done = reprieve(*arguments, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def failure(*arguments, code=1):
    done = reprieve(*arguments)
    assert done.returncode == code, done.stderr
    return done.stderr


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_mistakes(command, tmp_path):
    assert f"\n  {command} " in reprieve("--help").stdout
    assert reprieve(command, "--help").stdout.startswith(f"usage: reprieve {command} ")
    assert "give DIRECTORY" in failure(command, code=2)
    assert "no such option: --fast" in failure(command, "--fast", code=2)
    output = [tmp_path / "out"] if command == "export" else []
    assert "No such file" in failure(command, tmp_path / "nowhere", *output)
    if command != "ls":
        assert "not a step or a rank: -1" in failure(command, "--step=-1", code=2)
        assert "give a value for --tag" in failure(command, "--tag", code=2)
        assert "has no checkpoint" in failure(command, tmp_path, *output)
    assert list(tmp_path.iterdir()) == []


def test_ls_shows_tags_damage_and_where_a_run_resumes(sample, tmp_path):
    newest, best = facts("ls", sample)
    assert (newest["step"], newest["tag"], newest["world_size"]) == (12, None, 3)
    assert best["size"] == sum(path.stat().st_size for path in sample.glob("step-*7/rank-*"))
    (sample / "step-000000020").mkdir()
    _, damaged, newest, best = reprieve("ls", sample).stdout.splitlines()
    assert damaged.startswith("step-000000020") and "manifest.json is missing" in damaged
    assert newest.endswith("close <- resumes here") and best.endswith('tag "best"')
    assert facts("ls", tmp_path) == []
    assert "is one checkpoint" in failure("ls", sample / "latest")


def test_verify_names_the_damaged_file_and_moves_nothing(sample):
    assert [entry["verdict"] for entry in facts("verify", sample)] == ["whole", "whole"]
    flip_last_byte(sample / "step-000000007/rank-00002.safetensors")
    done = reprieve("verify", sample, "--json")
    assert (done.returncode, done.stderr) == (1, "reprieve: 1 of 2 checkpoints failed the check\n")
    whole, damaged = json.loads(done.stdout)
    assert whole == {"name": "step-000000012", "verdict": "whole"}
    assert "rank-00002.safetensors fails its checksum" in damaged["cause"]
    assert facts("verify", sample / "latest") == facts("verify", sample, "--step=12") == [whole]
    failure("verify", sample, "--tag=best")
    assert len(facts("ls", sample)) == 2


def test_export_merges_shared_tensors_and_takes_one_ranks_own(sample, tmp_path):
    out = tmp_path / "out.safetensors"
    assert facts("export", sample, out, "--only=model", "--tag=best")["step"] == 7
    model = load_file(out)
    assert sorted(model) == ["table", "weights"]
    assert (-model["table"]).tolist() == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    assert (8 * model["weights"]).flatten().tolist() == list(range(20))

    assert "add --force" in failure("export", sample, out)
    assert facts("export", sample, out, "--rank=2", "--force")["size"] == out.stat().st_size
    with safe_open(out, "numpy") as opened:
        assert opened.get_tensor('own "é"\n').tolist() == [2, 0, 255]
        assert opened.metadata() == {"format": "pt", "reprieve.step": "12"}

    out.unlink()
    assert "has no rank 3" in failure("export", sample, out, "--rank=3")
    assert '"scale", "model"' in failure("export", sample, out, "--only=mod")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sample"]


def test_a_result_that_cannot_be_printed_is_a_failure(sample):
    with open("/dev/full", "w") as full:
        done = subprocess.run([COMMAND, "ls", sample], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"standard output" in done.stderr


@pytest.mark.parametrize("command", ["verify", "export"])
def test_a_terminal_shows_progress_and_is_left_clean(sample, tmp_path, command):
    screen, terminal = pty.openpty()
    output = [tmp_path / "out"] if command == "export" else []
    arguments = [COMMAND, command, sample, *output]
    subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = b""
    while not shown.endswith(b"\r\033[K"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.startswith(f"{command}ing: ".encode()) and b"%" in shown


def test_readers_beside_a_run_that_prunes_always_get_a_whole_checkpoint(training):
    options = ("--set", "keep=1", "--at", "after=save", "--bytes", 1 << 20)
    launch = training.start(*options, ranks=2)
    wait_for((training.directory / "latest").exists, "a checkpoint")
    out = training.folder / "out"
    steps = set()

    def read():
        assert "whole" in {entry["verdict"] for entry in facts("verify", training.directory)}
        assert not any("damage" in entry for entry in facts("ls", training.directory))
        source = training.directory / ("latest" if len(steps) % 2 else "")
        steps.add(facts("export", source, out, "--force")["step"])
        tensors = load_file(out)
        assert tensors["mixed"].view("uint64")[0] in tensors["weights"]
        return len(steps) >= 20

    wait_for(read, "twenty checkpoints")
    training.finish()
    assert launch.wait() == [0, 0]


def test_rollback_refuses_while_a_run_owns_the_directory(training):
    launch = training.start("--set", "keep=all", "--set", "every=100steps")
    wait_for(lambda: len(training.checkpoints()) >= 2, "two checkpoints")
    assert f"in use by pid {launch.ranks[0].pid}" in failure("rollback", training.directory)
    training.finish()
    assert launch.wait() == [0]
    assert not any(training.directory.glob("rolled-back-*"))


def test_a_batch_script_that_rolls_back_does_so_once_over_its_requeues(training):
    every = ("--set", "keep=all", "--set", "every=2steps")
    training.run("--steps", 6, *every, ranks=2)

    def script(restarts, *options, expect):
        job = {"SLURM_JOB_ID": 77, "SLURM_RESTART_COUNT": restarts}
        command = [COMMAND, "rollback", training.directory]
        subprocess.run(command, env=clean_environment(**job), timeout=PATIENCE, check=True)
        training.run(*every, *options, ranks=2, env=job, expect=expect)
        return training.events("restored")[-1].step

    assert script(0, "--at", "after:7@0=raise:USR1", expect=STOPPED) == 4
    reached = training.events("stopped")[-1].step
    assert script(1, "--steps", reached + 2, expect=0) == reached
    assert [entry["set_aside"] for entry in training.journal("rollback")] == [["step-000000006"]]
    assert reprieve("verify", training.directory / "rolled-back-step-000000006").returncode == 0
    training.assert_exact(no_step_lost=False)


def test_a_finished_run_goes_on_from_a_tag_when_asked(training):
    training.run("--steps", 6, "--at", "after:2=save:best", ranks=2)
    assert "no earlier checkpoint" in failure("rollback", training.directory)
    assert facts("rollback", training.directory, "--tag=best") == {
        "name": "step-000000002-2",
        "step": 2,
        "set_aside": ["step-000000006"],
        "repeated": False,
    }
    training.run("--steps", 8, ranks=2)
    assert training.events("restored")[-1].step == 2
    training.assert_exact(no_step_lost=False)
