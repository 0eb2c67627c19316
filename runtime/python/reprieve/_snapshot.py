"""All that a Python run keeps: into a checkpoint, and out of one."""

import json
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import _reprieve
from _reprieve import Error, MismatchError, UsageError

from reprieve import _generators, _resize
from reprieve._changes import Changes, plain_config
from reprieve._entries import Entry, Group, Loader
from reprieve._tree import U8, Decoder, Encoder, covers, no_collections, unsavable

RESERVED = "reprieve"
TREE = "reprieve.tree"
TREE_VERSION = 1
_SAMPLE_BYTES = 4096


def read_tree(checkpoint: object, rank: int) -> dict[str, Any]:
    try:
        text = Decoder(checkpoint, rank).read_bytes(TREE)
    except MismatchError:
        raise MismatchError(
            'the checkpoint was not saved from Python; "reprieve export" gives its tensors'
        ) from None
    tree: dict[str, Any] = json.loads(text)
    if tree["version"] != TREE_VERSION:
        raise MismatchError("the checkpoint comes from a later release; upgrade reprieve")
    return tree


class Values(dict[str, Any]):
    """Refuses at once what could not be saved later."""

    def __setitem__(self, key: str, value: Any) -> None:
        try:
            Encoder().encode({key: value}, "values")
        except RecursionError:
            raise unsavable(f"values.{key}", "it contains itself") from None
        super().__setitem__(key, value)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def update(self, *others: Any, **named: Any) -> None:
        for key, value in dict(*others, **named).items():
            self[key] = value


class Snapshot:
    """The state at one moment. Its tensors are the live ones, and not copies."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._versions: list[int] = []

    def register(self) -> object:
        tensors = self._encoder.tensors
        _reprieve.register(tensors)
        return self._encoder.alive, [tensor[1] for tensor in tensors]

    def _current_versions(self) -> list[int]:
        """NumPy counts no writes, and torch none through `.data`, so contents are looked at too."""
        import ctypes

        torch: Any = sys.modules.get("torch")
        tensors = self._encoder.alive
        samples = (
            ctypes.string_at(tensor.data_ptr(), min(tensor.nbytes, _SAMPLE_BYTES))
            for tensor in tensors
            if tensor.is_cpu and tensor.is_contiguous() and tensor.numel()
        )
        arrays = (data for _, data, *_ in self._encoder.tensors if not isinstance(data, int))
        versions = [tensor._version for tensor in tensors if not tensor.is_inference()]
        heads = [
            tensor.detach().view(-1).view(torch.uint8)[:_SAMPLE_BYTES]
            for tensor in tensors
            if tensor.is_cuda and tensor.is_contiguous() and tensor.numel() and not tensor.is_conj()
        ]
        if heads:
            on_host = torch.cat([head.to(heads[0].device) for head in heads]).cpu()
            versions.append(zlib.crc32(ctypes.string_at(on_host.data_ptr(), on_host.nbytes)))
        return [*versions, *map(zlib.crc32, samples), *map(zlib.crc32, arrays)]

    def watch(self) -> "Snapshot":
        self._versions = self._current_versions()
        return self

    def is_intact(self) -> bool:
        """Whether no tensor or array has been written to since watch()."""
        return self._versions == self._current_versions()


class Contents:
    def __init__(
        self,
        state: Mapping[str, Any],
        config: Any,
        allowed: Iterable[str],
        replicated: Iterable[str],
    ) -> None:
        if RESERVED in state:
            raise UsageError(f'the name "{RESERVED}" is reserved; call that state something else')
        try:
            self.root = Group(state, "")
        except RecursionError:
            raise unsavable("state", "it contains itself") from None
        self.entries = list(self.root.walk())
        for entry in self.entries:
            entry.meet(self.entries)
        self.loaders = [entry for entry in self.entries if isinstance(entry, Loader)]
        self.config = plain_config(config)
        self.allowed = tuple(allowed)
        self.replicated = tuple(replicated)
        for name in self.replicated:
            if not any(covers([str(key)], name) for key in state):
                raise UsageError(f'replicated names "{name}", which is not in the state')
        self.values = Values()
        self.epoch = 0
        self.generators: dict[str, Any] | None = None  # as restored

    def snapshot(self) -> Snapshot:
        encoder = Encoder(self.replicated)
        encoder.gpu = None
        encoder.name_for(TREE)
        for _ in ("modules", "their optimizers"):
            for entry in self.entries:
                encoder.replicated_addresses |= entry.replicated_addresses(
                    encoder.replicated_addresses
                )
        try:
            tree = {
                "version": TREE_VERSION,
                "epoch": self.epoch,
                "state": encoder.encode(self.root.get(), ""),
                "notes": encoder.encode(
                    {e.path: e.notes() for e in self.entries}, "reprieve.notes"
                ),
                "values": encoder.encode(dict(self.values), "reprieve.values"),
                "config": encoder.encode(self.config, "reprieve.config"),
                "generators": encoder.encode(_generators.get(), "reprieve.generators"),
            }
        except RecursionError:
            raise unsavable("state", "it contains itself") from None
        text = json.dumps(tree, separators=(",", ":"), check_circular=False).encode()
        encoder.tensors.append((TREE, text, U8, (len(text),), False))
        return Snapshot(encoder)


class Restore:
    """Reads whichever checkpoints the ranks try, and applies the one that they settle on. Objects
    are asked and told only once, because their methods may be collectives."""

    def __init__(self, contents: Contents, rank: int, world_size: int) -> None:
        self._contents = contents
        self._rank, self._world_size = rank, world_size
        self._destination = contents.root.destination()
        self.apply: Callable[[], None] = lambda: None

    @no_collections()
    def read(self, checkpoint: object, step: int, world_size: int) -> None:
        contents = self._contents
        self.apply = lambda: None
        resized = world_size != self._world_size
        tree = read_tree(checkpoint, 0 if resized else self._rank)
        if resized:
            _resize.check(
                contents, tree, self._rank, self._world_size, checkpoint, world_size, read_tree
            )

        decoder = Decoder(checkpoint, 0 if resized else self._rank, contents.allowed)
        decoder.gpu = None
        state = decoder.decode(tree["state"], self._destination)
        notes = decoder.decode(
            tree["notes"], {e.path: e.notes_destination() for e in contents.entries}
        )
        values = decoder.decode(tree["values"])
        changes = Changes(contents.allowed)
        generators = None
        if self._rank < world_size:
            own_tree = read_tree(checkpoint, self._rank) if resized else tree
            own = Decoder(checkpoint, self._rank)
            changes.compare_configs(own.decode(own_tree["config"]), contents.config)
            changes.raise_if_refused()
            generators = own.decode(own_tree["generators"])
            own.read()
        decoder.read()

        restored = [
            (entry, stored, notes.get(entry.path, {}))
            for entry, stored in contents.root.pair(state)
        ]
        for entry, stored, noted in restored:
            entry.review(stored, noted, changes)
        changes.raise_if_refused()

        epoch = tree["epoch"]  # so that the tree is gone before collections resume

        def apply() -> None:
            for entry, stored, _ in restored:
                if not (resized and isinstance(entry, Loader)):
                    _put(entry, stored)
            # Modules first: DDP's buckets are regrouped before any gradient is put back.
            for entry, _, noted in sorted(restored, key=lambda item: "gradients" in item[2]):
                if noted:
                    entry.put_notes(noted)
            dict.update(contents.values, values)
            contents.epoch = epoch
            contents.generators = generators
            if generators:
                _generators.put(generators)

        self.apply = apply


def _put(entry: Entry, stored: Any) -> None:
    try:
        entry.put(stored)
    except Error:
        raise
    except (RuntimeError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise MismatchError(f'"{entry.path}" does not take its stored state: {error}') from error
