"""The Trainer callback in one process, stopped at every step."""

import os
import shutil
from pathlib import Path

import pytest
import reprieve
import transformers
from harness import wait_for
from reprieve.transformers import Reprieve
from runs import assert_stops_change_nothing, steps_saved
from transformers_job import Interrupter, Recorder, Stream, build, digest

pytestmark = pytest.mark.filterwarnings("ignore")
BY_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "logging_strategy": "epoch"}
BY_STEPS = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss"}
BEST = BY_STEPS | {"save_strategy": "steps", "save_steps": 2, "load_best_model_at_end": True}
CASES = {
    "plain": dict,
    "accumulation": lambda: BY_EPOCH | {"gradient_accumulation_steps": 2},
    "ends in mid-epoch": lambda: BY_STEPS | {"max_steps": 7, "eval_on_start": True},
    "plateau": lambda: (
        BY_STEPS
        | {
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.9},
        }
    ),
    "best model": lambda: BEST | {"greater_is_better": True, "save_total_limit": 1},
    "early stopping": lambda: BEST | {"callbacks": [transformers.EarlyStoppingCallback(2, 99)]},
    "grouped by length": lambda: {"train_sampling_strategy": "group_by_length"},
    "workers": lambda: (
        BY_EPOCH | {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    ),
    "stream": lambda: {
        "train": Stream(),
        "max_steps": 8,
        "gradient_accumulation_steps": 2,
        "accelerator_config": {"dispatch_batches": False},
    },
}


def start(folder, events, stops=(), callbacks=(), resume=None, **options):
    callback = Reprieve()
    ours = [callback, Interrupter(callback, stops, reprieve.Run.request_stop), Recorder(events)]
    trainer = build(folder, [*ours, *callbacks], **options)
    trainer.train(resume_from_checkpoint=resume)
    return digest(trainer.model)


def stop(*arguments, **options):
    with pytest.raises(reprieve.Stopped) as stopped:
        start(*arguments, **options)
    assert stopped.value.code == 75


@pytest.mark.parametrize("case", CASES)
def test_stops_at_every_step_change_nothing(tmp_path, case):
    expected = []
    weights = start(tmp_path / "unbroken", expected, **CASES[case]())

    def again(events, stops):
        return start(tmp_path, events, stops, **CASES[case]())

    assert_stops_change_nothing(again, tmp_path / "reprieve", weights, expected)
    kept = {int(path.name.split("-")[0]) for path in (tmp_path / "reprieve/trainer").iterdir()}
    assert kept == set(steps_saved(tmp_path / "reprieve"))


@pytest.mark.parametrize("first", [3, 5])
def test_more_steps_extend_a_finished_run(tmp_path, first):
    constant = {"lr_scheduler_type": "constant"}
    start(tmp_path, [], max_steps=first, **constant)
    extended = start(tmp_path, [], max_steps=8, **constant)
    assert extended == start(tmp_path / "unbroken", [], max_steps=8, **constant)


@pytest.mark.parametrize("options", [BY_STEPS, BY_EPOCH], ids=["steps", "epoch"])
def test_a_failure_in_evaluation_loses_no_step(tmp_path, options):
    class Failing(transformers.TrainerCallback):
        def on_prediction_step(self, *_, **__):
            wait_for(lambda: reprieve.checkpoints(tmp_path / "reprieve"), "the commit")
            raise ZeroDivisionError

    expected, events = [], []
    weights = start(tmp_path / "unbroken", expected, **options)
    with pytest.raises(ZeroDivisionError):
        start(tmp_path, events, callbacks=[Failing()], **options)
    logged, events = events, []
    assert start(tmp_path, events, **options) == weights
    # The line that is logged just before an evaluation comes again with it.
    assert logged + events[1:] == expected


def test_a_failure_goes_back_to_the_last_periodic_save(tmp_path, monkeypatch):
    class Failing(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 4:
                wait_for(lambda: reprieve.checkpoints(tmp_path / "reprieve"), "the commit")
                raise ZeroDivisionError

    weights, events = start(tmp_path / "unbroken", []), []
    monkeypatch.setenv("REPRIEVE_EVERY", "3steps")
    with pytest.raises(ZeroDivisionError):
        start(tmp_path, [], callbacks=[Failing()])
    assert start(tmp_path, events) == weights
    assert events[0] == ["step", 4]


def test_a_save_that_was_cut_short_is_not_resumed_from(tmp_path, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    stop(tmp_path, [], [2])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transformers.Trainer, "_save_rng_state", die)
        start(tmp_path, [], [4])
    assert list(tmp_path.glob("reprieve/trainer/4-*/checkpoint-4/optimizer.pt"))
    events = []
    assert start(tmp_path, events) == start(tmp_path / "unbroken", [])
    assert events[1] == ["step", 3]


def test_files_are_synced_before_the_commit(tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync

    def record(descriptor):
        assert not reprieve.checkpoints(tmp_path / "reprieve")
        synced.add(Path(os.readlink(f"/proc/self/fd/{descriptor}")))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    stop(tmp_path, [], [2])
    home = tmp_path.resolve() / "reprieve/trainer"
    assert synced >= {home, *home.rglob("*")}
    transformers.GPT2LMHeadModel.from_pretrained(next(home.glob("*/checkpoint-2")))


def test_a_missing_checkpoint_is_an_error(tmp_path):
    stop(tmp_path, [], [2])
    shutil.rmtree(tmp_path / "reprieve/trainer")
    with pytest.raises(reprieve.UsageError, match="gone or incomplete"):
        start(tmp_path, [])


def test_a_trainers_own_checkpoint_serves_for_the_first_start(tmp_path):
    build(tmp_path, [], save_strategy="steps", save_steps=2).train()
    older, expected, events = str(tmp_path / "checkpoint-2"), [], []
    weights = start(tmp_path / "unbroken", expected, resume=older)
    stop(tmp_path, events, [4], resume=older)
    assert start(tmp_path, events, resume=older) == weights
    assert (events, events[0]) == (expected, ["step", 3])


def test_another_learning_rate_is_refused(tmp_path):
    stop(tmp_path, [], [2])
    with pytest.raises(reprieve.MismatchError, match="learning_rate"):
        start(tmp_path, [], learning_rate=0.5)


def test_a_callback_added_later_must_be_attached(tmp_path):
    trainer, callback = build(tmp_path, []), Reprieve()
    trainer.add_callback(callback)
    with pytest.raises(reprieve.UsageError, match="attach"):
        trainer.train()
    callback.attach(trainer)
    trainer.train()
    assert callback.run.completed == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": Stream(), "max_steps": 4}, "dispatch_batches"),
        ({"ignore_data_skip": True}, "ignore_data_skip"),
        ({"accelerator_config": {"use_seedable_sampler": False}}, "use_seedable_sampler"),
    ],
)
def test_what_cannot_resume_is_refused_before_the_first_step(tmp_path, options, message):
    events = []
    with pytest.raises(reprieve.UsageError, match=message):
        start(tmp_path, events, **options)
    assert not events


@pytest.mark.parametrize("flag", ["is_fsdp_enabled", "is_deepspeed_enabled"])
def test_sharded_training_is_refused(tmp_path, flag):
    trainer = build(tmp_path, [Reprieve()])
    setattr(trainer, flag, True)  # neither can be set up without a GPU
    with pytest.raises(reprieve.UsageError, match="FSDP or DeepSpeed"):
        trainer.train()


def test_a_change_that_the_trainer_would_undo_cannot_be_allowed(tmp_path):
    trainer = build(tmp_path, [])
    Reprieve(allow_change="learning_rate").attach(trainer)
    with pytest.raises(reprieve.UsageError, match="allow_change cannot list"):
        trainer.train()
