"""The states that are saved."""

import random

import torch

MIB = 2**20


def filled(count, dtype=torch.float32):
    size = count * dtype.itemsize
    return torch.randint(0, 64, (size,), dtype=torch.uint8).view(dtype)


def transformer(size, count):
    """The proportions of transformer blocks: four matrices among eight biases and norms."""
    block = (1, 1, 2304, 3, 768, 1, 1, 1, 3072, 4, 3072, 1)
    weights = [block[index % 12] for index in range(count)]
    unit = size // 4 / sum(weights)
    return {
        f"layers.{index // 12}.parameter{index % 12}": filled(max(1, int(weight * unit)))
        for index, weight in enumerate(weights)
    }


def ragged(size, count, seed):
    """Odd lengths over four orders of magnitude, in five types."""
    draw = random.Random(seed)
    weights = [10 ** draw.uniform(0, 4) for _ in range(count)]
    unit = size / sum(weights)
    dtypes = (torch.bfloat16, torch.float32, torch.int64, torch.uint8, torch.float16)
    state = {}
    for index, weight in enumerate(weights):
        dtype = draw.choice(dtypes)
        state[f"expert{index}"] = filled(int(weight * unit / dtype.itemsize) | 1, dtype)
    return state


WORKLOADS = {
    "1GiB": ("1 GiB in 444 tensors", lambda: transformer(1024 * MIB, 444)),
    "many": ("64 MiB in 20,000 tensors", lambda: transformer(64 * MIB, 20_000)),
    "small": ("4 MiB in 12 tensors", lambda: transformer(4 * MIB, 12)),
    "ragged": ("700 MiB in 3,000 odd tensors", lambda: ragged(700 * MIB, 3000, seed=1)),
    "single": ("1.5 GiB in one tensor", lambda: {"table": filled(384 * MIB)}),
    "most": ("640 MiB in 200,000 tensors", lambda: transformer(640 * MIB, 200_000)),
    "10GiB": ("10 GiB in 4,440 tensors", lambda: transformer(10240 * MIB, 4440)),
}
