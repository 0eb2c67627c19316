"""A restart that differs from its checkpoint is refused by name, unless that is allowed."""

import argparse
import dataclasses
import enum
import math
from pathlib import Path

import numpy as np
import pytest
import reprieve
import torch
from runs import Holder, assert_same, restore, save
from torch import nn, optim
from torch.optim import lr_scheduler


def assert_refused(directory, message, state=None, **options):
    before = reprieve.checkpoints(directory)
    with pytest.raises(reprieve.MismatchError, match=message):
        restore(directory, state, **options)
    assert reprieve.checkpoints(directory) == before


def test_another_config_is_refused_by_key(tmp_path):
    save(tmp_path, config={"size": 8, "model": {"dropout": 0.1, "layers": 2}, "old": 1})
    config = {"size": 16, "model": {"dropout": 0.2, "layers": 2}, "new": 1}
    named = '"model.dropout" was 0.1 and is 0.2; "new" was absent.*"old" was 1.*"size" was 8'
    assert_refused(tmp_path, named, config=config)
    assert_refused(tmp_path, ': "old"[^"]*$', config=config, allow_change=["size", "model", "new"])
    save(tmp_path, config=config, allow_change=("size", "model.dropout", "new", "old"))
    assert restore(tmp_path, config=config).completed == 2


def test_a_config_is_the_same_in_any_form(tmp_path):
    def fields():
        mode = enum.Enum("Mode", "FAST").FAST
        odd = {"data": Path("a"), "act": lambda: 0, "limit": math.nan, "dtype": torch.half}
        return {"betas": (0.9, 0.99), "tags": {"a", "b"}, "lr": np.float64(1), "mode": mode, **odd}

    save(tmp_path, config=argparse.Namespace(**fields()))
    restore(tmp_path, config=dataclasses.make_dataclass("Config", list(fields()))(**fields()))
    restore(tmp_path, config=fields() | {"betas": [0.9, 0.99], "data": "a", "lr": 1})


@pytest.mark.parametrize(
    ("saved", "given", "message"),
    [
        (nn.Linear(2, 2), nn.Linear(2, 3), r'"it\.(weight|bias)".*\[2.*\[3'),
        (nn.Linear(2, 2), nn.Linear(2, 2).half(), r'"it\.(weight|bias)".*(16|32)'),
        (nn.Linear(2, 2), nn.Linear(2, 2, bias=False), '"it.bias" is only in the checkpoint'),
        (nn.Linear(2, 2, bias=False), nn.Linear(2, 2), '"it.bias" is only in the program'),
        (nn.BatchNorm1d(2, affine=False), nn.BatchNorm1d(3, affine=False), "running_mean"),
        (torch.ones(2), torch.ones(1, 2), '"it"'),
        (torch.ones(2), torch.ones(2, dtype=torch.int32), '"it"'),
        (np.ones(2), np.ones(2, "i8"), '"it" has type float64'),
        (np.ones(2), np.broadcast_to(1.0, 2), "read-only"),
        ([torch.ones(2)] * 2, [torch.ones(2)], '"it.1" is only in the checkpoint'),
        (np.ones(2), torch.ones(2), '"it" is a ndarray in the checkpoint and a Tensor in'),
        (torch.ones(2), np.ones(2), '"it" is a Tensor in the checkpoint and a ndarray in'),
        (nn.Linear(2, 2), torch.ones(2), '"it" is a dict in the checkpoint'),
        (torch.ones(2), {"a": torch.ones(2)}, '"it" is a Tensor in the checkpoint'),
        (torch.ones(2), nn.Linear(2, 2), '"it"'),
        (torch.ones(2), optim.SGD(nn.Linear(2, 2).parameters()), '"it"'),
        (nn.Linear(2, 2), optim.SGD(nn.Linear(2, 2).parameters()), '"it"'),
        (Holder(1), [], '"it"'),
    ],
)
def test_other_state_is_refused_by_name(tmp_path, saved, given, message):
    save(tmp_path, {"it": saved})
    assert_refused(tmp_path, message, {"it": given})


def test_state_that_only_one_side_has_may_be_left_as_built_or_dropped(tmp_path):
    old = nn.ModuleDict({"body": nn.Linear(2, 2), "tail": nn.Linear(2, 2)})
    new = nn.ModuleDict({"body": nn.Linear(2, 2), "head": nn.Linear(2, 2)})
    head = new.head.weight.clone()
    save(tmp_path, {"model": old, "gone": torch.ones(1)})
    state = {"model": new, "ema": Holder("as built")}
    assert_refused(tmp_path, '"ema" is only in the program; "gone" is only in the che', state)
    restore(tmp_path, state, allow_change=["ema", "gone", "model.head", "model.tail"])
    assert torch.equal(new.body.weight, old.body.weight)
    assert torch.equal(new.head.weight, head)
    assert state["ema"].state == "as built"


def train(directory, total, schedule=None, kind=optim.Adam, allow_change=(), **arguments):
    """Gives the optimizer's arguments at the end."""
    state = {"optim": kind([nn.Parameter(torch.ones(2))], **arguments)}
    if schedule:
        state["sched"] = schedule(state["optim"])
    with reprieve.Run(directory, state, allow_change=allow_change) as run:
        for _ in run.steps(total):
            for part in state.values():
                part.step()
    return {key: value for key, value in state["optim"].param_groups[0].items() if key != "params"}


SCHEDULES = {
    "none": None,
    "step": lambda it: lr_scheduler.StepLR(it, 2, 0.5),
    "warm-up from zero": lambda it: lr_scheduler.LambdaLR(it, lambda step: step / 8),
    "cosine": lambda it: lr_scheduler.CosineAnnealingLR(it, 10),
    "sequence": lambda it: lr_scheduler.SequentialLR(
        it, [lr_scheduler.LinearLR(it, 0.25, total_iters=4), lr_scheduler.StepLR(it, 1, 0.5)], [4]
    ),
}


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=list(SCHEDULES))
def test_another_rate_is_refused_or_else_holds_as_if_it_always_had(tmp_path, schedule):
    train(tmp_path / "a", 3, schedule, lr=1.0)
    with pytest.raises(reprieve.MismatchError, match=r'"optim\.lr" was .* and is'):
        train(tmp_path / "a", 6, schedule, lr=0.5)
    changed = train(tmp_path / "a", 5, schedule, lr=0.5, allow_change="lr")
    assert changed["lr"] == pytest.approx(train(tmp_path / "b", 5, schedule, lr=0.5)["lr"])
    later = train(tmp_path / "a", 7, schedule, lr=0.5)
    assert later["lr"] == pytest.approx(train(tmp_path / "b", 7, schedule, lr=0.5)["lr"])


def test_a_rate_that_is_allowed_by_its_whole_name_covers_the_schedulers_copy(tmp_path):
    train(tmp_path, 3, SCHEDULES["warm-up from zero"], lr=1.0)
    changed = train(tmp_path, 4, SCHEDULES["warm-up from zero"], lr=0.5, allow_change="optim.lr")
    assert changed["lr"] == 0.25


def test_other_arguments_of_an_optimizer_or_scheduler_are_refused_or_else_hold(tmp_path):
    def longer(it):
        return lr_scheduler.CosineAnnealingLR(it, 20)

    train(tmp_path, 3, SCHEDULES["cosine"])
    with pytest.raises(reprieve.MismatchError, match='"optim.betas" was .*"sched.T_max" was 10'):
        train(tmp_path, 20, longer, betas=(0.9, 0.5))
    group = train(tmp_path, 20, longer, betas=(0.9, 0.5), allow_change=["betas", "sched.T_max"])
    assert_same(group["betas"], (0.9, 0.5))
    assert group["lr"] == pytest.approx(0)


def test_another_class_of_optimizer_or_scheduler_is_refused(tmp_path):
    train(tmp_path, 3, SCHEDULES["step"])
    with pytest.raises(reprieve.MismatchError, match='"optim".*it was Adam and is SGD'):
        train(tmp_path, 4, SCHEDULES["step"], kind=optim.SGD)
    with pytest.raises(reprieve.MismatchError, match='"sched".*it was StepLR and is Cosine'):
        train(tmp_path, 4, SCHEDULES["cosine"])


def test_an_optimizer_over_other_parameters_is_refused(tmp_path):
    model = nn.Linear(2, 2)
    save(tmp_path, {"optim": optim.SGD(model.parameters())})
    assert_refused(tmp_path, r"hold \[1\], and held \[2\]", {"optim": optim.SGD([model.bias])})


@pytest.mark.parametrize("in_state", [True, False])
def test_an_optimizer_with_its_parameters_in_another_order_is_refused(tmp_path, in_state):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2 if in_state else 3))
    state, parameters = {"model": model} if in_state else {}, list(model.parameters())
    save(tmp_path, state | {"optim": optim.Adam(parameters)})
    swapped = optim.Adam(parameters[2:] + parameters[:2])
    assert_refused(tmp_path, "in another order", state | {"optim": swapped})


def test_other_arguments_of_a_scaler_are_refused_or_else_hold(tmp_path):
    save(tmp_path, {"scaler": torch.amp.GradScaler("cpu", growth_interval=10)})
    state = {"scaler": torch.amp.GradScaler("cpu", growth_interval=20)}
    assert_refused(tmp_path, '"scaler.growth_interval" was 10 and is 20', state)
    restore(tmp_path, state, allow_change="growth_interval")
    assert state["scaler"].get_growth_interval() == 20


def test_a_checkpoint_of_a_c_program_is_refused(training):
    training.run("--steps", 1)
    assert_refused(training.directory, "not saved from Python")
