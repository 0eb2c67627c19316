"""Several ranks that hold the same state, as under DDP."""

import shutil
import statistics

import contenders
import measures
import torch
import torch.distributed as dist
from workloads import WORKLOADS

RANKS = 4


class Replicated(contenders.Python):
    def open(self):
        self.options = {"replicated": "model"}
        self.state, flat = {"model": self.state}, self.state
        super().open()
        self.state = flat


class RankZero(contenders.Safetensors):
    name = "safetensors on rank 0"

    def begin(self):
        if dist.get_rank() == 0:
            super().begin()


def save_together(contender):
    dist.barrier()
    contender.begin()
    contender.finish()
    dist.barrier()


def work(rank, folder, rounds, results):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    state = WORKLOADS["1GiB"][1]()
    times = {}
    for _ in range(rounds):
        for kind in (Replicated, RankZero, contenders.Dcp):
            contender = kind(state, folder / "saves")
            if rank == 0:
                measures.start_empty(contender)
            dist.barrier()
            with contenders.opened(contender):
                save_together(contender)
                if rank == 0:
                    measures.settle(contender)
                dist.barrier()
                took = measures.timed(lambda: save_together(contender))  # noqa: B023
            times.setdefault(kind, []).append(took)
            dist.barrier()
    if rank == 0:
        results.put({kind: statistics.median(values) for kind, values in times.items()})
    dist.destroy_process_group()


def durable(folder, rounds):
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(work, (folder, rounds, results), nprocs=RANKS)
    shutil.rmtree(folder / "saves")
    return results.get()
