"""Fine-tunes a language model on a text file, with Transformers' Trainer."""

import common
import torch
from reprieve.transformers import Reprieve
from transformers import Trainer, TrainingArguments

args = common.parse_arguments(__doc__)
network, samples = common.load(args)
settings = TrainingArguments(
    output_dir=str(args.output),
    max_steps=args.steps,
    per_device_train_batch_size=args.batch_size,
    learning_rate=args.lr,
    lr_scheduler_type="constant_with_warmup",
    warmup_steps=100,
    save_strategy="no",
    logging_steps=50,
    ddp_find_unused_parameters=False,
    disable_tqdm=True,
    use_cpu=not torch.cuda.is_available(),
)
trainer = Trainer(
    network, settings, train_dataset=samples, callbacks=[Reprieve(args.output / "checkpoints")]
)
trainer.train()
trainer.save_model(args.output / "final")
