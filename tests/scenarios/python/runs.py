"""What the tests of runs within the test's own process share."""

import collections
import shutil
import subprocess
import sys
from textwrap import dedent

import numpy as np
import reprieve
import torch
from harness import PATIENCE, clean_environment


def save(directory, state=None, values=None, steps=1, **options):
    with reprieve.Run(directory, state, **options) as run:
        run.values.update(values or {})
        for _ in range(steps):
            run.step()


def restore(directory, state=None, **options):
    with reprieve.Run(directory, state, **options) as run:
        assert run.resumed
    return run


def steps_saved(directory):
    return [checkpoint.step for checkpoint in reprieve.checkpoints(directory)]


def restarts(directory):
    """For each point to resume from, a directory as a kill just after it would have left it."""
    for checkpoint in reprieve.checkpoints(directory):
        if not checkpoint.tag:
            copy = directory.with_name(f"from-{checkpoint.path.name}")
            shutil.copytree(checkpoint.path, copy / checkpoint.path.name)
            yield copy


def assert_stops_change_nothing(start, directory, weights, expected):
    """`start(events, stops)` adds to the events, stops at those steps, and gives the weights."""
    events, stops = [], 0
    while True:
        try:
            assert start(events, range(1000)) == weights
            break
        except reprieve.Stopped:
            stops += 1
        finally:
            assert events == expected[: len(events)]
    assert events == expected
    assert stops >= 3

    saved = reprieve.checkpoints(directory)
    assert start(events, ()) == weights
    assert (events, reprieve.checkpoints(directory)) == (expected, saved)


def python(script, *arguments):
    return subprocess.run(
        [sys.executable, "-c", dedent(script), *arguments],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def _bytes_of(tensor):
    plain = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return plain.reshape(-1).view(torch.uint8).numpy().tobytes()


def assert_same(got, wanted, path=""):
    """The same types and the same bits, all the way down."""
    assert type(got) is type(wanted), path
    if isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), path
        assert _bytes_of(got) == _bytes_of(wanted), path
    elif isinstance(wanted, np.ndarray):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), path
        assert got.tobytes() == wanted.tobytes(), path
    elif isinstance(wanted, dict):
        assert_same(list(got), list(wanted), path)
        assert getattr(got, "default_factory", 0) is getattr(wanted, "default_factory", 0), path
        for key, ours, theirs in zip(wanted, got.values(), wanted.values(), strict=True):
            assert_same(ours, theirs, f"{path}.{key}")
    elif isinstance(wanted, list | tuple | collections.deque):
        assert getattr(got, "maxlen", 0) == getattr(wanted, "maxlen", 0), path
        for index, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
            assert_same(ours, theirs, f"{path}.{index}")
    elif isinstance(wanted, float | complex | np.generic):
        assert repr(got) == repr(wanted), path
    else:
        assert got == wanted, path


class Holder:
    """Any object with a state_dict."""

    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state
