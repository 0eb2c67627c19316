"""The place in a Lightning trainer's data."""

import contextlib
from collections.abc import Iterator
from typing import Any

from lightning.fabric.utilities.data import _set_sampler_epoch, sized_len
from lightning.pytorch.loops.fetchers import _PrefetchDataFetcher
from torch.utils import data

from reprieve import _generators
from reprieve._frameworks import rebuilt, refuse, replaced
from reprieve.torch import DataLoader

_FETCHER = ("fetched", "done", "batches")  # with no length, Lightning reads one batch ahead
_COMBINER = ("_idx", "_consumed")


def _pick(holder: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in names if hasattr(holder, name)}


class Data:
    """Stands for the training loaders, which are made after the restore and may be made again."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._lightning_prepare = trainer._data_connector._prepare_dataloader
        self._lightning_set_up = self._loop.setup_data
        self._made_with: dict[str, Any] | None = None  # the generators, before train_dataloader()
        self._began_with: dict[str, Any] | None = None  # and before the epoch's start hooks
        self._restored: dict[str, Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """Makes this a loader to the run, which then knows what another world size means for it."""
        yield from self._loop._combined_loader

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        self._loop._combined_loader = None  # an earlier fit() or a tuner may have left torch's
        with (
            replaced(self._trainer._data_connector, _prepare_dataloader=self._prepare),
            replaced(self._loop, setup_data=self._set_up_if_due),
        ):
            yield

    def _prepare(self, loader: Any, shuffle: bool, mode: Any) -> Any:
        loader = self._lightning_prepare(loader, shuffle=shuffle, mode=mode)
        # Validation's too: torch's workers die of SIGTERM, and persistent ones draw only one seed.
        if type(loader) is data.DataLoader:
            return rebuilt(loader, DataLoader)
        if not hasattr(loader, "state_dict"):
            advice = "use torch's DataLoader or reprieve.torch.DataLoader"
            name = type(loader).__name__
            refuse(
                {
                    f"the training data is a {name}, with no state_dict(); {advice}": (
                        mode == "train"
                    ),
                    f"a {name} has persistent workers; {advice}": (
                        getattr(loader, "persistent_workers", False)
                    ),
                }
            )
        return loader

    def _set_up_if_due(self) -> None:
        loop = self._loop
        before, generators = loop._combined_loader, _generators.get()
        self._lightning_set_up()
        self._began_with = _generators.get()
        combined = loop._combined_loader
        if combined is before:
            return
        self._made_with = generators
        refuse(
            {
                "training_step takes `dataloader_iter`": (
                    not isinstance(loop._data_fetcher, _PrefetchDataFetcher)
                ),
                'several training loaders need lengths, and another mode than "max_size"': (
                    len(combined.flattened) > 1
                    and (combined._mode == "max_size" or sized_len(combined) is None)
                ),
            }
        )

    def state_dict(self) -> dict[str, Any]:
        combined, fetcher = self._loop._combined_loader, self._loop._data_fetcher
        if combined is None or fetcher is None:
            return {}
        return {
            "made_with": self._made_with,
            "began_with": self._began_with,
            "loaders": [loader.state_dict() for loader in combined.flattened],
            "fetcher": _pick(fetcher, _FETCHER),
            "combiner": _pick(combined._iterator, _COMBINER),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._restored = state

    def set_up(self) -> None:
        """Makes the loaders as they were made before, be that at random."""
        if self._restored:
            _generators.put(self._restored["made_with"])
        self._loop.setup_data()

    def begin_epoch(self) -> None:
        """Has the start hooks draw what they drew before."""
        if self._restored:
            _generators.put(self._restored["began_with"])
        self._loop.on_advance_start()

    def take_place(self) -> bool:
        """False if there is none to take, as at another world size."""
        restored, self._restored = self._restored, None
        if not restored:
            return False
        combined, fetcher = self._loop._combined_loader, self._loop._data_fetcher
        for loader, state in zip(combined.flattened, restored["loaders"], strict=True):
            _set_sampler_epoch(loader, self._trainer.current_epoch)
            loader.load_state_dict(state)
        # A stream that has run out would begin the next epoch's pass.
        if fetcher.length is not None or not restored["fetcher"]["done"]:
            with replaced(fetcher, prefetch_batches=0):
                iter(fetcher)
        vars(fetcher).update(restored["fetcher"])
        vars(combined._iterator).update(restored["combiner"])
        return True
