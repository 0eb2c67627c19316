"""A Lightning training in which much depends on the exact place."""

import hashlib
import json
import os
import random
import signal
import sys
from pathlib import Path

import lightning
import reprieve.torch
import torch
import torchmetrics
from harness import wait_for
from lightning.pytorch.callbacks import EarlyStopping
from reprieve.lightning import Reprieve
from torch.utils import data


class Noisy(data.Dataset):
    def __init__(self, size):
        self.rows = torch.randn(size, 4, generator=torch.Generator().manual_seed(size))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] + torch.randn(4) * 0.1 + random.random() * 0.1


class Stream(data.IterableDataset):
    def __iter__(self):
        yield from Noisy(10).rows


class Model(lightning.LightningModule):
    """Adds to `events` all that should happen once."""

    def __init__(self, events, schedule="epoch", monitor="val"):
        super().__init__()
        nn = torch.nn
        self.net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        self.mean = torchmetrics.MeanMetric()
        self.events, self.schedule, self.monitor = events, schedule, monitor
        self.seen = 0

    def loss(self, batch):
        rows = torch.cat(batch) if isinstance(batch, list) else batch
        return (self.net(rows) - rows.sum(1, keepdim=True)).square().mean()

    def on_train_epoch_start(self):
        self.weight = random.random() + self.current_epoch  # in no checkpoint

    def training_step(self, batch, index):
        loss = self.loss(batch) * self.weight
        self.seen += 1
        self.events.append(["batch", self.current_epoch, index, self.seen, loss.item()])
        self.mean.update(loss.detach())
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        self.log("train", loss, on_epoch=True, batch_size=2, sync_dist=True)
        return loss

    def validation_step(self, batch):
        self.log("val", self.loss(batch), batch_size=2, sync_dist=True)

    def on_validation_end(self):
        value = self.trainer.callback_metrics["val"].item()
        self.events.append(["validation", self.global_step, value])

    def on_train_epoch_end(self):
        metrics = {name: value.item() for name, value in self.trainer.callback_metrics.items()}
        self.events.append(["epoch", metrics, self.optimizers().param_groups[0]["lr"]])

    def on_train_end(self):
        self.events.append(["end", self.global_step, self.current_epoch])

    def on_save_checkpoint(self, checkpoint):
        checkpoint["seen"] = self.seen

    def on_load_checkpoint(self, checkpoint):
        self.seen = checkpoint["seen"]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.05)
        if self.schedule == "plateau":
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau
            config = {"scheduler": plateau(optimizer, "max", 0.5, 0), "monitor": self.monitor}
        else:
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
            config = {"scheduler": scheduler, "interval": self.schedule}
        return {"optimizer": optimizer, "lr_scheduler": config}


class Interrupter(lightning.Callback):
    """Calls `act` in the batch that ends one of `steps`, and waits until the run has heard."""

    def __init__(self, callback, steps, act):
        self.callback, self.steps, self.act = callback, steps, act

    def on_before_optimizer_step(self, trainer, *_):
        run = self.callback.run
        if run.completed + 1 in self.steps:
            self.act(run)
            wait_for(lambda: run.stop_pending, "the stop")


def loader(size=10, **options):
    return data.DataLoader(Noisy(size), batch_size=2, **options)


def fit(folder, model, train, val=None, callbacks=(), **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    usual = {"accelerator": "cpu", "enable_checkpointing": False, "max_epochs": 3}
    trainer = lightning.Trainer(
        default_root_dir=folder, callbacks=list(callbacks), **quiet | usual | options
    )
    trainer.fit(model, train, val)
    return trainer


def digest(model):
    tensors = model.state_dict().values()
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def main(folder, ranks, victim, step, *allowed):
    """One of several ranks. Rank `victim` gets SIGTERM in `step`."""
    folder, rank, events = Path(folder), os.environ.get("LOCAL_RANK", "0"), []
    lightning.seed_everything(1)
    model, callback = Model(events), Reprieve(folder / "run", allow_change=allowed)
    steps = [int(step)] if rank == victim else []
    interrupter = Interrupter(callback, steps, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    try:
        fit(
            folder,
            model,
            # Lightning rebuilds this around a sampler for the rank.
            reprieve.torch.DataLoader(Noisy(10 * int(ranks)), batch_size=2, shuffle=True),
            loader(4 * int(ranks)),
            [callback, interrupter, EarlyStopping("val", patience=9)],
            strategy="ddp",
            devices=int(ranks),
            accumulate_grad_batches=2,
            val_check_interval=3,
        )
        events.append(digest(model))
    finally:
        with (folder / f"events-{rank}.jsonl").open("a") as log:
            log.writelines(json.dumps(event) + "\n" for event in events)


if __name__ == "__main__":
    main(*sys.argv[1:])
