"""Agreement over NCCL through Python and in the CUDA example, against the doubles or a real GPU."""

import os
import re
import signal
import subprocess
import sys

import pytest
import reprieve
from harness import BUILD, PATIENCE, STOPPED, clean_environment

DOUBLES = BUILD / "tests/doubles"
IS_REAL = os.environ.get("REPRIEVE_REAL_GPU") == "1"
EXAMPLE = (BUILD / "contrib/examples/cuda" if IS_REAL else DOUBLES) / "train-cuda"

pytestmark = pytest.mark.skipif(
    not (DOUBLES / "libnccl.so.2").exists(), reason="needs a build with nvcc and nccl.h"
)

TRAIN = """
import os, signal, sys, reprieve
rank, agree = int(sys.argv[1]), eval(sys.argv[2])
with reprieve.Run("run", agree=agree, rank=rank, world_size=2) as run:
    run.on_stop(lambda: print(run.completed, run.values["last"]))
    for step in run.steps(1e9):
        run.values["last"] = step
        if rank == 1 and step == 10:
            os.kill(os.getpid(), signal.SIGTERM)
"""

LACK = """
import reprieve
try:
    reprieve.Run("run", agree="nccl").__enter__()
except reprieve.GpuError as error:
    print(error)
with reprieve.Run("run") as run:
    run.step()
print(len(reprieve.checkpoints("run")), "saved")
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def environment(**extra):
    libraries = {} if IS_REAL else {"LD_LIBRARY_PATH": DOUBLES}
    return clean_environment(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE=1, **libraries | extra)


def start(*command, **extra):
    return subprocess.Popen(
        ["timeout", "-s", "KILL", str(PATIENCE), *map(str, command)],
        env=environment(**extra),
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize(("agree", "lag"), [('"nccl"', 2), ("reprieve.Nccl(device=0, lag=1)", 1)])
def test_sigterm_to_one_rank_stops_all_within_the_lag(agree, lag):
    ranks = [start(sys.executable, "-c", TRAIN, rank, agree, NCCL_HOSTID=rank) for rank in (0, 1)]
    first, second = (rank.communicate()[0] for rank in ranks)
    assert [rank.returncode for rank in ranks] == [STOPPED, STOPPED]
    assert first == second
    completed, last = map(int, first.split())
    assert completed == last + 1 <= 10 + lag + 1
    assert [checkpoint.step for checkpoint in reprieve.checkpoints("run")] == [completed]


@pytest.mark.parametrize(
    ("library", "cause"), [("libnccl.so.2", "has no NCCL"), ("libcuda.so.1", "no NVIDIA driver")]
)
def test_a_missing_library_is_named_and_the_rest_works(tmp_path, library, cause):
    (tmp_path / library).touch()  # it hides any that the machine has
    path = f"{tmp_path}:{environment().get('LD_LIBRARY_PATH', '')}"
    output = start(sys.executable, "-c", LACK, LD_LIBRARY_PATH=path).communicate()[0]
    assert cause in output
    assert "1 saved" in output


def test_an_unknown_way_to_agree_is_refused():
    with pytest.raises(reprieve.UsageError, match="cannot agree by 'gloo'"):
        reprieve.Run("run", agree="gloo")


def start_example(directory, steps):
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    wrapper = 'echo "pid $$"; export NCCL_HOSTID=$PMI_RANK; exec "$@"'
    return start("mpirun.mpich", "-n", 2, "sh", "-c", wrapper, "sh", EXAMPLE, directory, steps)


def number_after(words, output):
    return re.search(rf"^{words} (\S+)", output, re.MULTILINE)[1]


def saved_tensors(directory, step):
    files = sorted(directory.glob(f"step-{step:09}/*.safetensors"))
    assert len(files) == 2
    return [file.read_bytes()[-256:] for file in files]


@pytest.mark.skipif(not EXAMPLE.exists(), reason="needs a build with MPICH")
def test_the_example_stopped_and_resumed_equals_an_unbroken_run(tmp_path):
    with start_example("stopped", 10**9) as launcher:
        output = ""
        while "step 100 " not in output or "pid " not in output:
            line = launcher.stdout.readline()
            assert line, output
            output += line
        os.kill(int(number_after("pid", output)), signal.SIGTERM)
        output += launcher.stdout.read()
    assert launcher.returncode == STOPPED, output
    completed = int(number_after("stopped after", output))

    total = completed + 200
    resumed, unbroken = (
        start_example(name, total).communicate()[0] for name in ("stopped", "whole")
    )
    assert int(number_after("starting after", resumed)) == completed
    assert number_after("squared error", resumed) == number_after("squared error", unbroken)
    assert float(number_after("squared error", resumed)) < 10  # it starts above 20
    assert saved_tensors(tmp_path / "stopped", total) == saved_tensors(tmp_path / "whole", total)
