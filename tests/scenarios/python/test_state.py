"""What a run's state may hold, and what it may not."""

import argparse
import collections
import enum
import math
import pathlib
import random

import numpy as np
import pytest
import reprieve
import torch
from runs import Holder, assert_same, restore, save, steps_saved
from torch import nn

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32),
    *(torch.uint64, torch.int64, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]
ODD_NAMES = ["", ".", "a.b", "__metadata__", "reprieve.tree", 'é"\\\n\0', "\udc80", "🙂" * 2000]


def tensors(seed):
    torch.manual_seed(seed)

    def noise(*shape):
        return torch.randn(shape) * 50

    tied, fused = noise(3, 3), noise(8)
    return {
        **{str(dtype): noise(2, 3).abs().to(dtype) for dtype in DTYPES},
        **{f"scalar {dtype}": noise().abs().to(dtype) for dtype in DTYPES},
        **{f"empty {dtype}": noise(2, 0).to(dtype) for dtype in DTYPES},
        "tied": [tied, tied, tied.T, fused[:5], fused[3:]],
        "strided": (noise(6, 6)[::2, 1::3], noise(4, 5).T, noise(3).expand(2, 3)),
        "channels_last": noise(2, 3, 4, 4).contiguous(memory_format=torch.channels_last),
        "conjugate": torch.complex(noise(3), noise(3)).conj(),
        "negated": torch.complex(noise(3), noise(3)).conj().imag,
        "parameter": nn.Parameter(noise(2)),
        "needs a gradient": noise(2).requires_grad_(),
        "not finite": noise(3) * torch.tensor([math.nan, math.inf, -0.0]),
        "odd": {name: noise(2) for name in [*ODD_NAMES, 1, "1", (1, 2), None]},
        "": noise(2),
        "odd.1": noise(2),
    }


def arrays(seed):
    numbers = np.random.default_rng(seed).integers(1, 100, (4, 6))
    kinds = ["?", "u1", "i2", "u8", "f2", "f8", "c16", ">i4", "U3", "S2", "M8[s]", "i1,f4"]
    return {
        **{kind: numbers.astype(kind) for kind in kinds},
        "layouts": [numbers.copy().T, numbers.copy()[::2, ::-1], np.asfortranarray(numbers)],
        "scalar": np.array(seed + 0.5),
        "empty": np.zeros((0, 3)),
    }


PLAIN = {
    "simple": [None, True, 0, -1, "é\0\udc80", b"\0\xff", b"", bytearray(b"ab"), 1 - 2j],
    "integers": [2**53, -(2**63), 2**64, 7**9000],
    "reals": [1.0, -0.0, 0.1, 5e-324, math.nan, math.inf, -math.inf],
    "keys": {1: "a", "1": "b", (1, (2, "x")): "c", None: "d", 2.5: "e", False: "f", b"k": 0},
    "containers": [(), [], {}, (1, [2, (3,)]), {1, "a"}, frozenset({(1, 2)}), range(1, 9, 2)],
    "like a node": [["dict", [], []], ["torch.Tensor", "x", False]],
    "collections": [
        collections.OrderedDict(b=1, a=2),
        collections.Counter([30, 30, 60]),
        collections.defaultdict(list, a=[1]),
        collections.defaultdict(bool, a=True),
        collections.defaultdict(None, a=1),
        collections.deque([1, torch.ones(2)], maxlen=5),
        pathlib.Path("a/b"),
    ],
    "numpy": [np.float32(1.5), np.float64("nan"), np.uint64(2**63), np.True_, np.str_("x")],
    "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1)],
}


@pytest.mark.parametrize("make", [tensors, arrays])
def test_tensors_and_arrays_of_every_kind_are_restored_in_place(tmp_path, make):
    save(tmp_path, make(1))
    state = make(2)
    originals = dict(state)
    restore(tmp_path, state)
    assert_same(originals, make(1))


@pytest.mark.parametrize("value", [tensors(1), arrays(1), PLAIN], ids=["torch", "numpy", "plain"])
def test_values_and_state_dicts_come_back_with_their_types(tmp_path, value):
    save(tmp_path, {"it": Holder(value)}, {"it": value})
    holder = Holder()
    assert_same(restore(tmp_path, {"it": holder}).values["it"], value)
    assert_same(holder.state, value)
    loaded = reprieve.load(tmp_path)
    assert_same([loaded["it"], loaded["reprieve"]["values"]["it"]], [value, value])


def test_a_tensor_over_4_gib_comes_back(tmp_path):
    marks = torch.tensor([0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 4098])
    # Pages that are only read stay unmapped.
    big = torch.from_numpy(np.zeros(2**32 + 4099, np.uint8))
    big[marks] = 7
    save(tmp_path, {"big": big})
    big[marks], big[marks[:-1] + 9] = 0, 1
    restore(tmp_path, {"big": big})
    for path in tmp_path.glob("step-*/*.safetensors"):
        path.unlink()
    assert big[marks].tolist() == [7] * len(marks)
    assert np.count_nonzero(big.numpy()) == len(marks)


def test_tied_weights_stay_tied(tmp_path):
    def model():
        layers = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
        layers[1].weight = layers[0].weight
        return layers

    first, second = model(), model()
    save(tmp_path, {"model": first})
    restore(tmp_path, {"model": second})
    assert second[1].weight is second[0].weight
    assert_same(second.state_dict(), first.state_dict())


def test_keys_carry_no_wrappers_prefix_but_keep_a_submodule_of_that_name(tmp_path):
    def model():
        return nn.ModuleDict({"module": nn.Linear(2, 2), "norm": nn.BatchNorm1d(2)})

    first, second = model(), model()
    save(tmp_path, {"model": torch.compile(nn.DataParallel(first), backend="eager")})
    assert_same(reprieve.load(tmp_path)["model"], dict(first.state_dict()))
    restore(tmp_path, {"model": second})
    assert_same(second.state_dict(), first.state_dict())


def test_generators_go_on_from_where_they_were(tmp_path):
    def generators(seed):
        for seed_global in (random.seed, np.random.seed, torch.manual_seed):
            seed_global(seed)
        own = [random.Random(seed), np.random.RandomState(seed), np.random.default_rng(seed)]
        return [*own, torch.Generator().manual_seed(seed)]

    def draw(own):
        normal = [source.standard_normal() for source in (np.random, own[1], own[2])]
        normal += [random.gauss(), own[0].gauss()]
        return [*normal, torch.randn(1), torch.randn(1, generator=own[3])]

    first = generators(1)
    draw(first)
    save(tmp_path, {"own": first})
    expected = draw(first)
    second = generators(2)
    restore(tmp_path, {"own": second})
    assert_same(draw(second), expected)


def test_a_list_or_dict_that_starts_empty_is_filled_again(tmp_path):
    for total in (2, 5):
        losses, seen = [], collections.Counter()
        with reprieve.Run(tmp_path, {"log": {"losses": losses, "seen": seen}}) as run:
            for step in run.steps(total):
                losses.append(step / 2)
                seen[step % 2] += 1
    assert (losses, seen) == ([0, 0.5, 1, 1.5, 2], {0: 3, 1: 2})


def cycle():
    items = []
    items.append(items)
    return items


Colour = enum.IntEnum("Colour", "RED")
UNSAVABLE = {
    "function": lambda: 0,
    "object": argparse.Namespace(),
    "subclass": Colour.RED,
    "named tuple": collections.namedtuple("Pair", "a")(1),
    "factory": collections.defaultdict(lambda: 0),
    "objects": np.array([None]),
    "masked": np.ma.masked_array([1]),
    "sparse": torch.eye(2).to_sparse(),
    "meta": torch.empty(2, device="meta"),
    "module": nn.ReLU(),
}


@pytest.mark.parametrize("kind", UNSAVABLE)
def test_state_that_cannot_be_saved_is_named_on_entering(tmp_path, kind):
    run = reprieve.Run(tmp_path, {"it": Holder({"deep": [UNSAVABLE[kind]]})})
    with pytest.raises(reprieve.UsageError, match=r'cannot save "it\.deep\.0": '), run:
        pytest.fail("entered")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"best": 0.5}, '"best" is a bare float.*run.values'),
        ({"log": {"best": np.float32(1)}}, '"log.best" is a bare float32'),
        ({"it": object()}, '"it": a object has no state_dict'),
        ({"it": cycle()}, "contains itself"),
        ({"it": Holder(cycle())}, "contains itself"),
        ({"it": nn.Linear}, '"it" is the class Linear'),
        ({"it": nn.Linear(1, 1).state_dict}, '"it": a method has no state_dict'),
        ({"it": nn.LazyLinear(1)}, '"it.weight": .*UninitializedParameter'),
        ({"data": torch.utils.data.DataLoader([1])}, "use reprieve.torch.DataLoader"),
        ({"reprieve": Holder()}, "reserved"),
        (nn.Linear(1, 1), "state is a dict"),
    ],
)
def test_a_mistake_in_the_state_is_explained(tmp_path, state, message):
    with pytest.raises(reprieve.UsageError, match=message), reprieve.Run(tmp_path, state):
        pytest.fail("entered")


@pytest.mark.parametrize("every", ["auto", "off"])
def test_unsavable_state_that_the_first_step_creates_shows_by_the_third(tmp_path, every):
    holder = Holder()
    run = reprieve.Run(tmp_path, {"it": holder}, every=every)
    with pytest.raises(reprieve.UsageError, match='cannot save "it"'), run:
        for _ in run.steps(100):
            holder.state = object()
    assert run.completed == 3


def test_state_that_becomes_unsavable_fails_the_next_save_and_not_the_preemption(tmp_path):
    run = reprieve.Run(tmp_path, every="5steps")
    with pytest.raises(reprieve.UsageError, match=r'cannot save ".*values\.log\.0"'), run:
        for step in run.steps(100):
            if step == 6:
                run.values.setdefault("log", []).append(object())
    assert (run.completed, steps_saved(tmp_path)) == (10, [5])


@pytest.mark.parametrize("value", [object(), cycle()])
def test_values_refuses_at_once_what_it_could_not_save(tmp_path, value):
    values = reprieve.Run(tmp_path).values
    for put in (values.__setitem__, values.setdefault, lambda k, v: values.update({k: v})):
        with pytest.raises(reprieve.UsageError, match='cannot save "values.it"'):
            put("it", value)
    assert not values


def test_an_object_that_is_replaced_in_the_state_is_not_saved_stale(tmp_path):
    state = {"it": Holder()}
    with pytest.raises(reprieve.UsageError, match="replaced"), reprieve.Run(tmp_path, state) as run:
        run.step()
        state["it"] = Holder()
