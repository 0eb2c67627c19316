"""What a Lightning trainer holds beside its model, optimizers, schedulers and data."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import lightning
import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.trainer import call
from lightning.pytorch.trainer.connectors.logger_connector import result
from lightning.pytorch.utilities.model_helpers import is_overridden
from torchmetrics import Metric

from reprieve._frameworks import nothing, refuse, replaced
from reprieve._load import load
from reprieve._run import Run

_RUNNING_VALUES = ("value", "cumulated_batch_size", "_forward_cache", "_update_count", "has_reset")


class Progress:
    """Takes its state only at apply(), which may be repeated."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._module = trainer.lightning_module
        self._restored: dict[str, Any] = {}
        self.ended = False

    def _loops(self) -> dict[str, Any]:
        loop = self._trainer.fit_loop
        with replaced(loop, on_save_checkpoint=dict):  # which would add the loaders
            return dict(loop.state_dict())

    def state_dict(self) -> dict[str, Any]:
        trainer, module = self._trainer, self._module
        return {
            "ended": self.ended,
            "should_stop": bool(trainer.should_stop),
            "loops": self._loops(),
            "precision": trainer.precision_plugin.state_dict(),
            "datamodule": trainer.datamodule.state_dict() if trainer.datamodule else None,
            "callbacks": call._call_callbacks_state_dict(trainer),
            "training": {name: part.training for name, part in module.named_modules()},
            "trainable": {name: part.requires_grad for name, part in module.named_parameters()},
            "syncs_buffers": getattr(trainer.strategy.model, "require_forward_param_sync", None),
            "hooks": self._from_hooks(),
            "metrics": _metrics(trainer),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._restored = state

    def apply(self) -> None:
        trainer, module, state = self._trainer, self._module, copy.deepcopy(self._restored)
        self.ended, trainer.should_stop = state["ended"], state["should_stop"]
        loop = trainer.fit_loop
        loop.load_state_dict(state["loops"])
        for part in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
            part.on_iteration_done()  # keeps Lightning's own restart out of it
        if state["precision"]:
            trainer.precision_plugin.load_state_dict(state["precision"])
        if state["datamodule"]:
            trainer.datamodule.load_state_dict(state["datamodule"])
        self._to_hooks(state)
        call._call_callbacks_load_state_dict(trainer, state)
        for name, part in module.named_modules():
            part.training = state["training"].get(name, part.training)
        for name, part in module.named_parameters():
            part.requires_grad = state["trainable"].get(name, part.requires_grad)
        if state["syncs_buffers"] is not None:
            trainer.strategy.model.require_forward_param_sync = state["syncs_buffers"]
        _put_metrics(trainer, move_data_to_device(state["metrics"], module.device))

    def _checkpoint(self) -> dict[str, Any]:
        """What hooks expect to find in one."""
        trainer = self._trainer
        return {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "pytorch-lightning_version": lightning.__version__,
            "state_dict": self._module.state_dict(),
            "loops": {"fit_loop": self._loops()},
            "callbacks": call._call_callbacks_state_dict(trainer),
            "optimizer_states": [optimizer.state_dict() for optimizer in trainer.optimizers],
            "lr_schedulers": [c.scheduler.state_dict() for c in trainer.lr_scheduler_configs],
            "hyper_parameters": dict(self._module.hparams),
        }

    def _from_hooks(self) -> dict[str, Any] | None:
        """What on_save_checkpoint() hooks add to a checkpoint."""
        holders = (self._module, *self._trainer.callbacks)
        if not any(is_overridden("on_save_checkpoint", holder) for holder in holders):
            return None
        before = self._checkpoint()
        after = before | {"state_dict": copy.copy(before["state_dict"])}
        call._call_callbacks_on_save_checkpoint(self._trainer, after)
        self._module.on_save_checkpoint(after)
        weights = _added(before["state_dict"], after.pop("state_dict", {}))
        return {"weights": weights, "rest": _added(before, after)}

    def _to_hooks(self, state: dict[str, Any]) -> None:
        if state["hooks"] is not None:
            checkpoint = self._checkpoint() | {"callbacks": state["callbacks"]}
            checkpoint |= state["hooks"]["rest"]
            checkpoint["state_dict"].update(state["hooks"]["weights"])
            self._module.on_load_checkpoint(checkpoint)
            call._call_callbacks_on_load_checkpoint(self._trainer, checkpoint)


def _added(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in after.items() if before.get(key, nothing) is not value}


def _torchmetrics(trainer: Any) -> dict[str, Any]:
    modules = trainer.lightning_module.named_modules()
    return {name: module for name, module in modules if isinstance(module, Metric)}


def _metrics(trainer: Any) -> dict[str, Any]:
    """Early stopping and plateau schedulers decide by these, so they are part of the state."""
    logged = trainer.fit_loop.epoch_loop._results
    return {
        "latest": dict(trainer._logger_connector._callback_metrics),
        "logged": {key: _describe(metric) for key, metric in logged.items()},
        "modules": {
            name: {key: getattr(metric, key) for key in (*metric._defaults, "_update_count")}
            for name, metric in _torchmetrics(trainer).items()
        },
    }


def _describe(metric: Any) -> dict[str, Any]:
    meta = {
        field.name: getattr(metric.meta, field.name) for field in dataclasses.fields(metric.meta)
    }
    sync = meta.pop("_sync")
    refuse({f'"{meta["name"]}" is logged with a sync_dist_group': sync.group is not None})
    values = {key: getattr(metric, key) for key in _RUNNING_VALUES if hasattr(metric, key)}
    if not metric.is_tensor:
        del values["value"]  # a module, which metric_attribute names
    return {
        "meta": meta | {"reduce_fx": meta["reduce_fx"].__name__},
        "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only},
        "values": values,
    }


def _put_metrics(trainer: Any, state: dict[str, Any]) -> None:
    trainer._logger_connector._callback_metrics = state["latest"]
    modules = _torchmetrics(trainer)
    for name in modules.keys() & state["modules"].keys():
        for key, value in (state["modules"][name] | {"_computed": None}).items():
            setattr(modules[name], key, value)
    logged = trainer.fit_loop.epoch_loop._results
    logged.clear()
    for key, saved in state["logged"].items():
        meta = result._Metadata(**saved["meta"])
        meta.sync = result._Sync(fn=trainer.strategy.reduce, **saved["sync"])
        metric = logged[key] = result._ResultMetric(meta, is_tensor="value" in saved["values"])
        metric.to(trainer.lightning_module.device)
        vars(metric).update(saved["values"])
        if not metric.is_tensor:
            vars(metric)["value"] = modules[saved["meta"]["metric_attribute"]]


def _versions(trainer: Any) -> list[tuple[int, int]]:
    module = trainer.lightning_module
    moments = (
        value
        for optimizer in trainer.optimizers
        for values in optimizer.state.values()
        for value in values.values()
    )
    tensors = (*module.parameters(), *module.buffers(), *filter(torch.is_tensor, moments))
    return [(id(tensor), tensor._version) for tensor in tensors]


@contextlib.contextmanager
def shielded(trainer: Any, run: Run) -> Iterator[None]:
    """Undoes what the body does to the restored model, optimizers and schedulers."""
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    schedules = copy.deepcopy([scheduler.state_dict() for scheduler in schedulers])
    settings = copy.deepcopy(
        [
            [{k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups]
            for optimizer in trainer.optimizers
        ]
    )
    versions = _versions(trainer)
    yield
    if _versions(trainer) != versions:  # rare, so no copy was kept
        stored = load(
            run.directory, step=run.completed, only=["model", "optimizers"], rank=run.rank
        )
        trainer.lightning_module.load_state_dict(stored["model"])
        for optimizer, state in zip(trainer.optimizers, stored["optimizers"], strict=True):
            optimizer.load_state_dict(state)
    for scheduler, schedule in zip(schedulers, schedules, strict=True):
        scheduler.load_state_dict(schedule)
    for optimizer, groups in zip(trainer.optimizers, settings, strict=True):
        for group, saved in zip(optimizer.param_groups, groups, strict=True):
            group.update(saved)
