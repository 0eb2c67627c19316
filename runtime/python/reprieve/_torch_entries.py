"""Modules, optimizers, schedulers and scalers in a run's `state`."""

import warnings
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from _reprieve import UsageError
from torch.nn.parallel import DataParallel, DistributedDataParallel

from reprieve import _ddp
from reprieve._changes import Changes, Path, flatten
from reprieve._entries import Entry
from reprieve._torch_tensors import is_distributed
from reprieve._tree import Exactly, Like, mismatch


def _wrapped_attribute(module: torch.nn.Module) -> str | None:
    if isinstance(module, DistributedDataParallel | DataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def _plain_key(module: Any, key: str) -> str:
    """The key that the module would have without its wrappers."""
    kept = []
    for part in key.split("."):
        if module is None or part != _wrapped_attribute(module):
            kept.append(part)
        module = None if module is None else module._modules.get(part)
    return ".".join(kept)


def _address(value: Any) -> int:
    dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return value.data_ptr() if dense and not is_distributed(value) else 0


class Module(Entry):
    def __init__(self, source: torch.nn.Module, path: str) -> None:
        super().__init__(source, path)
        wrappers = [module for module in source.modules() if _wrapped_attribute(module)]
        self._is_wrapped = bool(wrappers)
        self._ddps = [m for m in wrappers if isinstance(m, DistributedDataParallel)]
        self._parallel = [_ddp.Buckets(ddp) for ddp in self._ddps]
        self._live: dict[str, Any] = {}

    def _key(self, key: str) -> str:
        return _plain_key(self.source, key) if self._is_wrapped else key

    def parameter_names(self) -> dict[int, str]:
        return {id(p): self._key(key) for key, p in self.source.named_parameters()}

    def _buffer_keys(self) -> set[str]:
        return {key for key, _ in self.source.named_buffers(remove_duplicate=False)}

    def get(self) -> Any:
        return {self._key(key): value for key, value in self.source.state_dict().items()}

    def destination(self) -> Any:
        # Buffers and extra state may have changed shape, which only the module can deal with.
        self._live = self.source.state_dict()
        buffers = self._buffer_keys()
        return Exactly(
            (
                self._key(key),
                Like(value) if key in buffers or key.endswith("_extra_state") else value,
            )
            for key, value in self._live.items()
        )

    def put(self, state: Any) -> None:
        live, self._live = self._live, {}
        for key, value in live.items():
            live[key] = state.get(self._key(key), value)
        self.source.load_state_dict(live)

    def notes(self) -> dict[str, Any]:
        return {
            "buckets": [buckets.order() for buckets in self._parallel],
            # After no_sync() or an evaluation, the next forward() does not broadcast buffers.
            "broadcasts": [ddp.require_forward_param_sync for ddp in self._ddps],
        }

    def put_notes(self, notes: dict[str, Any]) -> None:
        for buckets, order in zip(self._parallel, notes["buckets"], strict=False):
            buckets.replay(order)
        for ddp, broadcasts in zip(self._ddps, notes.get("broadcasts", ()), strict=False):
            ddp.require_forward_param_sync = broadcasts

    def replicated_addresses(self, known: set[int]) -> set[int]:
        return {_address(p) for ddp in self._parallel for p in ddp.replicated_parameters()} - {0}

    def may_differ_by_rank(self) -> list[str]:
        return [f"{self.path}.{self._key(key)}" for key in self._buffer_keys()]


# How each object was built, from before any run restored or trained it.
_as_built: weakref.WeakKeyDictionary[Any, dict[Path, Any]] = weakref.WeakKeyDictionary()


class Configured(Entry):
    """An object whose state includes the arguments that it was built with."""

    _ALIASES = {"initial_lr": "lr", "base_lrs": "lr"}

    def __init__(self, source: Any, path: str) -> None:
        super().__init__(source, path)
        if source not in _as_built:
            _as_built[source] = {
                place: value.item() if isinstance(value, torch.Tensor) else value
                for place, value in flatten(self.arguments())
                if not isinstance(value, torch.Tensor) or value.numel() == 1
            }

    def arguments(self) -> Any:
        state = self.source.state_dict()
        return {key: value for key, value in state.items() if key != "_last_lr"}

    def notes(self) -> dict[str, Any]:
        return {"built": _as_built[self.source], "class": type(self.source).__name__}

    def review(self, state: Any, notes: dict[str, Any], changes: Changes) -> None:
        if (kind := type(self.source).__name__) != notes.get("class", kind):
            raise mismatch(
                f'"{self.path}" is of another class than in the checkpoint',
                [f"it was {notes['class']} and is {kind}"],
                "change it back, or give it a new name and list both names in allow_change",
            )
        before, now = notes.get("built", {}), _as_built[self.source]
        for place in before.keys() & now.keys():
            key = next(part for part in reversed(place) if isinstance(part, str))
            name = f"{self.path}.{self._ALIASES.get(key, key)}"
            # A scheduler's rates are copies of its optimizer's, so one permission serves both.
            allowed = key == "base_lrs" and changes.allows_any("lr")
            if "_last_lr" not in place and changes.accept(name, before[place], now[place], allowed):
                self._override(state, place, before, now)

    def _override(self, state: Any, place: Path, before: Any, now: Any) -> None:
        if place[-1] == "lr" and (*place[:-1], "initial_lr") in before:
            return  # a scheduler has moved it; it follows initial_lr, below
        if place[-1] in ("lr", "initial_lr") and before[place]:
            rate = (*place[:-1], "lr")
            _assign(state, rate, _look_up(state, rate) * now[place] / before[place])
        if place[-1] != "lr" or not before[place]:
            _assign(state, place, now[place])


def _look_up(tree: Any, place: Path) -> Any:
    for part in place:
        tree = tree[part]
    return tree


def _assign(tree: Any, place: Path, value: Any) -> None:
    holder, key = _look_up(tree, place[:-1]), place[-1]
    if isinstance(holder, tuple):
        _assign(tree, place[:-1], (*holder[:key], value, *holder[key + 1 :]))
    elif isinstance(holder[key], torch.Tensor):
        holder[key].fill_(value)
    else:
        holder[key] = value


class Optimizer(Configured):
    def __init__(self, source: torch.optim.Optimizer, path: str) -> None:
        super().__init__(source, path)
        self._spent: tuple[weakref.ref[torch.Tensor], int] | None = None
        self._order: dict[str, int] = {}
        this = weakref.ref(self)

        def after_step(*_: object) -> None:
            if entry := this():
                entry._note_spent()

        if hasattr(source, "_optimizer_step_post_hooks"):
            weakref.finalize(self, source.register_step_post_hook(after_step).remove)

    def _parameters(self) -> Iterator[torch.Tensor]:
        for group in self.source.param_groups:
            yield from group["params"]

    def meet(self, entries: list[Entry]) -> None:
        """Moments are stored by position, and a list made from a set differs in each process."""
        known = {
            identity: f"{entry.path}.{name}"
            for entry in entries
            if isinstance(entry, Module)
            for identity, name in entry.parameter_names().items()
        }
        names = [known.get(id(p)) or str(p.size()) for p in self._parameters()]
        self._order = {
            "listed": zlib.crc32(ascii(names).encode()),
            "sorted": zlib.crc32(ascii(sorted(names)).encode()),
        }

    def _first_gradient(self) -> torch.Tensor | None:
        return next((p.grad for p in self._parameters() if p.grad is not None), None)

    def _note_spent(self) -> None:
        gradient = self._first_gradient()
        self._spent = None if gradient is None else (weakref.ref(gradient), gradient._version)

    def _pending_gradients(self) -> dict[int, torch.Tensor]:
        """Those that have accumulated since the optimizer last stepped."""
        first = self._first_gradient()
        if (
            first is None
            or self._spent
            and self._spent[0]() is first
            and self._spent[1] == first._version
        ):
            return {}
        pending = {i: p.grad for i, p in enumerate(self._parameters()) if p.grad is not None}
        dense = all(gradient.layout == torch.strided for gradient in pending.values())
        # Zeroed ones are left out, where this rank alone can tell that they are.
        if dense and not is_distributed(first) and not any(g.any() for g in pending.values()):
            return {}
        return pending

    def arguments(self) -> Any:
        groups = self.source.param_groups
        skipped = ("params", "param_names")
        return {"param_groups": [{k: v for k, v in g.items() if k not in skipped} for g in groups]}

    def _like_parameters(self) -> dict[int, Like]:
        return {index: Like(parameter) for index, parameter in enumerate(self._parameters())}

    def destination(self) -> Any:
        # Moments that exist are filled in place: a CUDA graph may hold their addresses.
        places: dict[int, Any] = self._like_parameters()
        for index, parameter in enumerate(self._parameters()):
            moments = getattr(self.source, "state", {}).get(parameter, {})
            shapes = (parameter.shape, ())
            if moments and all(torch.is_tensor(m) and m.shape in shapes for m in moments.values()):
                places[index] = dict(moments)
        return {"state": places}

    def notes(self) -> dict[str, Any]:
        stepped = getattr(self.source, "_opt_called", False)
        own = {"gradients": self._pending_gradients(), "stepped": stepped, "order": self._order}
        return super().notes() | own

    def notes_destination(self) -> Any:
        return {"gradients": self._like_parameters()}

    def review(self, state: Any, notes: dict[str, Any], changes: Changes) -> None:
        if not isinstance(state, dict):
            return  # put() will refuse it
        ours, theirs = (
            [len(group["params"]) for group in groups]
            for groups in (
                self.source.param_groups,
                state.get("param_groups", self.source.param_groups),
            )
        )
        if ours != theirs:
            raise mismatch(
                f'"{self.path}" has other parameters than in the checkpoint',
                [f"its groups hold {ours}, and held {theirs}"],
                "build it as before, or use another directory",
            )
        order = notes.get("order", self._order)
        if order != self._order and order["sorted"] == self._order["sorted"]:
            raise mismatch(
                f'"{self.path}" has other parameters than in the checkpoint',
                ["they are in another order"],
                "list them as before, and never by way of a set",
            )
        super().review(state, notes, changes)

    def put(self, state: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Optimizer.load_state_dict currently casts")
            self.source.load_state_dict(state)
        # That casts each moment to its parameter's type, which would round the more precise ones.
        for index, parameter in enumerate(self._parameters()):
            loaded = self.source.state.get(parameter, {})
            for key, stored in state.get("state", {}).get(index, {}).items():
                cast = loaded.get(key)
                if torch.is_tensor(stored) and torch.is_tensor(cast) and cast.dtype != stored.dtype:
                    loaded[key] = stored.to(cast.device)

    def put_notes(self, notes: dict[str, Any]) -> None:
        if notes.get("stepped"):  # or a scheduler warns that it has stepped first
            self.source._opt_called = True
        for index, parameter in enumerate(self._parameters()):
            if (gradient := notes.get("gradients", {}).get(index)) is not None:
                parameter.grad = gradient.to(parameter.device)

    def replicated_addresses(self, known: set[int]) -> set[int]:
        # Optimizers from elsewhere may spread their state over the ranks.
        if not known or not type(self.source).__module__.startswith("torch.optim."):
            return set()
        return {
            _address(value)
            for parameter, moments in self.source.state.items()
            if _address(parameter) in known
            for value in moments.values()
        } - {0}


def adapt(value: Any, path: str) -> Entry | None:
    if isinstance(value, torch.nn.Module):
        return Module(value, path)
    if isinstance(value, torch.optim.Optimizer):
        return Optimizer(value, path)
    if isinstance(value, torch.optim.lr_scheduler.LRScheduler | torch.amp.GradScaler):
        return Configured(value, path)
    if isinstance(value, torch.utils.data.DataLoader) and not hasattr(value, "state_dict"):
        raise UsageError(
            f'"{path}" is torch\'s DataLoader, which cannot resume; use reprieve.torch.DataLoader'
        )
    return None
