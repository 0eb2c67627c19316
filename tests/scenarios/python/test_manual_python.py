"""The manual's Python and its command lines, with tiny stand-ins for what they assume."""

import contextlib
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import reprieve
import reprieve.torch
import safetensors.torch
import torch
import transformers
import transformers_job
from harness import BUILD, COMMAND, PATIENCE, clean_environment
from manual import command_lines, examples
from runs import steps_saved

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLES = examples("python")

# A process of its own, since the doubles of CUDA and NCCL must be found first.
ON_DOUBLES = """
import ast, asyncio, sys, reprieve, stream_scenes
gpu = stream_scenes.Gpu()
stream, step, pinned, loss = gpu.stream(), 7, gpu.pinned(), gpu.pinned(fill=1)
model, loader = {}, [[]]
train_on = lambda batch: run.request_stop()
try:
    waits = eval(compile(sys.argv[1], "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
except reprieve.Stopped:
    assert reprieve.checkpoints("checkpoints")
else:
    asyncio.run(waits)
    assert pinned.raw == loss.raw
"""

TRAIN = """
import reprieve
with reprieve.Run("checkpoints") as run:
    for step in run.steps(100):
        run.values["sum"] = run.values.get("sum", 0) + step
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chosen(pattern):
    """Takes the examples that match. The last test takes all that are left."""
    taken = [example for example in EXAMPLES if re.search(pattern, example.code)]
    assert taken, pattern
    EXAMPLES[:] = [example for example in EXAMPLES if example not in taken]
    return pytest.mark.parametrize("example", taken, ids=str)


def call(*command, **variables):
    result = subprocess.run(
        command,
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"


def given():
    model, dataset = torch.nn.Linear(2, 1), torch.ones(64, 2)
    optim = torch.optim.SGD(model.parameters(), lr=0.01)

    def train_on(batch):
        model(batch).sum().backward()
        optim.step()
        if names["run"].completed % 3 == 2:
            names["run"].request_stop()

    names = {
        "reprieve": reprieve,
        "safetensors": safetensors,
        "math": math,
        "model": model,
        "optim": optim,
        "dataset": dataset,
        "loader": reprieve.torch.DataLoader(dataset, batch_size=32),
        "scheduler": torch.optim.lr_scheduler.StepLR(optim, 1),
        "train_on": train_on,
        "evaluate": lambda: None,
        "loss": 0.5,
        "contextlib": contextlib,
        "database": reprieve.Semaphore(4, "database"),
        "query": lambda fence: dataset,
        "train": lambda: train_on(dataset),
        "upload_metrics": lambda: None,
    }
    names["state"] = {name: names[name] for name in ("model", "optim", "loader", "scheduler")}
    return names


def save_the_best():
    model = torch.nn.Linear(2, 1)
    with reprieve.Run("checkpoints", {"model": model}) as run:
        run.step()
        run.save(tag="best")
    return model


@chosen(r'import cuda|"nccl"')
def test_on_a_gpu(example):
    doubles = BUILD / "tests/doubles"
    if not (doubles / "libnccl.so.2").exists():
        pytest.skip("needs a build with nvcc and nccl.h")
    path = f"{Path(__file__).parent}:{os.environ['PYTHONPATH']}"
    call(sys.executable, "-c", ON_DOUBLES, example.code, LD_LIBRARY_PATH=doubles, PYTHONPATH=path)


@chosen(r"lightning\.Trainer")
def test_lightning(example):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    exec(example.code, given() | {"lightning": lightning, "model": Model()})
    assert steps_saved("checkpoints")[0] == 6


@chosen(r"transformers\.Trainer")
def test_transformers(example):
    usual = transformers_job.build("output", [])
    dataset = [row | {"labels": row["input_ids"]} for row in usual.train_dataset]
    names = {"model": usual.model, "args": usual.args, "dataset": dataset}
    exec(example.code, names | {"transformers": transformers})
    assert steps_saved("output/reprieve")[0] == 10


@chosen(r"load_state_dict")
def test_reading(example):
    saved, names = save_the_best(), given()
    call(COMMAND, "export", "checkpoints", "model.safetensors", "--only=model")
    exec(example.code, names)
    assert torch.equal(names["model"].weight, saved.weight)


@chosen(r"on_save=")
def test_checkpoint_code_of_ones_own(example):
    saved = [9_990]
    mine = {"save_my_way": lambda step, _: saved.append(step), "load_my_way": lambda: saved[-1]}
    exec(example.code, given() | mine)
    assert saved == [9_990, 10_000]


@chosen(r"run\.values")
def test_values(example):
    with reprieve.Run("checkpoints") as run:
        exec(example.code, given() | {"run": run})
        run.step()
    assert reprieve.load("checkpoints")["reprieve"]["values"] == {"best": 0.5}


@chosen("")
def test_a_loop_stops_and_resumes(example):
    reached = [0]
    for _ in range(2):
        names = given()
        opens_one = "Run(" in example.code
        around = (
            contextlib.nullcontext() if opens_one else reprieve.Run("checkpoints", names["state"])
        )
        with pytest.raises(reprieve.Stopped), around as run:
            names["run"] = run
            exec(example.code, names)
        reached.append(steps_saved("checkpoints")[0])
    assert reached == [0, 3, 6]


def test_the_command_lines(tmp_path):
    save_the_best()
    Path("train.py").write_text(TRAIN)
    path = f"{COMMAND.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    lines = [line for line in command_lines() if "doctor" not in line]  # that one needs Slurm
    assert lines
    for line in lines:
        call("bash", "-c", line, PATH=path, TMPDIR=tmp_path)
