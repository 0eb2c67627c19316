"""Resuming at another world size. Rank 0's own state stands for all, if all had the same."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import _reprieve

from reprieve._tree import Node, children, covers, keys_of, mismatch, own_tensors

if TYPE_CHECKING:
    from reprieve._snapshot import Contents

_RANKS_FOR_MESSAGE = 16
_ITEM_SIZES = (1, 1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8)  # by reprieve_dtype


def _compare(
    first: Node, other: Node, path: str, exempt: Callable[[str], bool]
) -> Iterator[tuple[str, str | None]]:
    """Gives each path that differs, and each that does if the tensor given with it does."""
    if exempt(path):
        return
    ours, theirs = children(first), children(other)
    if ours is not None and theirs is not None and ours.keys() == theirs.keys():
        for key in ours:
            yield from _compare(ours[key], theirs[key], f"{path}.{key}" if path else key, exempt)
        yield from ((path, name) for name in own_tensors(keys_of(first)))
    elif first != other:
        yield path, None
    else:
        yield from ((path, name) for name in own_tensors([first]))


def _read(checkpoint: object, rank: int, names: list[str]) -> dict[str, tuple[Any, ...]]:
    tensors = []
    for name in names:
        code, shape = _reprieve.describe(checkpoint, rank, name)
        tensors.append((name, bytearray(math.prod(shape) * _ITEM_SIZES[code]), code, shape, False))
    _reprieve.read(checkpoint, rank, list(tensors))
    return {tensor[0]: tensor for tensor in tensors}


def _roots(tree: dict[str, Any]) -> dict[str, Node]:
    roots = {"": tree["state"], "values": tree["values"]}
    for path, notes in (children(tree["notes"]) or {}).items():
        roots[f"{path}.gradients"] = (children(notes) or {}).get("gradients")
    return roots


def check(
    contents: "Contents",
    first: dict[str, Any],
    rank: int,
    world_size: int,
    checkpoint: object,
    saved_size: int,
    read_tree: Callable[[object, int], dict[str, Any]],
) -> None:
    """The ranks share the work of comparing each saved rank with the first."""
    lenient = {path for entry in contents.entries for path in entry.may_differ_by_rank()}
    loaders = {loader.path for loader in contents.loaders}

    def exempt(path: str) -> bool:
        return path in lenient or path in loaders or covers(contents.allowed, path)

    def differences(saved_rank: int) -> set[str]:
        theirs = _roots(read_tree(checkpoint, saved_rank))
        found = [
            pair
            for path, node in _roots(first).items()
            for pair in _compare(node, theirs.get(path), path, exempt)
        ]
        names = [name for _, name in found if name]
        ours, others = _read(checkpoint, 0, names), _read(checkpoint, saved_rank, names)
        return {path for path, name in found if not name or ours[name] != others[name]}

    # A position in the data means something else once the data is dealt to other ranks.
    differing = {path for path in loaders if not covers(contents.allowed, path)}
    differing.update(*map(differences, range(rank + 1, saved_size, world_size)))
    if differing:
        # Only one rank's message is shown, so it should name more than that rank's share.
        differing.update(*map(differences, range(1, min(saved_size, _RANKS_FOR_MESSAGE))))
        raise mismatch(
            f"the checkpoint was saved with a world size of {saved_size}, not {world_size}, and "
            "some state is each rank's own",
            (f'"{path}"' for path in differing),
            "launch as many ranks as before, or list these in allow_change: then a loader starts "
            "its epoch again, and other state is rank 0's",
        )
