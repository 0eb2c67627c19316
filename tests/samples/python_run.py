"""One of two ranks of the program that wrote `python`, and that checks what it resumes from it.

usage: python_run.py DIRECTORY MEETING_FILE RANK
"""

import collections
import pathlib
import sys

import numpy as np
import reprieve
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

STEP = 3
CONFIG = {"width": 5, "name": "sample"}


def network():
    """Each element follows from its place."""
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5))
    for number, tensor in enumerate(model.state_dict().values()):
        tensor.copy_(torch.arange(tensor.numel()).reshape(tensor.shape) + 100 * number)
    return model


def values(rank):
    """One of each kind of node."""
    return {
        "plain": [None, True, 7, 0.5, "é", rank],
        "numbers": (2**70, float("-inf"), 1 + 2j, range(1, 9, 2)),
        "bytes": (b"\0\xff", bytearray(b"ab")),
        "sets": ({1}, frozenset({"a"})),
        "mappings": [
            {1: "one", (2, 3): "pair"},
            collections.OrderedDict(b=1, a=2),
            collections.Counter("aab"),
            collections.defaultdict(list, key=[1]),
        ],
        "others": [collections.deque([1, 2], 5), pathlib.PosixPath("data/train")],
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cpu")],
        "tensors": [torch.tensor([1 + 2j]), torch.tensor(1.5, dtype=torch.bfloat16)],
        "numpy": [np.float32(0.25), np.array(["ab"]), np.arange(3, dtype="i2") + rank],
    }


def assert_holds_network(state_dict):
    torch.testing.assert_close(state_dict, dict(network().state_dict()), rtol=0, atol=0)


def main(directory, meeting_file, rank):
    dist.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=2)
    mesh = dist.init_device_mesh("cpu", (2,))
    model = fully_shard(network(), mesh=mesh)
    twin = torch.nn.parallel.DistributedDataParallel(network())
    optim = torch.optim.SGD(twin.parameters(), lr=0.0, momentum=0.5)
    resuming = pathlib.Path(directory).exists()
    if resuming:
        for tensor in (*model.state_dict().values(), *twin.state_dict().values()):
            tensor.zero_()
    dist.barrier()

    state = {"model": model, "twin": twin, "optim": optim}
    with reprieve.Run(directory, state, config=CONFIG) as run:
        if resuming:
            assert run.completed == STEP
            assert repr(dict(run.values)) == repr(values(rank))
            assert_holds_network(twin.module.state_dict())
            assert all((kept["momentum_buffer"] == 1.75).all() for kept in optim.state.values())
            assert len(optim.state) == 4
        run.values.update(values(rank))
        for _ in run.steps(STEP + resuming):
            for parameter in twin.parameters():
                parameter.grad = torch.ones_like(parameter)
            optim.step()
            optim.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
