"""tests/samples/python was written by two ranks of release 0.1.0, and must load for ever."""

import runpy
import shutil
import sys
from types import SimpleNamespace

import harness
import pytest
import reprieve
import torch
from safetensors.torch import load_file

SAMPLE = harness.ROOT / "tests/samples/python"
PROGRAM = harness.ROOT / "tests/samples/python_run.py"
program = SimpleNamespace(**runpy.run_path(str(PROGRAM)))


def export(directory, path, *options):
    done = harness.reprieve("export", directory, path, *options)
    assert (done.returncode, done.stderr) == (0, "")
    return load_file(path)


@pytest.mark.parametrize("rank", [0, 1])
def test_every_value_loads_with_its_type(rank):
    loaded = reprieve.load(SAMPLE, rank=rank)
    program.assert_holds_network(loaded["model"])
    program.assert_holds_network(loaded["twin"])
    assert loaded["optim"]["param_groups"][0]["momentum"] == 0.5
    assert loaded["reprieve"]["step"] == program.STEP
    assert loaded["reprieve"]["config"] == program.CONFIG
    assert repr(loaded["reprieve"]["values"]) == repr(program.values(rank))
    assert harness.reprieve("verify", SAMPLE).returncode == 0


def test_two_ranks_resume_from_it_and_their_next_checkpoint_exports(tmp_path):
    directory = shutil.copytree(SAMPLE, tmp_path / "run", symlinks=True)
    launch = harness.Launch(tmp_path / "output.txt")
    environment = harness.clean_environment(GLOO_SOCKET_IFNAME="lo")
    try:
        for rank in range(2):
            command = [sys.executable, PROGRAM, directory, tmp_path / "meeting", str(rank)]
            launch.add(rank, command, environment)
        assert launch.wait() == [0, 0], launch.output
    finally:
        launch.end()
    options = ("--only=model", f"--step={program.STEP + 1}")
    program.assert_holds_network(export(directory, tmp_path / "out.safetensors", *options))


@pytest.mark.parametrize("name", ["model", "twin"], ids=["FSDP2", "DDP"])
def test_a_plain_module_takes_an_exported_one(tmp_path, name):
    model = program.network()
    for tensor in model.state_dict().values():
        tensor.zero_()
    model.load_state_dict(export(SAMPLE, tmp_path / "out.safetensors", "--only", name))
    program.assert_holds_network(dict(model.state_dict()))


def test_an_export_leaves_out_reprieves_own_tensors_unless_asked(tmp_path):
    usual = export(SAMPLE, tmp_path / "usual")
    assert {key.split(".")[0] for key in usual} == {"model", "twin", "optim"}
    assert torch.equal(usual["optim.state.0.momentum_buffer"], torch.full((5, 3), 1.75))
    everything = export(SAMPLE, tmp_path / "everything", "--all")
    assert {key.split(".")[0] for key in everything.keys() - usual.keys()} == {"reprieve"}
