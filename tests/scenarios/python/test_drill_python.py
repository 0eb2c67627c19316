"""`reprieve drill` on Python programs, which forget things as people do."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest
from harness import COMMAND, PATIENCE, clean_environment

PLAIN = """
    import random, sys, time, reprieve
    random.seed(0)
    class Walk:
        place = 0.0
        def state_dict(self): return {"place": self.place, "seen": set("abcdefgh")}
        def load_state_dict(self, state): self.place = state["place"]
    walk, pace = Walk(), 0
    found = reprieve.checkpoints("run")
    with reprieve.Run("run", {"walk": walk}) as run:
        assert [each.path.parent for each in found[:1]] == [run.directory][: run.resumed]
        if run.resumed:
            assert reprieve.load("run/" + found[0].path.name)["walk"]["place"] == walk.place
        for step in run.steps(12):
            pace += 1
            walk.place += random.random() * (pace if "forgetful" in sys.argv else step)
            if "timed" in sys.argv:
                run.values["clock"] = {"ns": time.time_ns()}
    assert reprieve.load("run")["walk"]["place"] == walk.place
"""
FORGETS_ITS_OPTIMIZER = """
    import reprieve, torch
    weight = torch.nn.Parameter(torch.ones(8))
    state = {"model": torch.nn.ParameterDict({"weight": weight, "frozen": torch.ones(2)})}
    momentum = torch.zeros(8)
    with reprieve.Run("run", state) as run:
        for step in run.steps(10):
            momentum = 0.9 * momentum + torch.autograd.grad(weight.square().sum(), weight)[0]
            weight.data -= 0.01 * momentum
"""


def drill(folder, source, *flags, arguments=()):
    (folder / "train.py").write_text(dedent(source))
    done = subprocess.run(
        [COMMAND, "drill", "--json", "--interruptions=1", f"--scratch={folder}", *flags]
        + [sys.executable, "train.py", *arguments],
        cwd=folder,
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
        check=False,
    )
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)
    assert done.returncode == (found["verdict"] != "exact")
    return found


def test_a_program_reads_the_drills_checkpoints_and_not_its_real_ones(tmp_path):
    (tmp_path / "train.py").write_text(dedent(PLAIN))
    real = [sys.executable, "train.py", "forgetful"]
    subprocess.run(real, cwd=tmp_path, env=clean_environment(), timeout=PATIENCE, check=True)
    assert drill(tmp_path, PLAIN)["verdict"] == "exact"


@pytest.mark.parametrize(
    ("flaw", "flags", "verdict", "names"),
    [
        ("forgetful", [], "inexact", ["walk.place"]),
        ("timed", [], "not deterministic", ["reprieve.values.clock.ns"]),
        ("timed", ["--ignore=reprieve.values.clock"], "exact", []),
    ],
)
def test_an_inexact_resume_is_told_from_a_program_that_varies(
    tmp_path, flaw, flags, verdict, names
):
    found = drill(tmp_path, PLAIN, *flags, arguments=[flaw])
    assert (found["verdict"], list(found["differences"])) == (verdict, names)


def test_a_forgotten_optimizer_shows_in_the_weights_that_it_moves(tmp_path):
    found = drill(tmp_path, FORGETS_ITS_OPTIMIZER)
    assert (found["verdict"], list(found["differences"])) == ("inexact", ["model.weight"])
    assert found["differences"]["model.weight"].startswith("8 of 8 elements, by up to 0.")
