"""What the loader takes from torch and torchdata that is private or has no types."""

from typing import TYPE_CHECKING, Any

import torch
from torch import _utils
from torch.utils.data import dataloader
from torch.utils.data._utils import fetch, worker
from torch.utils.data._utils import pin_memory as pinning
from torchdata import stateful_dataloader  # type: ignore[import-untyped, unused-ignore]

if TYPE_CHECKING:
    StatefulDataLoader = dataloader.DataLoader
else:
    StatefulDataLoader = stateful_dataloader.StatefulDataLoader

Stateful: Any = stateful_dataloader.stateful.Stateful
StatefulBatchSampler: Any = stateful_dataloader.sampler.BatchSampler

ExceptionWrapper: Any = _utils.ExceptionWrapper
IterableFetcher: Any = fetch._IterableDatasetFetcher
MapFetcher: Any = fetch._MapDatasetFetcher
explain_crashes: Any = torch._C._set_worker_signal_handlers
init_sharded_worker: Any = dataloader._sharding_worker_init_fn
pin_memory: Any = pinning.pin_memory
profiling: Any = torch._C._autograd._profiler_enabled
share_seed: Any = dataloader._share_dist_seed
world_size_and_rank: Any = dataloader._get_distributed_settings


def set_worker_info(id: int, workers: int, seed: int, dataset: Any) -> None:
    worker._worker_info = worker.WorkerInfo(id=id, num_workers=workers, seed=seed, dataset=dataset)
