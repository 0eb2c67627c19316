"""The loader's state: a resume from any point goes on exactly as the unbroken loader did."""

import copy
import warnings

import numpy as np
import pytest
import torch
from loader_data import (
    SIZE,
    IteratorStream,
    LazyBatchSampler,
    Noisy,
    PendingStream,
    RewindingSampler,
    RewindingStream,
    Stream,
    draw,
    generator_states,
    seed_all,
    set_generator_states,
)
from reprieve.torch import DataLoader
from torch.utils import data
from torchdata.stateful_dataloader import sampler as stateful

EPOCHS = 2


def seeded():
    return torch.Generator().manual_seed(5)


def sampled(sampler):
    return {"dataset": Noisy(), "batch_size": 4, "sampler": sampler}


SHUFFLED = {"batch_size": 4, "shuffle": True}
KINDS = {
    "shuffled": lambda: {"dataset": Noisy(), **SHUFFLED},
    "own-generator": lambda: {"dataset": Noisy(), "generator": seeded(), **SHUFFLED},
    "distributed": lambda: sampled(data.DistributedSampler(Noisy(), 2, 1)),
    "weighted": lambda: sampled(data.WeightedRandomSampler([1.0] * SIZE, SIZE)),
    "replacement": lambda: (
        sampled(data.RandomSampler(Noisy(), True, 70, seeded())) | {"batch_size": 16}
    ),
    "lazy-sampler": lambda: {"dataset": Noisy(), "batch_sampler": LazyBatchSampler()},
    "rewinding-sampler": lambda: sampled(RewindingSampler()),
    "rewinding-sampler-even": lambda: sampled(RewindingSampler()) | {"batch_size": 11},
    "torchdata-random": lambda: sampled(stateful.RandomSampler(Noisy())),
    "torchdata-distributed": lambda: sampled(stateful.StatefulDistributedSampler(Noisy(), 2, 0)),
    "unbatched": lambda: sampled(data.SubsetRandomSampler(range(4))) | {"batch_size": None},
    "stream": lambda: {"dataset": Stream(), "batch_size": 4},
    "rewinding-stream": lambda: {"dataset": RewindingStream(), "batch_size": 4},
    "rewinding-stream-drop": lambda: {
        "dataset": RewindingStream(),
        "batch_size": 4,
        "drop_last": True,
    },
    "pending-stream": lambda: {"dataset": PendingStream(), "batch_size": 4},
    "iterator-stream": lambda: {"dataset": IteratorStream(), "batch_size": 4},
}
WORKERS = {"num_workers": 2}
PERSISTENT = {"num_workers": 2, "persistent_workers": True}
CASES = [
    *(pytest.param(kind, {}, id=kind) for kind in KINDS),
    *(pytest.param(kind, {"timeout": 60}, id=f"{kind}-timeout") for kind in KINDS),
    *(
        pytest.param(kind, WORKERS, id=f"{kind}-workers")
        for kind in ("shuffled", "replacement", "rewinding-sampler", "stream", "rewinding-stream")
    ),
    *(
        pytest.param(kind, PERSISTENT, id=f"{kind}-persistent")
        for kind in ("distributed", "stream", "rewinding-stream", "pending-stream")
    ),
]


def plain(value):
    """`value` in a form that compares with ==. Fails on what a checkpoint cannot hold."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    assert type(value) in (type(None), bool, int, float, str, bytes)
    return value


def train(loader, first_epoch=0):
    """Returns each batch with the trainer's own draws, and every point it could resume from."""
    seen, points = [], []

    def mark(epoch):
        points.append((epoch, len(seen), loader.state_dict(), generator_states()))

    for epoch in range(first_epoch, EPOCHS):
        mark(epoch)
        loader.set_epoch(epoch)
        loader.on_exhausted = lambda epoch=epoch: mark(epoch)
        batches = iter(loader)
        mark(epoch)
        for batch in batches:
            seen.append((epoch, batch.tolist(), draw()))
            mark(epoch)
    return seen, points


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_a_resume_from_any_point_is_exact(kind, options):
    seed_all(1)
    unbroken, points = train(DataLoader(**KINDS[kind](), **options))
    assert {epoch for epoch, *_ in unbroken} == set(range(EPOCHS))
    for number, (epoch, done, state, generators) in enumerate(points):
        if options.get("num_workers") and epoch and number % 3:
            continue  # workers are slow to start
        seed_all(2)
        loader = DataLoader(**KINDS[kind](), **options)
        loader.load_state_dict(state)
        assert plain(loader.state_dict()) == plain(state)
        set_generator_states(generators)
        assert train(loader, epoch)[0] == unbroken[done:], f"point {number}"


@pytest.mark.parametrize("kind", ["shuffled", "own-generator", "weighted", "replacement"])
def test_with_no_workers_it_draws_exactly_what_torch_draws(kind):
    def two_passes(loader_class):
        seed_all(1)
        loader = loader_class(**KINDS[kind]())
        return [(batch.tolist(), draw()) for _ in range(2) for batch in loader]

    assert two_passes(DataLoader) == two_passes(data.DataLoader)


@pytest.mark.parametrize("kind", ["shuffled", "iterator-stream"])
def test_with_workers_samples_come_in_torchs_order(kind):
    def indexes(loader_class):
        seed_all(1)
        return [batch[:, 0].tolist() for batch in loader_class(**KINDS[kind](), **WORKERS)]

    assert indexes(DataLoader) == indexes(data.DataLoader)


def test_augmentation_never_repeats_across_batches_passes_or_generators():
    loader = DataLoader(Noisy(), 4, **PERSISTENT)
    noise = torch.cat([batch[:, 1:].flatten() for _ in range(2) for batch in loader])
    assert len(noise.unique()) == len(noise)


def test_making_a_loader_and_asking_for_its_state_has_no_side_effects():
    before, reads = plain(generator_states()), []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        DataLoader(Noisy(reads.append), **SHUFFLED).state_dict()
    assert (plain(generator_states()), reads) == (before, [])


def test_a_resume_reads_no_sample_twice():
    reads = []
    first, second = (DataLoader(Noisy(reads.append), **SHUFFLED) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    list(second)
    assert sorted(reads) == list(range(SIZE))


def test_a_map_style_pass_goes_on_with_another_number_of_workers():
    first = DataLoader(Noisy(), **SHUFFLED, **WORKERS)
    batches = iter(first)
    next(batches)
    second = DataLoader(Noisy(), **SHUFFLED, num_workers=1)
    second.load_state_dict(first.state_dict())
    assert plain(list(second)) == plain(list(batches))


@pytest.mark.parametrize("change", [{"batch_size": 2}, {"num_workers": 1}])
def test_a_state_that_does_not_fit_is_refused_by_name(change):
    first = DataLoader(Stream(), 4)
    next(iter(first))
    with pytest.raises(ValueError, match=next(iter(change))):
        DataLoader(Stream(), **{"batch_size": 4, **change}).load_state_dict(first.state_dict())


def test_on_exhausted_is_called_once_a_pass():
    loader, calls = DataLoader(Noisy(), 4), []
    loader.on_exhausted = lambda: calls.append(len(calls))
    batches = iter(loader)
    assert (len(list(batches)), list(batches), calls) == (6, [], [0])


def test_set_epoch_reaches_the_sampler_inside_a_batch_sampler():
    sampler = data.DistributedSampler(Noisy(), 2, 0)
    DataLoader(Noisy(), batch_sampler=data.BatchSampler(sampler, 4, False)).set_epoch(7)
    assert sampler.epoch == 7


def test_a_copy_goes_on_from_the_same_place():
    loader = DataLoader(Noisy(), 4, **WORKERS)
    batches = iter(loader)
    next(batches)
    assert plain(list(copy.deepcopy(loader))) == plain(list(batches))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datapipe_is_shuffled_and_sharded(workers):
    pipe = data.datapipes.iter.IterableWrapper(range(SIZE)).shuffle().sharding_filter()
    values = torch.cat(list(DataLoader(pipe, 4, num_workers=workers))).tolist()
    assert values != sorted(values) == list(range(SIZE))
