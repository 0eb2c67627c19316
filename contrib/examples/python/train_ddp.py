"""Fine-tunes a language model on a text file, with DistributedDataParallel."""

import os

import common
import reprieve.torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler

args = common.parse_arguments(__doc__)
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

network, samples = common.load(args)
model = DistributedDataParallel(network.to(device))
optim = torch.optim.AdamW(model.parameters(), lr=args.lr)
warmup = torch.optim.lr_scheduler.LinearLR(optim, start_factor=0.1, total_iters=100)
loader = reprieve.torch.DataLoader(samples, args.batch_size, sampler=DistributedSampler(samples))

state = {"model": model, "optim": optim, "warmup": warmup, "data": loader}
with reprieve.Run(args.output / "checkpoints", state) as run:
    for step, batch in run.steps(args.steps, loader):
        loss = model(**{name: tensor.to(device) for name, tensor in batch.items()}).loss
        loss.backward()
        optim.step()
        optim.zero_grad()
        warmup.step()
        if run.rank == 0 and step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

if dist.get_rank() == 0:
    network.save_pretrained(args.output / "final")
dist.destroy_process_group()
