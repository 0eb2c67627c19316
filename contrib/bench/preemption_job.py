"""The job of contrib/bench/preemption, three ways. usage: preemption_job.py WAY FOLDER MIB

Neither peer syncs its checkpoint, so that is added where each lets its user write the file.
"""

import atexit
import json
import os
import subprocess
import sys
import time
from pathlib import Path

WIDTH = 1024
# Slurm signals this too, and unlike Python's handlers it need not wait for a step.
WITNESS = """
trap 'echo "{\\"event\\": \\"signal\\", \\"time\\": $EPOCHREALTIME}" >>"$1"; exit' TERM USR1 USR2
read -r
"""


def note(folder, event, **fields):
    rank = int(os.environ["SLURM_PROCID"])
    record = {"event": event, "time": time.time(), "rank": rank, "pid": os.getpid(), **fields}
    with (folder / "events").open("a") as events:
        events.write(json.dumps(record) + "\n")


def witness(folder):
    atexit.register(note, folder, "exiting")
    command = ["bash", "-c", WITNESS, "-", folder / "events"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env={"LC_ALL": "C"})


def sync(path):
    for name in (path, Path(path).parent):
        descriptor = os.open(name, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def build(mib):
    """A network, of which three copies make the state, its optimizer's factory, and its data."""
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(mib // 12)]
    network = torch.nn.Sequential(
        *(part for x in layers for part in (x, torch.nn.LayerNorm(WIDTH)))
    )
    loader = torch.utils.data.DataLoader(torch.randn(4096, WIDTH), batch_size=2)
    return network, lambda: torch.optim.AdamW(network.parameters(), fused=True), loader


def with_lightning(folder, mib, uses_reprieve):
    import lightning
    from lightning.pytorch.plugins.io import TorchCheckpointIO
    from lightning.pytorch.strategies import DDPStrategy

    network, make_optimizer, loader = build(mib)

    class Model(lightning.LightningModule):
        def training_step(self, batch):
            return (self.network(batch) - batch).square().mean()

        def configure_optimizers(self):
            return make_optimizer()

        def on_train_start(self):
            note(folder, "start", step=self.global_step)

        def on_train_batch_end(self, *_):
            note(folder, "step", step=self.global_step)

    class Synced(TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, path, storage_options=None):
            super().save_checkpoint(checkpoint, path, storage_options)
            sync(path)
            note(folder, "durable")

    callbacks = []
    if uses_reprieve:
        from reprieve.lightning import Reprieve

        callbacks.append(Reprieve(folder / "run", on_stop=lambda: note(folder, "durable")))
    model = Model()
    model.network = network
    lightning.Trainer(
        accelerator="cpu",
        strategy=DDPStrategy(gradient_as_bucket_view=True),
        num_nodes=2,
        max_epochs=-1,
        callbacks=callbacks,
        plugins=[Synced()],
        default_root_dir=folder,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(model, loader)


class Submitted:
    """submitit's way: checkpoint() puts the state in a file, and gives the call to requeue."""

    def __call__(self, folder, mib):
        import torch

        self.witness = witness(folder)
        torch.distributed.init_process_group(
            "gloo", rank=int(os.environ["SLURM_PROCID"]), world_size=2
        )
        self.network, make_optimizer, loader = build(mib)
        self.optimizer, self.step = make_optimizer(), 0
        if (folder / "state.pt").exists():
            state = torch.load(folder / "state.pt")
            self.network.load_state_dict(state["network"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.step = state["step"]
        model = torch.nn.parallel.DistributedDataParallel(
            self.network, gradient_as_bucket_view=True
        )
        note(folder, "start", step=self.step)
        for batch in loader:
            self.optimizer.zero_grad()
            (model(batch) - batch).square().mean().backward()
            self.optimizer.step()
            self.step += 1
            note(folder, "step", step=self.step)

    def checkpoint(self, folder, mib):
        import submitit
        import torch

        state = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(state | {"step": self.step}, folder / "state.new")
        (folder / "state.new").rename(folder / "state.pt")
        sync(folder / "state.pt")
        note(folder, "durable")
        return submitit.helpers.DelayedSubmission(type(self)(), folder, mib)


def submit(folder, mib):
    import submitit

    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(nodes=2, ntasks_per_node=1, time=60)
    print(executor.submit(Submitted(), folder, mib).job_id)


def main(way, folder, mib):
    if way == "submitit":
        submit(Path(folder), int(mib))
    else:
        with witness(Path(folder)):
            with_lightning(Path(folder), int(mib), uses_reprieve=way == "reprieve")


if __name__ == "__main__":
    main(*sys.argv[1:])
