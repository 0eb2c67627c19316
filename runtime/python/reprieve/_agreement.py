"""How the ranks agree on the step of a save or a stop."""

import dataclasses
import sys
from typing import Any

import _reprieve
from _reprieve import UsageError

from reprieve import _arguments


@dataclasses.dataclass(frozen=True, kw_only=True)
class Nccl:
    """A vote over NCCL, for `Run(agree=...)`. docs/nccl.md describes it.

    `device` is a GPU's number, and `stream` a torch.cuda.Stream or a CUstream as an int. They
    default to torch's current ones when the run is entered, or else to GPU 0's default stream.
    """

    device: int | None = None
    stream: Any = None
    lag: int = 2

    def attach(self) -> None:
        device, stream = self.device, self.stream
        torch = sys.modules.get("torch")
        if stream is None and torch and torch.cuda.is_available():
            stream = torch.cuda.current_stream(device)
        if device is None:
            device = getattr(stream, "device_index", 0)
        handle = 0 if stream is None else getattr(stream, "cuda_stream", stream)
        _reprieve.attach_nccl(
            _arguments.count(device, "device"),
            _arguments.count(handle, "stream"),
            _arguments.count(self.lag, "lag"),
        )


def chosen_vote(agree: object) -> Nccl | None:
    if isinstance(agree, Nccl):
        return agree
    if agree not in ("link", "nccl"):
        raise UsageError(f'cannot agree by {agree!r}; give "link", "nccl" or a reprieve.Nccl')
    return Nccl() if agree == "nccl" else None
