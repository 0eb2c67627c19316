"""The global random generators of torch, NumPy and Python, handled as one."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

_ODD = 0x9E3779B97F4A7C15  # torch keeps a seed's low 32 bits; an odd stride keeps those distinct


def seed(base: int, number: int) -> None:
    """Start the stream `number` of the family `base`."""
    mixed = (base + number * _ODD) % 2**64
    torch.default_generator.manual_seed(mixed)
    random.seed(mixed)
    # The third word keeps NumPy's Mersenne Twister from repeating Python's.
    np.random.seed([mixed % 2**32, mixed >> 32, 1])


def capture() -> list[Any]:
    return [torch.get_rng_state(), np.random.get_state(legacy=False), random.getstate()]


def restore(states: Sequence[Any]) -> None:
    torch.set_rng_state(states[0])
    np.random.set_state(states[1])
    random.setstate(states[2])


@contextlib.contextmanager
def preserved(others: Sequence[torch.Generator] = ()) -> Iterator[None]:
    """Undo what the body draws from the global generators and from `others`."""
    states, other_states = capture(), [other.get_state() for other in others]
    try:
        yield
    finally:
        restore(states)
        for other, state in zip(others, other_states, strict=True):
            other.set_state(state)


def draw_seeds() -> list[int]:
    """One seed from each, so that ranks which seeded one of them alike still agree on it."""
    return [int(torch.randint(2**62, ())), int(np.random.randint(2**31)), random.getrandbits(62)]


class Private:
    """Stands in for the global generators while code runs that a resume must replay.

    Otherwise that code's draws would interleave with the trainer's, which a replay cannot repeat.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        self._torch = torch.Generator().manual_seed(seeds[0]).get_state()
        self._numpy: np.random.BitGenerator = np.random.MT19937(seeds[1])
        self._python = random.Random(seeds[2]).getstate()

    def swap(self) -> None:
        """Trade places with the global generators: once before that code, and once after."""
        outer = torch.get_rng_state(), np.random.mtrand.get_bit_generator(), random.getstate()
        torch.set_rng_state(self._torch)
        np.random.mtrand.set_bit_generator(self._numpy)  # copying its state takes 40 us
        random.setstate(self._python)
        self._torch, self._numpy, self._python = outer
