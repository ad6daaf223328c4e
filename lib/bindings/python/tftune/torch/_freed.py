"""What a module holds in place of a weight that has been freed."""

from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _native
from .._formats import dequantize
from ._copy import copied
from ._packing import OWN_FORMATS, placed, sizes


def _refuse(change: object) -> NoReturn:
    raise RuntimeError(f"{change} would change a weight that accelerate(keep_weights=False) has freed; undo that first")


class _ReadOnly(torch.Tensor):
    """Gives its values to any op that only reads them. A write would not reach the packed copy, and so raises."""

    _values_of_view: torch.Tensor

    @staticmethod
    def __new__(cls: Any, like: torch.Tensor) -> Any:
        with torch.inference_mode(False):
            return torch.Tensor._make_wrapper_subclass(
                cls, like.shape, like.stride(), dtype=like.dtype, device=like.device
            )

    @staticmethod
    def _view(values: torch.Tensor) -> "_ReadOnly":
        view: _ReadOnly = _ReadOnly(values)
        view._values_of_view = values
        return view

    @classmethod
    def __torch_dispatch__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        formal = function._schema.arguments
        given = dict(zip((one.name for one in formal), args, strict=False)) | (kwargs or {})
        written = [given.get(one.name) for one in formal if one.alias_info and one.alias_info.is_write]
        if any(isinstance(one, _ReadOnly) for one in tree_leaves(written)):
            _refuse(function)
        args, kwargs = tree_map_only(_ReadOnly, lambda one: one.values(), (args, kwargs or {}))
        result = function(*args, **kwargs)
        return tree_map_only(torch.Tensor, cls._view, result) if function.is_view else result

    @property
    def data(self) -> torch.Tensor:
        return self._view(self.values())

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        if new is not self:
            _refuse("assigning to .data")

    def values(self) -> torch.Tensor:
        return self._values_of_view


class FreedWeight(_ReadOnly):
    """Stands in for a weight of which only the packed copy is left. It has the weight's shape, type and device."""

    packed: _native.Weights
    rows_are_outputs: bool
    was_trainable: bool
    _is_param = True

    @staticmethod
    def __new__(
        cls: type["FreedWeight"], weight: torch.Tensor, packed: _native.Weights, rows_are_outputs: bool
    ) -> "FreedWeight":
        freed: FreedWeight = _ReadOnly.__new__(cls, weight)
        freed.packed, freed.rows_are_outputs, freed.was_trainable = packed, rows_are_outputs, weight.requires_grad
        return freed

    def __repr__(self, **_: Any) -> str:
        return f"FreedWeight({self.packed.format}, shape={tuple(self.shape)}, dtype={self.dtype})"

    def values(self) -> torch.Tensor:
        """What the products multiply by."""
        n, k = sizes(self, self.rows_are_outputs)
        rows, format = self.numel() // k, self.packed.format
        blocks = torch.empty(rows * _native.weights_bytes(format, k), dtype=torch.uint8, device="cpu")
        _native.unpack_weights(self.packed, placed(blocks))
        own = format == OWN_FORMATS[self.dtype]
        flat = blocks.view(self.dtype) if own else torch.from_numpy(dequantize(blocks, format, rows, k)).to(self.dtype)
        stack = flat.view(*self.shape[:-2], n, k)
        return stack if self.rows_are_outputs else stack.mT.contiguous()

    def require_exact(self) -> None:
        if self.packed.format != OWN_FORMATS[self.dtype]:
            raise RuntimeError(
                f"accelerate(keep_weights=False) has freed the weights, and their {self.packed.format} copies cannot "
                "give them back; load the model again"
            )

    def original(self) -> torch.nn.Parameter:
        self.require_exact()
        with torch.inference_mode(False):
            return torch.nn.Parameter(copied(self.values()), self.was_trainable)

    def detach(self) -> torch.Tensor:
        """For state_dict. As an inference tensor the copy refuses writes, which would not reach the model."""
        self.require_exact()
        with torch.inference_mode():
            return self.values()

    def share_memory_(self) -> "FreedWeight":
        """Nothing writes to the packed copy, so forked processes share it as it is."""
        return self

    def __deepcopy__(self, _: object) -> torch.nn.Parameter:
        return self.original()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.original().__reduce_ex__(protocol)
