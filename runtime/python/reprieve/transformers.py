"""Reprieve for Transformers' Trainer, as one callback. docs/frameworks.md describes it.

A callback can neither choose the checkpoint to resume from nor act between a step and its
evaluation, so this one stands in for a few of its trainer's methods.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from _reprieve import UsageError
from transformers import Trainer, TrainerCallback
from transformers.trainer_callback import ExportableState

from reprieve import _arguments, _ddp, _generators
from reprieve import _trainer_files as files
from reprieve._changes import plain_config
from reprieve._frameworks import nothing, opened, refuse, replaced
from reprieve._run import Run
from reprieve._trainer_data import Lookahead, for_evaluation, for_training

__all__ = ["Reprieve"]

# A checkpoint would override these, or mean something else under them.
_OPTIMIZER_ARGUMENTS = {"adam_beta1", "adam_beta2", "adam_epsilon", "learning_rate", "weight_decay"}
_FIXED_ARGUMENTS = (
    *sorted(_OPTIMIZER_ARGUMENTS),
    *("data_seed", "gradient_accumulation_steps", "seed", "train_batch_size", "world_size"),
)
_DUTIES = ("should_log", "should_evaluate", "should_save", "should_epoch_stop")


class Reprieve(TrainerCallback):
    """Has `train()` resume from `directory`, and save there when it is told to stop.

    The default is `reprieve` in the trainer's `output_dir`. `state` is for objects that the trainer
    does not know. The options are those of `reprieve.Run`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        state: Mapping[str, Any] | None = None,
        *,
        config: object = None,
        save_before_validation: bool = True,
        **options: Any,
    ) -> None:
        self.run: Run | None = None  # that of the newest train()
        self._directory = directory
        self._state = dict(state or {})
        self._config = plain_config(config)
        self._save_before_validation = save_before_validation
        self._options = options
        self._is_attached = False

    def attach(self, trainer: Any) -> None:
        """For a trainer that was built without this callback."""
        if self not in trainer.callback_handler.callbacks:
            trainer.add_callback(self)
        if getattr(trainer.train, "func", None) != self._train:
            trainer.train = functools.partial(self._train, trainer, trainer.train)
        self._is_attached = True

    def on_init_end(self, *_: Any, **__: Any) -> None:
        # Callbacks are not given their trainer, but it is the caller.
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), Trainer):
            frame = frame.f_back
        if frame:
            self.attach(frame.f_locals["self"])

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if not self._is_attached:
            raise UsageError("pass Reprieve() in Trainer(callbacks=), or call its attach(trainer)")

    def _train(
        self,
        trainer: Any,
        train: Callable[..., Any],
        resume_from_checkpoint: str | bool | None = None,
        trial: object = None,
        **named: Any,
    ) -> Any:
        args = trainer.args
        allowed = _arguments.names(self._options.get("allow_change"), "allow_change")
        refuse(
            {
                "this release of Transformers is too old": not hasattr(trainer, "_run_epoch"),
                "a hyperparameter search would share one directory": trial is not None,
                "under FSDP or DeepSpeed its checkpoint is not known to resume exactly": (
                    trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
                ),
                "auto_find_batch_size is set": args.auto_find_batch_size,
                "ignore_data_skip is set": args.ignore_data_skip,
                "enable_jit_checkpoint would take SIGTERM": vars(args).get("enable_jit_checkpoint"),
                "use_seedable_sampler is off": not args.accelerator_config.use_seedable_sampler,
                "Trainer restores its optimizer's settings, so allow_change cannot list them": (
                    _OPTIMIZER_ARGUMENTS.intersection(allowed)
                ),
                '"trainer" in `state` is a name of its own': "trainer" in self._state,
            }
        )
        directory = self._directory or Path(args.output_dir.replace("%", "%%"), "reprieve")
        start = files.first_checkpoint(args, directory, resume_from_checkpoint)
        training = _Training(trainer, self._save_before_validation)
        self.run = Run(
            directory,
            {"trainer": training} | self._state,
            config=self._config | {name: getattr(args, name) for name in _FIXED_ARGUMENTS},
            on_save=training.save,
            completed=files.step_of(start) if start else None,
            **self._options,
        )
        return training.drive(self.run, start, functools.partial(train, **named))


class _Training:
    """One call of train(). Its state is what the trainer's own checkpoint leaves out."""

    def __init__(self, trainer: Any, save_before_validation: bool) -> None:
        self._trainer = trainer
        self._save_before_validation = save_before_validation
        self._loader: Lookahead | None = None
        self._restored: dict[str, Any] = {}
        self._checkpoint = ""
        self._saves = 0
        # A point to resume from lies before the duties of a "step" or an "epoch", or at the "end".
        self._point: str | None = None
        self._epoch = 0
        self._steps_in_epoch = 0
        self._to_log: dict[str, Any] = {}

    def drive(self, run: Run, start: str | None, train: Callable[..., Any]) -> Any:
        trainer, self._run = self._trainer, run
        run.on_stop(self._flush_loggers)
        stand_ins: dict[str, Any] = {
            "get_train_dataloader": self._train_loader,
            "get_eval_dataloader": self._eval_loader,
            "get_resumed_dataloader": lambda loader, batches: loader,
            "_init_training_state": self._first_epoch,
            "_run_epoch": self._run_epoch,
            "_maybe_log_save_evaluate": self._after_step_or_epoch,
            "_finalize_training": self._finalize,
        } | files.redirected_output(run)
        self._own = {name: getattr(trainer, name) for name in stand_ins}
        with opened(run), replaced(trainer, **stand_ins), contextlib.ExitStack() as stack:
            self._generators = _generators.get()
            if self._checkpoint:
                start = files.committed(run, self._checkpoint)
                stack.enter_context(replaced(trainer.args, eval_on_start=False))
            result = train(resume_from_checkpoint=start)
        files.prune(run)
        return result

    def save(self, step: int, reasons: str) -> None:
        files.prune(self._run)
        self._saves += 1
        self._checkpoint = files.write(self._trainer, self._run, self._saves)

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        names = {"checkpoint": self._checkpoint, "saves": self._saves}
        if self._point is None or self._loader is None:
            return names
        is_cut = trainer.state.global_step >= trainer.state.max_steps
        return names | {
            "point": self._point,
            "epoch": self._epoch,
            "steps_in_epoch": self._steps_in_epoch,
            "is_cut": is_cut,
            "stops_early": bool(trainer.control.should_training_stop) and not is_cut,
            "duties": {name: bool(getattr(trainer.control, name)) for name in _DUTIES},
            "to_log": {key: None if v is None else float(v) for key, v in self._to_log.items()},
            "loss": trainer._tr_loss,
            "logged_at": trainer._globalstep_last_logged,
            "best": trainer.state.best_model_checkpoint,
            "callbacks": {name: c.state().get("attributes", {}) for name, c in self._callbacks()},
            "buckets": _ddp.Buckets(trainer.model_wrapped).order(),
            "data": self._loader.mark,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checkpoint, self._saves = state["checkpoint"], state["saves"]
        self._restored = state if "point" in state else {}

    def _callbacks(self) -> list[tuple[str, Any]]:
        found = [
            c for c in self._trainer.callback_handler.callbacks if isinstance(c, ExportableState)
        ]
        kinds = [type(callback).__name__ for callback in found]
        return [(f"{kinds[i]}-{kinds[:i].count(kinds[i])}", c) for i, c in enumerate(found)]

    def _train_loader(self) -> Any:
        loader = self._own["get_train_dataloader"]()
        self._loader = for_training(loader)
        return loader

    def _eval_loader(self, *arguments: Any, **named: Any) -> Any:
        return for_evaluation(self._own["get_eval_dataloader"](*arguments, **named))

    def _first_epoch(self, *arguments: Any, **named: Any) -> Any:
        place = self._own["_init_training_state"](*arguments, **named)
        return (self._restored["epoch"], 0) if self._restored else place

    def _run_epoch(self, **given: Any) -> None:
        self._epoch, self._steps_in_epoch = given["epoch"], 0
        if self._restored:
            self._reenter(given)
            return
        # After a checkpoint that is not ours. The trainer would skip with a loader of its own.
        is_first = given["epoch"] == given["epochs_trained"]
        skipped = given["steps_trained_in_current_epoch"] if is_first else 0
        self._steps_in_epoch = skipped // self._trainer.args.gradient_accumulation_steps
        with replaced(given["train_dataloader"], skip_batches=skipped):
            self._own["_run_epoch"](**given)

    def _put_back(self, state: dict[str, Any]) -> None:
        trainer = self._trainer
        self._point, self._steps_in_epoch = state["point"], state["steps_in_epoch"]
        vars(trainer.control).update(state["duties"])
        is_cut = trainer.state.global_step >= trainer.state.max_steps
        trainer.control.should_training_stop = is_cut or state["stops_early"]
        trainer._tr_loss.copy_(state["loss"])
        trainer._total_loss_scalar = -float(state["loss"])  # its mean is over this run's steps
        trainer._globalstep_last_logged = state["logged_at"]
        best = state["best"]
        trainer.state.best_model_checkpoint = best if best and os.path.isdir(best) else None
        for name, callback in self._callbacks():
            vars(callback).update(state["callbacks"].get(name, {}))
        _ddp.Buckets(trainer.model_wrapped).replay(state["buckets"])

    def _reenter(self, given: dict[str, Any]) -> None:
        """Does what was due at the checkpoint, and then the rest of its epoch."""
        trainer, state, self._restored = self._trainer, self._restored, {}
        assert self._loader is not None
        self._put_back(state)
        with self._loader.resumed(given["train_dataloader"], self._epoch, state["data"]):
            _generators.put(self._generators)
            if self._point != "end":
                self._to_log = state["to_log"]
                names = ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")
                with self._run.phase("evaluation", save=False):
                    self._own["_maybe_log_save_evaluate"](
                        trainer._tr_loss, **self._to_log, **{name: given[name] for name in names}
                    )
            whole = given["num_update_steps_per_epoch"]
            ends = trainer.control.should_training_stop or trainer.control.should_epoch_stop
            is_extended = state["is_cut"] and not ends and self._steps_in_epoch < whole
            if self._point != "step" and not is_extended:
                return
            steps = whole if ends else self._steps_in_epoch
            batches = steps * trainer.args.gradient_accumulation_steps
            with replaced(trainer, _load_rng_state=nothing):
                self._own["_run_epoch"](**given | {"steps_trained_in_current_epoch": batches})

    def _after_step_or_epoch(self, loss: Any, grad_norm: Any, *more: Any, **named: Any) -> None:
        trainer, run = self._trainer, self._run
        if grad_norm is None and self._to_log:  # a resumed epoch had no steps left
            grad_norm, named["learning_rate"] = self._to_log.values()
        self._to_log = {"grad_norm": grad_norm, "learning_rate": named.get("learning_rate")}
        self._point = "step" if trainer.state.global_step > run.completed else "epoch"
        if self._point == "step":
            self._steps_in_epoch += 1
            run.step()
        evaluates = trainer.control.should_evaluate
        phase = run.phase("evaluation", save=self._save_before_validation)
        with phase if evaluates else contextlib.nullcontext():
            self._own["_maybe_log_save_evaluate"](loss, grad_norm, *more, **named)

    def _finalize(self, *arguments: Any, **named: Any) -> Any:
        # Before the trainer swaps in its best weights, which a longer run must not go on from.
        if self._point not in (None, "end"):
            self._point = "end"
            self._run.save().wait()
        return self._own["_finalize_training"](*arguments, **named)

    def _flush_loggers(self) -> None:
        for callback in self._trainer.callback_handler.callbacks:
            if writer := getattr(callback, "tb_writer", None):
                writer.flush()
