"""The Lightning callback in one process, stopped at every step."""

import csv
import signal

import lightning
import pytest
import reprieve
import reprieve.torch
import torch
from harness import wait_for
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning_job import Interrupter, Model, Noisy, Stream, digest, fit, loader
from reprieve.lightning import Reprieve
from runs import assert_stops_change_nothing
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore")


class Manual(Model):
    def __init__(self, events):
        super().__init__(events)
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch, index))
        if index % 2:
            self.optimizers().step()
            self.optimizers().zero_grad()


class Meddling(Model):
    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        self.lr_schedulers().step()
        with torch.no_grad():
            self.net[0].weight.mul_(0.9)
        if self.current_epoch == 1:
            self.net[1].eval().requires_grad_(False)


class Reloading(Model):
    def train_dataloader(self):
        rows = data.Subset(Noisy(20), torch.randperm(20)[: 6 + 2 * self.current_epoch].tolist())
        return reprieve.torch.DataLoader(rows, batch_size=2, shuffle=True)


class Counting(lightning.LightningDataModule):
    count = 0

    def train_dataloader(self):
        return StatefulDataLoader(Noisy(10), batch_size=2)

    def val_dataloader(self):
        return loader(4)

    def on_after_batch_transfer(self, batch, _):
        self.count += 1
        return batch + self.count / 100

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def plateau(monitor):
    return lambda events: Model(events, "plateau", monitor)


def averaging():
    return [callbacks.WeightAveraging(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.9))]


WORKERS = {"num_workers": 1, "persistent_workers": True}
CASES = {
    "plain": dict,
    "accumulation": lambda: {"accumulate_grad_batches": 2, "val_check_interval": 3},
    "ends in mid-epoch": lambda: {"max_steps": 7, "model": lambda events: Model(events, "step")},
    "validation across epochs": lambda: {"val_check_interval": 4, "check_val_every_n_epoch": None},
    "plateau on validation": lambda: {"model": plateau("val"), "val_check_interval": 2},
    "plateau on training": lambda: {"model": plateau("train_epoch"), "limit_train_batches": 3},
    "early stopping": lambda: {
        "callbacks": [callbacks.EarlyStopping("val", patience=2, min_delta=99)],
        "val_check_interval": 2,
    },
    "changing accumulation": lambda: {
        "callbacks": [callbacks.GradientAccumulationScheduler({1: 3})]
    },
    "weight averaging": lambda: {"callbacks": averaging(), "max_epochs": 2},
    "usual callbacks": lambda: {"enable_progress_bar": True, "enable_checkpointing": True},
    "workers": lambda: {
        "train": loader(6, shuffle=True, **WORKERS),
        "val": loader(4, **WORKERS),
        "max_epochs": 2,
    },
    "stream": lambda: {"train": data.DataLoader(Stream(), batch_size=2)},
    "limited stream": lambda: {"train": data.DataLoader(Stream(), 2), "limit_train_batches": 3},
    "data module": lambda: {"train": Counting(), "val": None},
    "two loaders": lambda: {"train": [loader(shuffle=True), loader(4, shuffle=True)]},
    "reloading": lambda: {
        "model": Reloading,
        "train": None,
        "reload_dataloaders_every_n_epochs": 1,
    },
    "manual optimization": lambda: {"model": Manual},
    "hooks with effects": lambda: {"model": Meddling},
}


def start(folder, events, stops=(), model=Model, callbacks=(), bare=False, **options):
    lightning.seed_everything(1, verbose=False)
    made, callback = model(events), Reprieve(folder / "run")
    ours = [] if bare else [callback, Interrupter(callback, stops, reprieve.Run.request_stop)]
    options = {"train": loader(shuffle=True), "val": loader(4)} | options
    fit(folder, made, callbacks=[*ours, *callbacks], **options)
    return digest(made)


def stop(*arguments, **options):
    with pytest.raises(reprieve.Stopped) as stopped:
        start(*arguments, **options)
    assert stopped.value.code == 75


@pytest.mark.parametrize("case", CASES)
def test_stops_at_every_step_change_nothing(tmp_path, case):
    expected = []
    # Lightning alone is the measure, except where our loader draws other numbers than torch's.
    bare = case not in ("workers", "two loaders")
    weights = start(tmp_path / "unbroken", expected, bare=bare, **CASES[case]())

    def again(events, stops):
        return start(tmp_path, events, stops, **CASES[case]())

    assert_stops_change_nothing(again, tmp_path / "run", weights, expected)


def test_more_epochs_extend_a_finished_run(tmp_path):
    start(tmp_path, [], max_epochs=2)
    assert start(tmp_path, []) == start(tmp_path / "unbroken", [])


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_failure_in_validation_loses_no_batch(tmp_path, accumulation):
    class Failing(Model):
        def validation_step(self, batch):
            if not self.trainer.sanity_checking:
                wait_for(lambda: reprieve.checkpoints(tmp_path / "run"), "the commit")
                raise ZeroDivisionError
            super().validation_step(batch)

    expected, events = [], []
    options = {"accumulate_grad_batches": accumulation, "val_check_interval": 3}
    weights = start(tmp_path / "unbroken", expected, **options)
    with pytest.raises(ZeroDivisionError):
        start(tmp_path, events, model=Failing, **options)
    assert start(tmp_path, events, **options) == weights
    assert events == expected


def test_a_failure_goes_back_to_the_last_periodic_save(tmp_path, monkeypatch):
    class Failing(lightning.Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 4:
                wait_for(lambda: reprieve.checkpoints(tmp_path / "run"), "the commit")
                raise ZeroDivisionError

    monkeypatch.setenv("REPRIEVE_EVERY", "3steps")
    with pytest.raises(ZeroDivisionError):
        start(tmp_path, [], callbacks=[Failing()])
    events = []
    assert start(tmp_path, events) == start(tmp_path / "unbroken", [], bare=True)
    assert events[0][:3] == ["batch", 0, 3]


def test_a_stop_flushes_loggers(tmp_path):
    class Buffering(CSVLogger):
        statuses = []

        def save(self):
            pass

        def finalize(self, status):
            self.statuses.append(status)
            super().save()

    stop(tmp_path, [], [3], logger=Buffering(tmp_path, version=0), log_every_n_steps=1)
    with (tmp_path / "lightning_logs/version_0/metrics.csv").open() as rows:
        assert [row["step"] for row in csv.DictReader(rows)][:3] == ["0", "1", "2"]
    assert Buffering.statuses == ["finished"]


def test_lightning_installs_no_signal_handlers(tmp_path, monkeypatch):
    for name in ("NTASKS", "PROCID", "LOCALID", "NODEID"):
        monkeypatch.setenv(f"SLURM_{name}", str(int(name == "NTASKS")))
    before = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)]

    class Looking(lightning.Callback):
        def on_train_batch_end(self, *_):
            assert [signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGUSR1)] == before

    start(tmp_path, [], callbacks=[Looking()], plugins=[SLURMEnvironment()], max_epochs=1)


def test_a_checkpoint_of_lightnings_is_refused(tmp_path):
    trainer = fit(tmp_path, Model([]), loader(), loader(), max_epochs=1)
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    trainer.callbacks.append(Reprieve(tmp_path / "run"))
    with pytest.raises(reprieve.UsageError, match="own.ckpt"):
        trainer.fit(Model([]), loader(), loader(), ckpt_path=tmp_path / "own.ckpt")


def test_other_accumulation_is_refused(tmp_path):
    stop(tmp_path, [], [2])
    with pytest.raises(reprieve.MismatchError, match="accumulate_grad_batches"):
        start(tmp_path, [], accumulate_grad_batches=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": type("Own", (data.DataLoader,), {})(Noisy(4), 2)}, "Own, with no state_dict"),
        ({"train": [data.DataLoader(Stream(), 2), loader()]}, "need lengths"),
        ({"callbacks": [callbacks.StochasticWeightAveraging(0.1)]}, "StochasticWeightAveraging"),
        ({"reload_dataloaders_every_n_epochs": 2}, "reload_dataloaders"),
    ],
)
def test_what_cannot_resume_is_refused_before_the_first_batch(tmp_path, options, message):
    events = []
    with pytest.raises(reprieve.UsageError, match=message):
        start(tmp_path, events, num_sanity_val_steps=0, **options)
    assert not events
