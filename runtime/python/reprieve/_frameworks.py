"""What the callbacks for Lightning and for Transformers share."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from _reprieve import UsageError
from torch.utils import data

from reprieve._run import Run
from reprieve.torch import DataLoader

Loader = TypeVar("Loader", bound=DataLoader[Any])


@contextlib.contextmanager
def replaced(holder: Any, **attributes: Any) -> Iterator[None]:
    """Gives one object other attributes or methods for a while."""
    own = {name: vars(holder)[name] for name in attributes if name in vars(holder)}
    vars(holder).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            vars(holder).pop(name, None)
        vars(holder).update(own)


def nothing(*_: object, **__: object) -> None:
    pass


def refuse(problems: dict[str, object]) -> None:
    """Raises for each description whose value is true."""
    if found := [text for text, holds in problems.items() if holds]:
        raise UsageError(f"this training could not resume exactly: {'; '.join(found)}")


@contextlib.contextmanager
def opened(run: Run) -> Iterator[Run]:
    with run:
        try:
            yield run
        except UsageError:
            run._close("quit")  # a requeue would only meet the same refusal
            raise


def rebuilt(loader: data.DataLoader[Any], kind: type[Loader]) -> Loader:
    """Our loader, with the arguments of one of torch's."""
    batching: dict[str, Any] = {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
    if loader.batch_size is None and loader.batch_sampler is not None:
        batching = {"batch_sampler": loader.batch_sampler}
    elif not isinstance(loader.dataset, data.IterableDataset):
        batching["sampler"] = loader.sampler
    return kind(
        loader.dataset,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        timeout=loader.timeout,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        generator=loader.generator,
        prefetch_factor=loader.prefetch_factor,
        persistent_workers=loader.persistent_workers,
        **batching,
    )
