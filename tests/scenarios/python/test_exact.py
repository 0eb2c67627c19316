"""Training that resumes from any of its checkpoints ends as an unbroken run does."""

import contextlib
import functools

import numpy as np
import pytest
import reprieve
import reprieve.torch
import torch
from runs import assert_same, restarts
from torch import nn, optim
from torch.optim import lr_scheduler
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::FutureWarning", "ignore:'set_vital' is deprecated"
)

EVERY_STEP = {"every": "1steps", "keep": "all"}
LOADERS = pytest.mark.parametrize(
    "kind", [reprieve.torch.DataLoader, StatefulDataLoader], ids=["ours", "torchdata"]
)


def build(dtype=torch.float32):
    torch.manual_seed(0)
    layers = [nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 1)]
    return nn.Sequential(*layers).to(dtype)


def assert_resumes_exactly(tmp_path, train, points):
    expected = train(tmp_path / "unbroken")
    directories = list(restarts(tmp_path / "unbroken"))
    assert len(directories) >= points
    for directory in directories:
        assert_same(train(directory), expected, directory.name)


OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, lr=0.1, momentum=0.9),
    "adamw": functools.partial(optim.AdamW, amsgrad=True),
    "fused": functools.partial(optim.Adam, fused=True),
    "tensor rate": lambda parameters: optim.Adam(parameters, lr=torch.tensor(0.01)),
    "nadam": optim.NAdam,
    "adagrad": optim.Adagrad,
    "adafactor": optim.Adafactor,
    "asgd": optim.ASGD,
    "lbfgs": functools.partial(optim.LBFGS, lr=0.1, max_iter=3),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_resume_also_from_before_their_first_step(tmp_path, name, dtype):
    def train(directory):
        model = build(dtype)
        optimizer = OPTIMIZERS[name](model.parameters())

        def closure():
            optimizer.zero_grad()
            loss = model(torch.randn(4, 3, dtype=dtype)).square().mean()
            loss.backward()
            return loss

        with reprieve.Run(directory, {"model": model, "optim": optimizer}, **EVERY_STEP) as run:
            for step in run.steps(4):
                if step:
                    optimizer.step(closure)
        return model.state_dict(), optimizer.state_dict()

    assert_resumes_exactly(tmp_path, train, 4)


SCHEDULERS = {
    "multi-step": lambda it: lr_scheduler.MultiStepLR(it, [1, 3]),
    "lambda": lambda it: lr_scheduler.LambdaLR(it, lambda step: 1 / (step + 1)),
    "one cycle": lambda it: lr_scheduler.OneCycleLR(it, 0.1, total_steps=9),
    "cyclic": lambda it: lr_scheduler.CyclicLR(it, 0.01, 0.1, 2),
    "restarts": lambda it: lr_scheduler.CosineAnnealingWarmRestarts(it, 2, 2),
    "plateau": lambda it: lr_scheduler.ReduceLROnPlateau(it, patience=1),
    "averaging": lambda it: optim.swa_utils.SWALR(it, 0.01, 3),
    "chain": lambda it: lr_scheduler.ChainedScheduler(
        [lr_scheduler.ConstantLR(it, 0.5, 2), lr_scheduler.ExponentialLR(it, 0.9)]
    ),
}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_schedulers_resume(tmp_path, name):
    def train(directory):
        optimizer = OPTIMIZERS["sgd"](build().parameters())
        scheduler = SCHEDULERS[name](optimizer)
        with reprieve.Run(directory, {"sched": scheduler, "optim": optimizer}, **EVERY_STEP) as run:
            for step in run.steps(4):
                run.values.setdefault("rates", []).append(optimizer.param_groups[0]["lr"])
                optimizer.step()
                scheduler.step(*[step] if name == "plateau" else [])
        return run.values["rates"]

    assert_resumes_exactly(tmp_path, train, 4)


@pytest.mark.parametrize("zeroed", ["after", "after, in place", "before"])
def test_accumulated_gradients_and_a_scaler_resume(tmp_path, zeroed):
    def train(directory):
        model = build()
        optimizer = optim.Adam(model.parameters())
        scaler = torch.amp.GradScaler("cpu", growth_interval=2)
        state = {"model": model, "optim": optimizer, "scaler": scaler}
        with reprieve.Run(directory, state, **EVERY_STEP) as run:
            for step in run.steps(12):
                if zeroed == "before" and step % 3 == 0:
                    optimizer.zero_grad()
                overflow = torch.inf if step == 4 else 1
                scaler.scale(model(torch.randn(4, 3)).square().mean() * overflow).backward()
                if step % 3 == 2:
                    scaler.step(optimizer)
                    scaler.update()
                    if zeroed != "before":
                        optimizer.zero_grad(set_to_none=zeroed == "after")
        return model.state_dict(), optimizer.state_dict(), scaler.state_dict()

    assert_resumes_exactly(tmp_path, train, 12)


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.randn(3) + index


def make_loader(kind, order):
    data = Noisy()
    if order == "shuffle":
        return kind(data, batch_size=2, shuffle=True)
    sampler = torch.utils.data.DistributedSampler(data, num_replicas=1, rank=0)
    if order == "sampler":
        return kind(data, batch_size=2, sampler=sampler)
    return kind(data, batch_sampler=torch.utils.data.BatchSampler(sampler, 2, False))


def fit(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


@LOADERS
@pytest.mark.parametrize("order", ["shuffle", "sampler", "batch sampler"])
def test_steps_resumes_anywhere_in_any_pass_over_a_loader(tmp_path, kind, order):
    def train(directory):
        model, loader = build(), make_loader(kind, order)
        optimizer = optim.Adam(model.parameters())
        state = {"model": model, "optim": optimizer, "data": loader}
        with reprieve.Run(directory, state, **EVERY_STEP) as run:
            for _, batch in run.steps(8, loader):
                fit(model, optimizer, batch)
        if order != "shuffle":
            assert run.completed == 8 and (run.resumed or loader.batch_sampler.sampler.epoch == 2)
        return model.state_dict()

    assert_resumes_exactly(tmp_path, train, 8)


def train_epochs(directory, kind, tail, total=3, stop_in=(), order="shuffle", **settings):
    """Three batches an epoch, and then validation and a scheduler."""
    model, loader = build(), make_loader(kind, order)
    optimizer = optim.Adam(model.parameters())
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    counts = {"array": np.zeros(1), "tensor": torch.zeros(1), "data": torch.zeros(1)}
    state = {"model": model, "optim": optimizer, "sched": scheduler, "data": loader, "n": counts}
    with reprieve.Run(directory, state, **settings) as run:
        for epoch in run.epochs(total):
            for batch in loader:
                fit(model, optimizer, batch)
                if run.completed in stop_in:
                    run.request_stop()
                run.step()
            with run.phase("eval") if tail == "phase" else contextlib.nullcontext():
                run.values.setdefault("validated", []).append((epoch, torch.rand(1)))
            scheduler.step()
            if tail in counts:
                count = counts[tail].data if tail == "data" else counts[tail]
                count += 1
            if tail != "phase":
                run.save()
    return model.state_dict(), scheduler.state_dict(), run.values["validated"], counts, run.epoch


@LOADERS
@pytest.mark.parametrize("order", ["shuffle", "sampler"])
@pytest.mark.parametrize("tail", ["phase", "save"])
def test_stops_on_first_and_last_batches_run_each_epochs_tail_once(tmp_path, kind, tail, order):
    train = functools.partial(train_epochs, kind=kind, tail=tail, order=order, keep="all")
    stop_in = (0, 2, 3, 5, 8)
    for _ in stop_in:
        with pytest.raises(reprieve.Stopped):
            train(tmp_path / "broken", stop_in=stop_in)
    expected = train(tmp_path / "unbroken")
    for directory in [*restarts(tmp_path / "broken"), tmp_path / "broken"]:
        assert_same(train(directory), expected, directory.name)


@LOADERS
@pytest.mark.parametrize("tail", ["phase", "save", "array", "tensor", "data"])
def test_a_save_in_an_epochs_tail_applies_nothing_twice(tmp_path, kind, tail):
    train = functools.partial(train_epochs, kind=kind, tail=tail, keep="all")
    assert_resumes_exactly(tmp_path, train, 3)


@LOADERS
def test_more_epochs_extend_a_finished_run(tmp_path, kind):
    train_epochs(tmp_path / "a", kind, "phase", total=1)
    assert_same(*(train_epochs(tmp_path / name, kind, "phase") for name in "ab"))


@LOADERS
@pytest.mark.parametrize("how", ["break", "finish"])
def test_ending_early_in_an_epochs_tail_counts_that_epoch(tmp_path, kind, how):
    def train():
        loader, epochs = kind(range(2)), []
        with reprieve.Run(tmp_path, {"data": loader}) as run:
            for epoch in run.epochs(3):
                epochs.append((epoch, len([run.step() for _ in loader])))
                if epoch == 1 and how == "break":
                    break
                if epoch == 1:
                    run.finish()
        return epochs

    assert train() == [(0, 2), (1, 2)]
    assert train() == ([(2, 2)] if how == "break" else [])


def test_epochs_with_no_call_of_step_are_refused(tmp_path):
    loader = reprieve.torch.DataLoader(range(2))
    run = reprieve.Run(tmp_path, {"data": loader})
    with pytest.raises(reprieve.UsageError, match=r"call run\.step\(\)"), run:
        for _ in run.epochs(3):
            list(loader)


def test_epochs_that_are_cut_short_get_a_warning(tmp_path):
    loader = reprieve.torch.DataLoader(range(2))
    with (
        pytest.warns(match="ended before its loader"),
        reprieve.Run(tmp_path, {"d": loader}) as run,
    ):
        for _ in run.epochs(2):
            next(iter(loader))
            run.step()


def test_a_validation_loader_in_the_state_does_not_end_the_epoch(tmp_path):
    def train(directory):
        torch.manual_seed(0)
        loader, held_out = (make_loader(reprieve.torch.DataLoader, "shuffle") for _ in range(2))
        with reprieve.Run(directory, {"data": loader, "held": held_out}, keep="all") as run:
            seen = run.values.setdefault("seen", [])
            with pytest.raises(reprieve.UsageError, match="several loaders"):
                run.epochs(2)
            for _ in run.epochs(2, loader):
                for batch in loader:
                    seen.append(batch)
                    run.step()
                    seen += held_out
                    run.save()
                seen += held_out
                run.save()
        return seen

    assert_resumes_exactly(tmp_path, train, 6)


def test_moments_come_back_laid_out_as_their_parameters_and_in_place_if_they_exist(tmp_path):
    def build(steps):
        model = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        optimizer = optim.Adam(model.parameters())
        for _ in range(steps):
            model(torch.randn(1, 3, 4, 4)).sum().backward()
            optimizer.step()
        return model.weight, {"model": model, "optim": optimizer}

    weight, state = build(2)
    with reprieve.Run(tmp_path, state) as run:
        run.step()
    saved = state["optim"].state[weight]["exp_avg"]
    for steps in (0, 1):
        weight, state = build(steps)
        before = state["optim"].state.get(weight, {}).get("exp_avg")
        with reprieve.Run(tmp_path, state):
            moment = state["optim"].state[weight]["exp_avg"]
        assert torch.equal(moment, saved) and moment.stride() == weight.stride()
        assert before is None or moment.data_ptr() == before.data_ptr()
