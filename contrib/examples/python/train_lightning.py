"""Fine-tunes a language model on a text file, with Lightning."""

import os

import common
import lightning
import torch
from reprieve.lightning import Reprieve


class FineTuning(lightning.LightningModule):
    def __init__(self, network, lr):
        super().__init__()
        self.network, self.lr = network, lr

    def training_step(self, batch):
        loss = self.network(**batch).loss
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optim = torch.optim.AdamW(self.parameters(), lr=self.lr)
        warmup = torch.optim.lr_scheduler.LinearLR(optim, start_factor=0.1, total_iters=100)
        return [optim], [{"scheduler": warmup, "interval": "step"}]


args = common.parse_arguments(__doc__)
network, samples = common.load(args)
ranks_per_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
trainer = lightning.Trainer(
    callbacks=[Reprieve(args.output / "checkpoints")],
    strategy="ddp",
    devices=ranks_per_node,
    num_nodes=int(os.environ.get("WORLD_SIZE", 1)) // ranks_per_node,
    max_steps=args.steps,
    default_root_dir=args.output,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
loader = torch.utils.data.DataLoader(samples, args.batch_size, shuffle=True)
trainer.fit(FineTuning(network, args.lr), loader)

if trainer.is_global_zero:
    network.save_pretrained(args.output / "final")
