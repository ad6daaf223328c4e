"""DTensors, as FSDP2 makes them: each process holds a shard. Any other tensor is its own shard."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch


def _module() -> Any:
    """None until the program imports it, which is slow."""
    return sys.modules.get("torch.distributed.tensor")


def is_sharded(tensor: object) -> bool:
    return type(tensor) is getattr(_module(), "DTensor", None)


def local(tensor: Any) -> torch.Tensor:
    """This process's shard, in place. Gradients must be off."""
    shard: torch.Tensor = tensor.to_local() if is_sharded(tensor) else tensor
    return shard


def sharded_like(parameter: Any, tensor: Any) -> Any:
    """A gradient or a moment of a sharded parameter, with the same elements in this process."""
    if not is_sharded(tensor) or any(one.is_partial() for one in parameter.placements):
        raise TypeError(
            "tftune's Adam takes a DTensor that is sharded or replicated, with DTensors as its gradient and moments; "
            f"got {parameter.placements} and a {type(tensor).__name__}"
        )
    if tensor.placements == parameter.placements:
        return tensor
    return tensor.redistribute(parameter.device_mesh, parameter.placements)


def with_shard(parameter: Any, shard: torch.Tensor) -> Any:
    """A DTensor that is sharded like the parameter. from_local would move an offloaded shard to the mesh's device."""
    whole = torch.empty_like(parameter, dtype=shard.dtype)
    local(whole).set_(shard)
    return whole


def whole_norm(gradients: Iterable[Any]) -> float:
    """The 2-norm over all processes, each of which must call this. A replicated element counts once."""
    squares: dict[Any, float] = defaultdict(float)
    for one in gradients:
        sharding = (one.device_mesh, one.placements) if is_sharded(one) else None
        squares[sharding] += torch.linalg.vector_norm(local(one), dtype=torch.float32).item() ** 2
    total, module = squares.pop(None, 0.0), _module()
    for (mesh, placements), part in squares.items():
        summed = [one if one.is_replicate() else module.Partial() for one in placements]
        total += module.DTensor.from_local(torch.tensor(part, dtype=torch.float64), mesh, summed).full_tensor().item()
    return math.sqrt(total)
