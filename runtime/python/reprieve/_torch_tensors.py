"""torch's tensors, distributed or not, in a tree."""

import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import _reprieve
import torch
from _reprieve import GpuError, MismatchError

from reprieve import _generators
from reprieve._tree import NO_GPU, U8, Decoder, Encoder, Like, Node, covers, unsavable

if TYPE_CHECKING:
    from _reprieve import Sharing

# In the order of reprieve_dtype.
_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32),
    *(torch.uint64, torch.int64, torch.float8_e4m3fn, torch.float8_e5m2, torch.float16),
    *(torch.bfloat16, torch.float32, torch.float64),
)
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_Tensor = torch.Tensor


def is_distributed(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def _dtype_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise MismatchError(f"the checkpoint holds the type {name}, which this torch lacks")
    return dtype


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _is_ready(tensor: torch.Tensor) -> bool:
    """Whether its memory is just what the file holds."""
    return tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()


def _is_within_reach(coder: Encoder | Decoder, tensor: torch.Tensor) -> bool:
    """Whether the runtime can take it from its GPU. Other devices' tensors go through the CPU."""
    if not tensor.is_cuda or torch.version.hip:
        return False
    if coder.gpu is None:
        coder.gpu = _generators.cuda_device = gpu = tensor.device.index
        # What torch has held before, it may take again.
        spared = torch.cuda.max_memory_reserved(gpu) - torch.cuda.memory_reserved(gpu)
        try:
            _reprieve.use_stream(gpu, torch.cuda.current_stream(gpu).cuda_stream, spared)
        except (GpuError, _reprieve.UsageError) as error:
            coder.gpu = NO_GPU
            warnings.warn(f"GPU tensors are copied through the CPU, slowly: {error}", stacklevel=1)
    return tensor.device.index == coder.gpu


def _local_part(tensor: Any, path: str) -> tuple[torch.Tensor, "Sharing"]:
    mesh, copy, copies = tensor.device_mesh, 0, 1
    coordinate = mesh.get_coordinate()
    if coordinate is None or any(placement.is_partial() for placement in tensor.placements):
        raise unsavable(path, "it is a partial sum, or on other ranks; redistribute it")
    for axis, placement in enumerate(tensor.placements):
        if placement.is_replicate():
            copy, copies = copy * mesh.size(axis) + coordinate[axis], copies * mesh.size(axis)
    (chunk,) = tensor.__create_chunk_list__()
    local = tensor.detach().to_local()
    # An empty part may be given any place at all.
    offsets = tuple(chunk.offsets) if local.numel() else (0,) * tensor.ndim
    return local.reshape(chunk.sizes), (tuple(tensor.shape), offsets, copy, copies)


def _stored_form(
    tensor: torch.Tensor, sharing: "Sharing"
) -> tuple[int, int, tuple[int, ...], "Sharing"]:
    """A type that safetensors lacks is stored as bytes, along one more axis."""
    if tensor.dtype in _CODES:
        return tensor.data_ptr(), _CODES[tensor.dtype], tensor.shape, sharing
    if isinstance(sharing, tuple):
        sharing = ((*sharing[0], tensor.itemsize), (*sharing[1], 0), sharing[2], sharing[3])
    return tensor.data_ptr(), U8, (*tensor.shape, tensor.itemsize), sharing


def _staging_for(tensor: torch.Tensor) -> torch.Tensor:
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    _reprieve.prefer_huge_pages(staged.data_ptr(), staged.nbytes)
    return staged


def _unstage(staged: torch.Tensor, tensor: torch.Tensor) -> None:
    # Elements that share memory cannot be written to, so take one of each.
    one = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    # A transposing copy is several times as fast if it writes in the order of memory.
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    tensor.detach()[one].permute(axes).copy_(staged[one].permute(axes))


def _check_dense(tensor: torch.Tensor, path: str) -> None:
    if type(tensor) not in (_Tensor, torch.nn.Parameter):
        raise unsavable(path, f"it holds a {type(tensor).__name__}; use a plain tensor")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise unsavable(path, "it is sparse, quantized or nested; use dense tensors")
    if tensor.is_meta:
        raise unsavable(path, "it is on the meta device; materialize it first")


def _encode_any(encoder: Encoder, tensor: Any, path: str) -> Node:
    facts: dict[str, Any] = {}
    if isinstance(tensor, torch.nn.Parameter):
        facts["requires_grad"] = tensor.requires_grad
    if is_distributed(tensor):
        facts["shards"] = [getattr(placement, "dim", None) for placement in tensor.placements]
        tensor, sharing = _local_part(tensor, path)
    _check_dense(tensor, path)
    if "shards" not in facts:
        sharing = tensor.data_ptr() in encoder.replicated_addresses or covers(
            encoder.replicated_names, path
        )
    if tensor.dtype not in _CODES:
        facts["dtype"] = _name_of(tensor.dtype)
    if not tensor.is_cpu:
        facts["device"] = tensor.device.type
    # A contiguous copy on the GPU could run the job out of memory there.
    in_place = tensor.is_contiguous() and _is_within_reach(encoder, tensor)
    staged = tensor.detach() if in_place else tensor.detach().cpu()
    staged = staged.resolve_conj().resolve_neg()
    if not staged.is_contiguous():
        staged = _staging_for(staged).copy_(staged)
    if in_place:  # its memory may belong to another stream, and be freed before the pack has run
        staged.record_stream(torch.cuda.current_stream(staged.device))
    name = encoder.name_for(path)
    encoder.alive += (tensor, staged)
    encoder.tensors.append((name, *_stored_form(staged, sharing)))
    return ["torch.Tensor", name, bool(sharing), *([facts] if facts else [])]


def _encode_tensor(encoder: Encoder, tensor: torch.Tensor, path: str) -> Node:
    """The usual case, in as few calls as can be."""
    try:
        code, address, shape = _CODES[tensor.dtype], tensor.data_ptr(), tensor.shape
        usual = _is_ready(tensor)
    except (KeyError, RuntimeError):
        usual = False
    if not usual:
        return _encode_any(encoder, tensor, path)
    name = encoder.name_for(path)
    declared = encoder.replicated_names
    shared = address in encoder.replicated_addresses or bool(declared and covers(declared, path))
    encoder.alive.append(tensor)
    encoder.tensors.append((name, address, code, shape, shared))
    return ["torch.Tensor", name, shared]


def encoder_for(kind: type) -> Callable[[Encoder, Any, str], Node] | None:
    if issubclass(kind, _Tensor):
        return _encode_tensor if kind is _Tensor else _encode_any
    others: dict[type, Callable[[Encoder, Any, str], Node]] = {
        torch.Size: lambda encoder, size, path: ["torch.Size", list(size)],
        torch.dtype: lambda encoder, dtype, path: ["torch.dtype", _name_of(dtype)],
        torch.device: lambda encoder, device, path: ["torch.device", str(device)],
    }
    return others.get(kind)


def _device_for(kind: str, pattern: Any) -> torch.device | int | str:
    accelerator = kind != "cpu" and torch.accelerator.current_accelerator(True)
    if not accelerator or accelerator.type != kind:
        return "cpu"
    if isinstance(pattern, _Tensor) and pattern.device.type == kind:
        return pattern.device
    return _generators.cuda_device if kind == "cuda" else kind


def _allocate(decoder: Decoder, name: str, facts: dict[str, Any], pattern: Any) -> torch.Tensor:
    code, shape = decoder.describe(name)
    tensor: torch.Tensor
    dtype = _DTYPES[code]
    if "dtype" in facts:
        dtype, shape = _dtype_named(facts["dtype"]), shape[:-1]
    # Fused optimizers need each moment laid out as its parameter is.
    is_alike = (
        isinstance(pattern, _Tensor)
        and pattern.layout == torch.strided
        and shape
        and pattern.shape == shape
    )
    if is_distributed(pattern) and is_alike:
        tensor = torch.empty_like(pattern, dtype=dtype)
    elif is_distributed(pattern) and "shards" in facts:
        from torch.distributed.tensor import Replicate, Shard, empty

        placements = [Replicate() if dim is None else Shard(dim) for dim in facts["shards"]]
        tensor = empty(shape, dtype=dtype, device_mesh=pattern.device_mesh, placements=placements)
    else:
        device = _device_for("cpu" if decoder.on_cpu else facts.get("device", "cpu"), pattern)
        if is_alike:
            tensor = torch.empty_like(pattern, dtype=dtype, device=device)
        else:
            tensor = torch.empty(shape, dtype=dtype, device=device)
        if tensor.is_cpu:
            _reprieve.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    if "requires_grad" in facts:
        return torch.nn.Parameter(tensor, facts["requires_grad"])
    return tensor


def _want_any(decoder: Decoder, name: str, facts: dict[str, Any], tensor: torch.Tensor) -> None:
    stored = facts.get("dtype") or _name_of(_DTYPES[decoder.describe(name)[0]])
    if stored != _name_of(tensor.dtype):
        raise MismatchError(
            f'"{name}" has type {stored} in the checkpoint and {tensor.dtype} in the program'
        )
    local, sharing = _local_part(tensor, name) if is_distributed(tensor) else (tensor, False)
    _check_dense(local, name)
    staged = local
    is_plain = local.is_contiguous() and not local.is_neg() and not local.is_conj()
    if not (is_plain and (local.is_cpu or _is_within_reach(decoder, local))):
        staged = _staging_for(local)
        decoder.after_read.append(lambda: _unstage(staged, local))
    decoder.alive.append(staged)
    decoder.tensors.append((name, *_stored_form(staged, sharing)))


def _decode_tensor(decoder: Decoder, node: Node, into: Any, path: str) -> torch.Tensor:
    facts = node[3] if len(node) > 3 else None
    tensor: torch.Tensor = into
    if not isinstance(into, _Tensor):
        pattern = into.pattern if type(into) is Like else None
        tensor = _allocate(decoder, node[1], facts or {}, pattern)
    try:
        if not facts and type(tensor) is _Tensor and _is_ready(tensor):
            code = _CODES[tensor.dtype]
            decoder.tensors.append((node[1], tensor.data_ptr(), code, tensor.shape, False))
            decoder.alive.append(tensor)
            return tensor
    except (KeyError, RuntimeError):
        pass  # an unusual type or layout
    _want_any(decoder, node[1], facts or {}, tensor)
    return tensor


DECODERS: dict[str, Callable[[Decoder, Node, Any, str], Any]] = {
    "torch.Tensor": _decode_tensor,
    "torch.Size": lambda decoder, node, into, path: torch.Size(node[1]),
    "torch.dtype": lambda decoder, node, into, path: _dtype_named(node[1]),
    "torch.device": lambda decoder, node, into, path: torch.device(node[1]),
}
