"""Checkpoint and resume for training jobs, with no step lost. docs/python.md is the manual."""

from _reprieve import (
    VERSION,
    DamagedError,
    Error,
    FetchTimeout,
    GpuError,
    LeaseError,
    MismatchError,
    OwnedError,
    PeerError,
    SettingError,
    Stopped,
    StorageError,
    UsageError,
)

from reprieve._agreement import Nccl
from reprieve._load import Checkpoint, checkpoints, load
from reprieve._run import Run, Save
from reprieve._semaphore import Semaphore, StopPending

__version__ = VERSION
__all__ = [
    "Checkpoint",
    "DamagedError",
    "Error",
    "FetchTimeout",
    "GpuError",
    "LeaseError",
    "MismatchError",
    "Nccl",
    "OwnedError",
    "PeerError",
    "Run",
    "Save",
    "Semaphore",
    "SettingError",
    "StopPending",
    "Stopped",
    "StorageError",
    "UsageError",
    "checkpoints",
    "load",
]
