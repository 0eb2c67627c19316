"""Times saves from a GPU beside torch.distributed.checkpoint and plain copies, in one run.

usage: python gpu.py [FOLDER]
"""

import statistics
import sys
import tempfile
import time

import reprieve
import torch
import torch.distributed.checkpoint as dcp

GIB = 4
ROUNDS = 7


def held_ms(action):
    """How long the stream, and the host that feeds it, are kept from training."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    result = action()
    torch.cuda.current_stream().synchronize()
    return (time.perf_counter() - began) * 1000 / GIB, result


def median_held(action, finish=lambda result: None):
    times = []
    for _ in range(1 + ROUNDS):
        took, result = held_ms(action)
        finish(result)
        times.append(took)
    return statistics.median(times[1:])


def reprieve_held(folder, state):
    with reprieve.Run(tempfile.mkdtemp(dir=folder), state, memory=f"{2 * GIB}G", keep=1) as run:
        for _ in range(4):
            run.step()
        return median_held(run.save, lambda save: save.wait())


def step_us(folder, **options):
    with reprieve.Run(tempfile.mkdtemp(dir=folder), every="off", **options) as run:
        times = []
        for _ in range(1000):
            torch.cuda.synchronize()
            began = time.perf_counter()
            run.step()
            times.append((time.perf_counter() - began) * 1e6)
        return statistics.median(times)


def main(folder):
    flat = torch.randn(GIB * 2**28, device="cuda")
    state = {f"t{index}": part for index, part in enumerate(flat.chunk(444))}
    state = {name: part.clone() for name, part in state.items()}
    spare, pinned = torch.empty_like(flat), torch.empty(flat.shape, pin_memory=True)
    writer = dcp.FileSystemWriter(f"{folder}/dcp", cache_staged_state_dict=True)
    rows = {
        "plain copy on the device": median_held(lambda: spare.copy_(flat)),
        "plain copy to pinned memory": median_held(lambda: pinned.copy_(flat, non_blocking=True)),
        "DCP async, pinned staging": median_held(
            lambda: dcp.async_save(state, storage_writer=writer), lambda future: future.result()
        ),
        "Reprieve, spare device memory": reprieve_held(folder, state),
    }
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2**30, dtype=torch.uint8, device="cuda")
    rows["Reprieve, a full device"] = reprieve_held(folder, state)
    del ballast
    torch.cuda.empty_cache()
    print(f"{torch.cuda.get_device_name()}, {GIB} GiB in 444 tensors: ms held for each GiB")
    for name, value in rows.items():
        print(f"  {name:<32}{value:>8.2f}")
    print(f"a step with the vote, one rank: {step_us(folder, agree='nccl'):.1f} us of the host's")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else ".") as scratch:
        main(scratch)
