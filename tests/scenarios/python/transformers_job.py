"""A Trainer's training in which much depends on the exact place."""

import hashlib
import json
import os
import random
import signal
from pathlib import Path

import torch
import transformers
from harness import wait_for
from reprieve.transformers import Reprieve


def samples(count):
    rows = torch.randint(32, (count, 8), generator=torch.Generator().manual_seed(count))
    return [{"input_ids": row} for row in rows]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(samples(10))


def collate(rows):
    """Draws at random, as collators for masked language models do."""
    ids = torch.stack([row["input_ids"] for row in rows])
    return {"input_ids": ids * (torch.rand(ids.shape) > 0.2) + random.randrange(2), "labels": ids}


class Recorder(transformers.TrainerCallback):
    """Adds to `events` all that should happen once."""

    def __init__(self, events):
        self.events = events

    def on_log(self, args, state, control, logs, **_):
        if "train_runtime" not in logs:
            kept = ("loss", "eval_loss", "grad_norm", "learning_rate", "epoch")
            self.events.append([state.global_step, {k: logs[k] for k in kept if k in logs}])

    def on_step_end(self, args, state, control, **_):
        self.events.append(["step", state.global_step])

    def on_epoch_end(self, args, state, control, **_):
        self.events.append(["epoch", state.global_step])

    def on_save(self, args, state, control, **_):
        self.events.append(["save", state.global_step])


class Interrupter(transformers.TrainerCallback):
    """Calls `act` in each of `steps`, and waits until the run has heard."""

    def __init__(self, callback, steps, act):
        self.callback, self.steps, self.act = callback, steps, act

    def on_step_begin(self, args, state, control, **_):
        run = self.callback.run
        if state.global_step + 1 in self.steps:
            self.act(run)
            wait_for(lambda: run.stop_pending, "the stop")


def build(folder, callbacks, train=None, **options):
    transformers.set_seed(1)
    size = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 8}
    config = transformers.GPT2Config(vocab_size=33, bos_token_id=0, eos_token_id=0, **size)
    usual = {
        "use_cpu": True,
        "disable_tqdm": True,
        "per_device_train_batch_size": 2,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "logging_steps": 2,
        "save_strategy": "no",
    }
    return transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        transformers.TrainingArguments(str(folder), **usual | options),
        data_collator=collate,
        train_dataset=samples(10) if train is None else train,
        eval_dataset=samples(4),
        callbacks=callbacks,
    )


def digest(model):
    tensors = model.state_dict().values()
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def main(folder, ranks, victim, step):
    """One of several ranks. Rank `victim` gets SIGTERM in `step`."""
    folder, rank, events, callback = Path(folder), os.environ["RANK"], [], Reprieve()
    steps = [int(step)] if rank == victim else []
    interrupter = Interrupter(callback, steps, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    trainer = build(
        folder,
        [callback, interrupter, Recorder(events)],
        samples(10 * int(ranks)),
        num_train_epochs=3,
        gradient_accumulation_steps=2,
        eval_strategy="epoch",
        ddp_find_unused_parameters=False,
    )
    try:
        trainer.train()
        events.append(digest(trainer.model))
    finally:
        with (folder / f"events-{rank}.jsonl").open("a") as log:
            log.writelines(json.dumps(event) + "\n" for event in events)
