"""Reprieve for Lightning, as one callback. docs/frameworks.md describes it.

No hook of Lightning's falls between two steps, and its own restart repeats or drops work near an
epoch's end. So the callback stands in for a few methods of the fit loop. A point to resume from
always lies after a batch and before the validation that is due, or else after the whole fit.
"""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer, callbacks, strategies
from lightning.pytorch.utilities.seed import isolate_rng

from reprieve import _generators
from reprieve._changes import plain_config
from reprieve._frameworks import nothing, opened, refuse, replaced
from reprieve._lightning_data import Data
from reprieve._lightning_state import Progress, shielded
from reprieve._run import Run

__all__ = ["Reprieve"]

# These rebuild the model or its optimizers in mid-run.
_RESHAPING = (callbacks.BaseFinetuning, callbacks.ModelPruning, callbacks.StochasticWeightAveraging)


class Reprieve(Callback):
    """Has `fit()` resume from `directory`, and save there when it is told to stop.

    `state` is for objects that Lightning does not know. The options are those of `reprieve.Run`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        state: Mapping[str, Any] | None = None,
        *,
        config: object = None,
        save_before_validation: bool = True,
        **options: Any,
    ) -> None:
        self.run: Run | None = None  # that of the newest fit()
        self._directory = directory
        self._state = dict(state or {})
        self._config = plain_config(config)
        self._save_before_validation = save_before_validation
        self._options = options
        self._stand_ins = contextlib.ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # For good: in a later test(), Lightning's handlers would requeue behind the warden's back.
        vars(trainer._signal_connector)["register_signal_handlers"] = nothing

    def on_fit_start(self, trainer: Any, pl_module: LightningModule) -> None:
        if trainer.fast_dev_run:
            return
        _check(trainer)
        fit = _Fit(trainer, self._save_before_validation)
        own = fit.state()
        refuse({f'"{name}" in `state` is a name of its own': name in own for name in self._state})
        config = self._config | {"accumulate_grad_batches": trainer.accumulate_grad_batches}
        run = self.run = Run(self._directory, own | self._state, config=config, **self._options)
        self._stand_ins.enter_context(replaced(trainer, _run_sanity_check=nothing))
        self._stand_ins.enter_context(replaced(trainer.fit_loop, run=lambda: fit.drive(run)))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stand_ins.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._stand_ins.close()


def _check(trainer: Any) -> None:
    strategy = trainer.strategy
    is_known = isinstance(
        strategy, strategies.SingleDeviceStrategy | strategies.DDPStrategy
    ) and not isinstance(strategy, strategies.DeepSpeedStrategy)
    spawns = getattr(strategy, "_start_method", "popen") != "popen"
    refuse(
        {
            f'{type(strategy).__name__} is not supported; use one device or "ddp"': not is_known,
            'spawned and forked ranks cannot report a stop; use strategy="ddp"': spawns,
            f'fit() was to load "{trainer.ckpt_path}"; to start from its weights, use '
            "load_from_checkpoint()": trainer.ckpt_path,
            "reload_dataloaders_every_n_epochs is above 1": (
                trainer.reload_dataloaders_every_n_epochs > 1
            ),
        }
        | {
            f"{type(callback).__name__} rebuilds the model or its optimizers": True
            for callback in trainer.callbacks
            if isinstance(callback, _RESHAPING)
        }
    )


class _Fit:
    """One call of the fit loop."""

    def __init__(self, trainer: Any, save_before_validation: bool) -> None:
        self._trainer = trainer
        self._save_before_validation = save_before_validation
        self._loop = trainer.fit_loop
        self._epoch_loop = trainer.fit_loop.epoch_loop
        self._progress = Progress(trainer)
        self._data = Data(trainer)
        self._lightning_fit = self._loop.run
        self._lightning_batch = self._epoch_loop.advance
        self._lightning_validation = self._epoch_loop.val_loop.run
        self._lightning_sanity_check = trainer._run_sanity_check

    def state(self) -> dict[str, Any]:
        trainer = self._trainer
        return {
            "model": trainer.strategy.model,
            "optimizers": list(trainer.optimizers),
            "schedulers": [config.scheduler for config in trainer.lr_scheduler_configs],
            "trainer": self._progress,
            "data": self._data,
        }

    def drive(self, run: Run) -> None:
        self._run = run
        run.on_stop(self._wind_down)
        with (
            opened(run),
            self._data.watched(),
            replaced(self._epoch_loop, advance=self._batch, _broadcast_sigterm_tensor=nothing),
            replaced(self._epoch_loop.val_loop, run=self._validate),
        ):
            if run.resumed:
                self._progress.apply()
                if self._progress.ended and self._loop.done:
                    return
                self._resume()
            else:
                with isolate_rng():
                    self._lightning_sanity_check()
                self._lightning_fit()
            self._progress.ended = True
            run.save().wait()

    def _batch(self, fetcher: object) -> None:
        self._lightning_batch(fetcher)
        is_manual = not self._trainer.lightning_module.automatic_optimization
        if is_manual or not self._epoch_loop._should_accumulate():
            self._run.step()

    def _validate(self) -> Any:
        save = self._save_before_validation and not self._trainer.sanity_checking
        with self._run.phase("validation", save=save):
            return self._lightning_validation()

    def _resume(self) -> None:
        loop, in_epoch = self._loop, not self._progress.ended
        generators = _generators.get()
        self._data.set_up()
        # Hooks may set what no checkpoint holds, so they run again. Their other effects are undone.
        with shielded(self._trainer, self._run):
            loop.reset()
            loop.on_run_start()
            if in_epoch:
                self._data.begin_epoch()
        self._progress.apply()
        self._progress.ended = False
        has_place = self._data.take_place()
        _generators.put(generators)

        if in_epoch:
            if has_place:
                with replaced(self._epoch_loop, reset=nothing, on_run_start=self._reenter):
                    loop.advance()
            else:
                loop.advance()
            loop.on_advance_end()
        with contextlib.suppress(StopIteration):
            while not loop.done:
                loop.on_advance_start()
                loop.advance()
                loop.on_advance_end()
        loop.on_run_end()

    def _reenter(self, fetcher: object) -> None:
        self._trainer._logger_connector._first_loop_iter = False
        self._epoch_loop.on_advance_end(fetcher)

    def _wind_down(self) -> None:
        trainer = self._trainer
        # Rank 0 would be killed by its own watcher, on seeing the ranks that it started exit 75.
        getattr(trainer.strategy.launcher, "procs", []).clear()
        # Taken away, or Lightning would go on to mark them as failed.
        loggers, trainer.loggers = trainer.loggers, []
        for logger in loggers:
            logger.save()
            logger.finalize("finished")
