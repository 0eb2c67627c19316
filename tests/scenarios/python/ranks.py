"""Runs a function on several ranks of torch.distributed. They are forked, to share the imports."""

import datetime
import multiprocessing
import os
import pickle
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
from harness import PATIENCE


def _be_rank(folder, rank, size, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    try:
        patience = datetime.timedelta(seconds=PATIENCE)
        store = dist.FileStore(str(folder / "store"), size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=patience)
        result = pickle.dumps(function(*arguments))
        dist.barrier()
        (folder / str(rank)).write_bytes(result)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def on_ranks(size, function, *arguments):
    """Gives what the function returned, by rank."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = [
            multiprocessing.get_context("fork").Process(
                target=_be_rank, args=(folder, rank, size, function, arguments)
            )
            for rank in range(size)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(PATIENCE)
                assert process.exitcode == 0, "a rank failed; see its output"
        finally:
            for process in processes:
                process.kill()
                process.join()
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(size)]
