"""Trains a small model with dropout on shuffled, augmented data, and prints what it ends with.

The environment scripts it: at step STOP_AT, or while sample STUCK_AT hangs, the whole process group
gets SIGTERM, as it would from Slurm. At step DIE_AT the trainer alone is killed.
"""

import hashlib
import multiprocessing
import os
import signal
import sys

import reprieve
import torch
from loader_data import Noisy, RewindingStream, Stream, hang, seed_all
from reprieve.torch import DataLoader

DATASETS = {"map": Noisy, "stream": Stream, "stateful-stream": RewindingStream}


def terminate_all():
    os.killpg(0, signal.SIGTERM)


def get_stuck(index):
    if index == int(os.environ.get("STUCK_AT", -1)):
        terminate_all()
        hang()


def main(directory, kind, workers):
    seed_all(1)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    loader = DataLoader(
        DATASETS[kind](get_stuck),
        batch_size=4,
        shuffle=kind == "map",
        num_workers=int(workers),
        timeout=600,
        max_retries=0,
    )
    with reprieve.Run(directory, {"model": model, "data": loader}) as run:
        for step, batch in run.steps(16, loader):
            print("step", step, flush=True)
            print(
                "workers", *(child.pid for child in multiprocessing.active_children()), flush=True
            )
            model.zero_grad()
            model(batch.float()).tanh().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 1e-3 * parameter.grad
            if step == int(os.environ.get("STOP_AT", -1)):
                terminate_all()
            if step == int(os.environ.get("DIE_AT", -1)):
                os.kill(os.getpid(), signal.SIGKILL)
    weights = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
    print("weights", hashlib.sha256(weights).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
