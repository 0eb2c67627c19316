"""DistributedDataParallel: exact resume, one copy on disk, and other world sizes."""

import contextlib
import time

import pytest
import reprieve
import reprieve.torch
import torch
import torch._dynamo  # optimizers import it, and each rank would
import torch.distributed as dist
from ranks import on_ranks
from reprieve import _ddp
from runs import assert_same, restarts, steps_saved
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def build(width=33, **options):
    torch.manual_seed(dist.get_rank())
    layers = [nn.Linear(7, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, width)]
    model = DistributedDataParallel(nn.Sequential(*layers, nn.Linear(width, 1)), **options)
    return model, torch.optim.Adam(model.parameters(), 0.01)


def train(directory, accumulate=1, options=None):
    model, optimizer = build(**options or {})
    data = torch.randn(48, 7, generator=torch.Generator().manual_seed(0))
    sampler = torch.utils.data.DistributedSampler(data)
    loader = reprieve.torch.DataLoader(data, batch_size=4, sampler=sampler)
    state = {"model": model, "optim": optimizer, "data": loader}
    with reprieve.Run(directory, state, every="1steps", keep="all") as run:
        for step, batch in run.steps(8, loader):
            is_due = (step + 1) % accumulate == 0
            with contextlib.nullcontext() if is_due else model.no_sync():
                model(batch).square().mean().backward()
            if is_due:
                optimizer.step()
                optimizer.zero_grad()
    return model.module.state_dict(), optimizer.state_dict()


def train_each(directories, *arguments):
    return [train(directory, *arguments) for directory in directories]


def assert_resumes_exactly(tmp_path, size, *arguments):
    expected = on_ranks(size, train, tmp_path / "unbroken", *arguments)
    directories = list(restarts(tmp_path / "unbroken"))
    assert len(directories) == 8
    for rank, results in enumerate(on_ranks(size, train_each, directories, *arguments)):
        for directory, result in zip(directories, results, strict=True):
            assert_same(result, expected[rank], f"rank {rank} {directory.name}")
    return expected


@pytest.mark.parametrize("size", [2, 4])
def test_ddp_with_batch_norm_resumes_exactly_from_any_step(tmp_path, size):
    first, second, *_ = on = assert_resumes_exactly(tmp_path, size)
    assert not torch.equal(first[0]["1.running_mean"], second[0]["1.running_mean"])
    assert_same(reprieve.load(tmp_path / "unbroken", rank=1)["model"], dict(on[1][0]))


@pytest.mark.parametrize(
    ("accumulate", "options"),
    [
        (2, {}),
        (2, {"gradient_as_bucket_view": True, "bucket_cap_mb": 0.001}),
        (1, {"find_unused_parameters": True}),
    ],
)
def test_so_does_ddp_with_accumulation_and_other_options(tmp_path, accumulate, options):
    assert_resumes_exactly(tmp_path, 3, accumulate, options)


def test_above_two_ranks_that_depends_on_replaying_the_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(_ddp.Buckets, "replay", lambda *_: None)
    with pytest.raises(AssertionError, match="rank 0 from-step"):
        assert_resumes_exactly(tmp_path, 4)


def one_step(directory, wrapped=True, total=1, **options):
    model, optimizer = build(width=600)
    state = {"model": model if wrapped else model.module, "optim": optimizer}
    with reprieve.Run(directory, state, **options) as run:
        for _ in run.steps(total):
            model(torch.randn(4, 7)).square().mean().backward()
            optimizer.step()
    return dict(model.module.state_dict()), optimizer.state_dict()


@pytest.mark.parametrize(
    ("wrapped", "replicated", "copies"),
    [(True, (), 1), (False, (), 4), (False, ["model.3", "optim"], 1)],
    ids=["known", "unknown", "declared"],
)
def test_four_ranks_write_one_copy_of_what_is_replicated(tmp_path, wrapped, replicated, copies):
    model, _ = on_ranks(4, lambda: one_step(tmp_path, wrapped, replicated=replicated))[0]
    one_copy = 3 * sum(tensor.nbytes for tensor in model.values())  # Adam keeps two more
    sizes = [path.stat().st_size for path in tmp_path.glob("latest/*.safetensors")]
    assert sizes == pytest.approx([copies * one_copy / 4] * 4, rel=0.1)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_at_another_world_size_all_ranks_get_rank_0s_state(tmp_path, size):
    def resume():
        state = one_step(tmp_path)
        draw = torch.rand(1).item()
        one_step(tmp_path, total=2)
        return state, draw

    saved = on_ranks(3, one_step, tmp_path)[0]
    states, draws = zip(*on_ranks(size, resume), strict=True)
    assert_same(states, (saved,) * size)
    assert len(set(draws)) == size
    assert reprieve.checkpoints(tmp_path)[0].world_size == size


def test_state_that_is_each_ranks_own_is_named_at_another_world_size(tmp_path):
    def attempt(allow_change=()):
        loader, rank = reprieve.torch.DataLoader(range(9), batch_size=None), dist.get_rank()
        state = {"data": loader, "own": torch.zeros(1), "equal": torch.zeros(1)}
        try:
            with reprieve.Run(tmp_path, state, allow_change=allow_change) as run:
                if not run.resumed:
                    state["own"] += 1 + (rank == 2)
                    state["equal"] += 5
                    run.values.update(best=rank, count=7)
                [(_, batch)] = run.steps(run.completed + 1, loader)
        except reprieve.MismatchError as error:
            return str(error)
        return batch, state["own"].item(), state["equal"].item(), dict(run.values)

    on_ranks(3, attempt)
    for refusal, allowed in on_ranks(
        2, lambda: (attempt(), attempt(["data", "own", "values.best"]))
    ):
        assert ': "data"; "own"; "values.best"; launch as many ranks' in refusal
        assert allowed == (0, 1, 5, {"best": 0, "count": 7})


def test_a_fault_on_one_rank_at_the_start_is_named_on_all(tmp_path):
    def attempt(directory, bad_value):
        run = reprieve.Run(tmp_path / directory, config={"rank": dist.get_rank() and bad_value})
        run.values["log"] = []
        run.values["log"].append(dist.get_rank() and bad_value)
        try:
            with run:
                run.step()
        except reprieve.Error as error:
            return str(error)

    for unsavable, _, changed in on_ranks(
        2, lambda: (attempt("a", object()), attempt("b", 1), attempt("b", 2))
    ):
        assert "cannot save" in unsavable
        assert '"rank" was 1 and is 2' in changed


class Stalling(torch.utils.data.Dataset):
    def __init__(self, stall):
        self.stall = stall

    def __len__(self):
        return 3

    def __getitem__(self, index):
        while self.stall(index):
            time.sleep(0.01)
        return torch.rand(1) + index


@pytest.mark.parametrize("stuck_in", [3, 4], ids=["first of a pass", "in a pass"])
def test_ranks_that_all_wait_for_data_stop_where_they_are(tmp_path, stuck_in):
    def collect(directory, stuck):
        def stall(index):
            if stuck and run.completed == stuck_in and index == stuck_in % 3:
                if dist.get_rank() == 1:
                    with contextlib.suppress(reprieve.UsageError):
                        run.request_stop()
                return True

        torch.manual_seed(0)
        loader = reprieve.torch.DataLoader(Stalling(stall), timeout=600)
        run = reprieve.Run(tmp_path / directory, {"data": loader})
        with contextlib.suppress(reprieve.Stopped), run:
            for _, batch in run.steps(7, loader):
                dist.all_reduce(batch)
                run.values.setdefault("seen", []).append(batch)
        return run.values["seen"]

    on_ranks(2, collect, "broken", True)
    assert steps_saved(tmp_path / "broken") == [stuck_in]
    for resumed, unbroken in on_ranks(
        2, lambda: [collect(name, False) for name in ("broken", "b")]
    ):
        assert_same(resumed, unbroken)
