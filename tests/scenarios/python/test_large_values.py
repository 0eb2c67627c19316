"""Values that take the short cuts for long lists and for many small reads."""

import collections
import json
import math
import random

import numpy as np
import pytest
import reprieve
import torch
import torch.distributed as dist
from ranks import on_ranks
from runs import assert_same, restore, save
from safetensors import safe_open

FLOATS = [index / 7 for index in range(2000)]


def stored(directory):
    (path,) = directory.glob("step-*/*.safetensors")
    return path


@pytest.mark.parametrize(
    ("value", "is_packed"),
    [
        (FLOATS, True),
        (tuple(FLOATS), True),
        (collections.deque(FLOATS, maxlen=5000), True),
        ([*FLOATS, -0.0, 5e-324, math.nan, -math.inf], True),
        (FLOATS[:1023], False),
        (set(FLOATS), False),
        *(([*FLOATS, odd], False) for odd in (1, True, None, np.float64(1), [1.0])),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_long_run_of_floats_is_a_tensor_and_comes_back_as_it_was(tmp_path, value, is_packed):
    save(tmp_path, {}, {"it": value})
    assert_same(restore(tmp_path, {}).values["it"], value)
    with safe_open(stored(tmp_path), "np") as file:
        names = file.keys()
    assert any(name.startswith("reprieve.values.it") for name in names) == is_packed


def test_only_integers_that_any_reader_keeps_whole_are_numbers_in_the_tree(tmp_path):
    save(tmp_path, {}, {"it": [2**53 - 1, 1 - 2**53], "high": [2**53], "low": {-(2**53): 0}})
    with safe_open(stored(tmp_path), "np") as file:
        tree = json.loads(file.get_tensor("reprieve.tree").tobytes())
    assert tree["values"][2] == [
        ["list", [2**53 - 1, 1 - 2**53]],
        ["list", [["int", "0x20000000000000"]]],
        ["dict", [["int", "-0x20000000000000"]], [0]],
    ]


def test_floats_are_not_taken_for_a_list_of_tensors(tmp_path):
    history = []
    with reprieve.Run(tmp_path, {"it": history}) as run:
        history += FLOATS
        run.step()
    with pytest.raises(reprieve.MismatchError, match='"it.1" is only in the checkpoint'):
        restore(tmp_path, {"it": [torch.ones(1)]})


def in_every_place(number):
    floats, data = (*FLOATS, float(number)), bytes([number])
    kinds = {
        "floats": floats,
        "bytes": data,
        "array": np.array([number]),
        "tensor": torch.tensor(number),
    }
    places = {}
    for name, value in kinds.items():
        places[name] = value
        places[f"{name} in a deque"] = collections.deque([[value]])
        places[f"{name} under twin keys"] = {1: value, "1": 0}
    return places | {
        "floats in a key": {floats: 0},
        "bytes in a key": {data: 0},
        "deque": collections.deque(floats),
    }


def test_what_differs_by_rank_is_found_at_another_world_size_wherever_it_is(tmp_path):
    def train():
        for index, value in enumerate(in_every_place(dist.get_rank()).values()):
            save(tmp_path / str(index), {}, {"same": in_every_place(7), "own": value})

    on_ranks(2, train)
    for index in range(len(in_every_place(0))):
        with pytest.raises(reprieve.MismatchError, match='own: "values.own"; launch'):
            restore(tmp_path / str(index), {})


def blobs():
    """Over three chunks' worth, so some lie across the border of two."""
    draw = random.Random(0)
    return [draw.randbytes(draw.randrange(4000)) for _ in range(1700)]


def test_many_small_reads_each_get_their_own_bytes(tmp_path):
    state = {"weights": torch.arange(500_000)}
    save(tmp_path, state, {"it": blobs()})
    assert restore(tmp_path, state).values["it"] == blobs()
    assert torch.equal(state["weights"], torch.arange(500_000))


def test_many_small_reads_are_still_checked(tmp_path):
    save(tmp_path, {}, {"it": blobs()})
    data = bytearray(stored(tmp_path).read_bytes())
    data[data.index(blobs()[800])] ^= 1
    stored(tmp_path).write_bytes(data)
    with pytest.raises(reprieve.DamagedError, match="fails its checksum"):
        reprieve.load(tmp_path)
