"""What a checkpoint needs to know of DistributedDataParallel."""

from typing import Any

import torch
import torch.distributed as dist


class Buckets:
    """After its first step, DDP regroups gradients in the order in which they came. That decides
    the order of each sum, so above two ranks an exact resume needs the same groups at once."""

    def __init__(self, ddp: Any) -> None:
        self._ddp = ddp
        self._order: list[int] | None = None

    def _is_plain(self) -> bool:
        """Hooks may let replicas drift apart, or step an optimizer from within backward()."""
        ddp = self._ddp
        return hasattr(ddp, "reducer") and not ddp._comm_hooks and not ddp._use_python_reducer

    def replicated_parameters(self) -> list[torch.Tensor]:
        spans_all = self._ddp.process_group.size() == dist.get_world_size()
        return self._ddp._module_parameters if spans_all and self._is_plain() else []

    def _regroups(self) -> bool:
        ddp = self._ddp
        return (
            self._is_plain()
            and ddp.process_group.size() > 2
            and not (ddp.static_graph or ddp.find_unused_parameters)
            and not any(p._post_accumulate_grad_hooks for p in ddp._module_parameters)
        )

    def _regroup(self) -> bool:
        """Does now what the next forward() would."""
        if self._ddp.reducer._rebuild_buckets():
            self._ddp._has_rebuilt_buckets = True
        return bool(self._ddp._has_rebuilt_buckets)

    def order(self) -> list[int] | None:
        if self._order is None and self._regroups() and self._regroup():
            index = {p.data_ptr(): i for i, p in enumerate(self._ddp._module_parameters)}
            buckets = self._ddp.reducer._get_zeros_like_grad_buckets()
            self._order = [index[p.data_ptr()] for bucket in buckets for p in bucket.parameters()]
        return self._order

    def replay(self, order: list[int] | None) -> None:
        """Shows DDP gradients of zero in that order."""
        if not order or not self._regroups() or self._regroup():
            return
        parameters = self._ddp._module_parameters
        if sorted(order) != [i for i, p in enumerate(parameters) if p.requires_grad]:
            return
        self._ddp.reducer.prepare_for_forward()
        self._ddp.reducer.prepare_for_backward([])
        for index in order:
            torch.autograd.backward(parameters[index], torch.zeros_like(parameters[index]))
        for index in order:
            parameters[index].grad = None
        self._regroup()
        self._order = order
