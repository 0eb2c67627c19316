"""Reading checkpoints with no run."""

import dataclasses
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import _reprieve
from _reprieve import MismatchError

from reprieve import _arguments
from reprieve._snapshot import RESERVED, read_tree
from reprieve._tree import Decoder, children, no_collections


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """If its manifest is damaged, only `path` and `damage` are known."""

    path: Path
    step: int | None = None
    tag: str | None = None
    time: float | None = None  # seconds since 1970
    world_size: int | None = None
    size: int | None = None  # bytes
    finished: bool = False
    reasons: str | None = None
    damage: str | None = None


def checkpoints(directory: str | os.PathLike[str]) -> list[Checkpoint]:
    """The checkpoints in a run directory, newest first."""
    found = []
    folder = _reprieve.locate(_arguments.directory(directory))
    if not os.path.lexists(folder):  # as before a run's first start
        return []
    for facts in json.loads(_reprieve.list_json(folder)):
        if "time_ms" in facts:
            facts["time"] = facts.pop("time_ms") / 1000
        found.append(Checkpoint(Path(os.fsdecode(folder), facts.pop("name")).absolute(), **facts))
    return found


def load(
    directory: str | os.PathLike[str],
    *,
    step: int | None = None,
    tag: str | None = None,
    only: str | Iterable[str] | None = None,
    rank: int = 0,
) -> dict[str, Any]:
    """The state in the newest whole checkpoint with that step and tag, with tensors on the CPU.

    Sharded tensors come whole, and what each rank has of its own is that of `rank`. Beside the
    state's names, "reprieve" has the step, the values and the config. `only` picks among those.
    """
    rank = _arguments.count(rank, "rank")
    step = -1 if step is None else _arguments.count(step, "step")
    names = None if only is None else list(_arguments.names(only, "only"))
    loaded: dict[str, Any] = {}

    @no_collections()
    def read(checkpoint: object, saved_step: int, world_size: int) -> None:
        if rank >= world_size:
            raise MismatchError(f"the checkpoint has a world size of {world_size}: no rank {rank}")
        tree = read_tree(checkpoint, rank)
        own = ["dict", ["step", "values", "config"], [saved_step, tree["values"], tree["config"]]]
        whole = ["dict", [*tree["state"][1], RESERVED], [*tree["state"][2], own]]
        if names is not None:
            nodes = children(whole) or {}
            if missing := [name for name in names if name not in nodes]:
                raise MismatchError(f"the checkpoint has no {missing[0]!r}, only {[*nodes]!r:.400}")
            whole = ["dict", names, [nodes[name] for name in names]]
        decoder = Decoder(checkpoint, rank)
        decoder.on_cpu = True
        loaded.clear()
        loaded.update(decoder.decode(whole))
        decoder.read()

    folder = _reprieve.locate(_arguments.directory(directory))
    _reprieve.load(folder, step, _arguments.tag(tag, "load"), read)
    return loaded
