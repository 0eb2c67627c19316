"""FSDP2 and other DTensors, which load at any world size and in any layout."""

import pytest
import reprieve
import torch
import torch._dynamo  # optimizers import it, and each rank would
import torch.distributed as dist
from ranks import on_ranks
from runs import assert_same, restarts
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def build(layout):
    """Most sizes divide by no world size, and the last layer leaves some ranks with nothing."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(7, 12), nn.Linear(12, 5), nn.Dropout(0.2), nn.Linear(5, 1))
    size = dist.get_world_size()
    if layout == "ddp":
        return DistributedDataParallel(model)
    if layout == "fsdp":
        mesh = init_device_mesh("cpu", (size,))
    else:
        mesh = init_device_mesh("cpu", (size // 2, 2), mesh_dim_names=("outer", "inner"))
    if layout == "fsdp over tensor parallel":
        parallelize_module(model, mesh["inner"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
        for part in (model[0], model[1], model[3]):
            fully_shard(part, mesh=mesh["outer"])
        return model
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def whole(value):
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    return value.full_tensor() if isinstance(value, DTensor) else value


def train(directory, layout, total, **settings):
    model = build(layout)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, foreach=False)
    torch.manual_seed(dist.get_rank() // 2)
    with reprieve.Run(directory, {"model": model, "optim": optimizer}, **settings) as run:
        for step in run.steps(total):
            model(torch.randn(4, 7)).square().mean().backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
    plain = model.module if layout == "ddp" else model
    return whole({"model": plain.state_dict(), "optim": optimizer.state_dict()})


@pytest.mark.parametrize("layout", ["fsdp", "hybrid", "fsdp over tensor parallel"])
def test_sharded_training_resumes_exactly_from_any_step(tmp_path, layout):
    def unbroken():
        return train(tmp_path / "unbroken", layout, 4, every="1steps", keep="all")

    expected = on_ranks(4, unbroken)[0]
    assert_same(reprieve.load(tmp_path / "unbroken", only=["model", "optim"]), expected)
    directories = list(restarts(tmp_path / "unbroken"))
    for results in on_ranks(4, lambda: [train(one, layout, 4) for one in directories]):
        assert_same(results, [expected] * 4)


@pytest.mark.parametrize(
    "launches",
    [
        [("fsdp", 4), ("fsdp", 2)],
        [("fsdp", 4), ("fsdp", 3), ("hybrid", 4)],
        [("ddp", 2), ("fsdp", 3), ("ddp", 3), ("fsdp", 3), ("fsdp", 1)],
        [("fsdp over tensor parallel", 4), ("fsdp", 3), ("fsdp over tensor parallel", 4)],
    ],
    ids=lambda launches: ", ".join(f"{layout} {size}" for layout, size in launches),
)
def test_a_model_and_its_optimizer_move_between_layouts_and_world_sizes(tmp_path, launches):
    def resume_and_go_on(layout, completed):
        return train(tmp_path, layout, completed), train(tmp_path, layout, completed + 2)

    saved = None
    for index, (layout, size) in enumerate(launches):
        results = on_ranks(size, resume_and_go_on, layout, 2 * index)
        if saved:
            assert_same([resumed for resumed, _ in results], [saved] * size)
        saved = results[0][1]
        assert saved["optim"]["state"][0]["step"] == index + 1


def test_a_mesh_with_copies_and_column_shards_is_written_once_and_loads_into_others(tmp_path):
    def matrices(seed):
        torch.manual_seed(seed)
        shapes = {torch.float32: (1001, 503), torch.bfloat16: (3, 1), torch.complex64: (5, 7)}
        return {str(dtype): torch.randn(shape, dtype=dtype) for dtype, shape in shapes.items()}

    def run_with(shape, placements, seed):
        mesh = init_device_mesh("cpu", shape)
        state = {
            name: distribute_tensor(matrix, mesh, placements, src_data_rank=None)
            for name, matrix in matrices(seed).items()
        }
        with reprieve.Run(tmp_path, state) as run:
            list(run.steps(1))
        for name, matrix in matrices(1).items():
            expected = distribute_tensor(matrix, mesh, placements, src_data_rank=None)
            assert_same(state[name].to_local(), expected.to_local(), name)

    def at_four():
        run_with((2, 2), [Replicate(), Shard(1)], 1)
        run_with((2, 2), [Shard(1), Shard(0)], 2)
        run_with((2, 2), [Shard(0), Shard(0)], 3)

    on_ranks(4, at_four)
    on_ranks(3, lambda: [run_with((3,), [placement], 4) for placement in (Shard(1), Replicate())])
    assert_same(reprieve.load(tmp_path, only=matrices(1)), matrices(1))
    assert reprieve.checkpoints(tmp_path)[0].size == pytest.approx(1001 * 503 * 4, rel=0.1)


def test_a_partial_sum_is_refused_at_the_start(tmp_path):
    def attempt():
        partial = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (2,)), [Partial()])
        with pytest.raises(reprieve.UsageError, match='"sum": it is a partial sum'):
            reprieve.Run(tmp_path, {"sum": partial}).__enter__()

    on_ranks(2, attempt)
