"""One weight of an accelerated module, and its packed copy, which follows the weight's changes."""

from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native
from .._arrays import Placed
from . import _watch
from ._freed import FreedWeight
from ._packing import OWN_FORMATS, Packed, fitting_format, pack, placed, sizes
from ._routes import Race, Route

# Packing takes as long as several calls, so a weight that has changed must first stay the same for this many.
_CALLS_BEFORE_REPACKING = 4


@dataclass
class Router:
    """What the layers of one model share."""

    context: _native.Context
    routes: tuple[Route, ...]
    format: str | None  # To quantise to.
    keep_weights: bool
    # By n, k, the class of m, the threads, the format, the weight's order and the routes that are open.
    races: dict[tuple[int, int, int, int, str, bool, tuple[Route, ...]], Race] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Form:
    """What follows from a weight's shape and type."""

    n: int
    k: int
    elements: int
    dtype: torch.dtype
    format: str
    routes: tuple[Route, ...]  # Empty if the caller's routes leave none for it.
    without_packing: tuple[Route, ...]

    @property
    def is_quantised(self) -> bool:
        return self.format != OWN_FORMATS[self.dtype]


@dataclass(slots=True)
class _Copy:
    """The packed copy of one view of a sealed storage. Until it is packed, `calls` counts the calls so far."""

    of: tuple[object, ...]
    calls: int = 0
    packed: Packed | None = None


def is_plain(tensor: Any) -> bool:
    """Whether it is values in host memory, and nothing more."""
    return bool(
        (type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not tensor.is_neg()
    )


def is_dense(weight: Any, ndim: int) -> bool:
    if not (type(weight) is FreedWeight or (is_plain(weight) and weight.dtype in OWN_FORMATS)):
        return False
    return bool(weight.ndim == ndim and weight.numel() > 0 and weight.is_contiguous())


class Weight:
    """A matrix, or for experts a stack of them."""

    def __init__(self, module: torch.nn.Module, name: str, bias: str, rows_are_outputs: bool, router: Router) -> None:
        self.module, self.name, self.bias = module, name, bias
        self.rows_are_outputs = rows_are_outputs
        self.router = router
        self.unpacked_because = ""
        self._copy: _Copy | None = None
        self._checksums: _watch.Checksums | None = None

    @property
    def tensor(self) -> Any:
        return self.module._parameters.get(self.name)

    @property
    def packed(self) -> Packed | None:
        tensor, copy = self.tensor, self._copy
        return tensor.packed if type(tensor) is FreedWeight else copy.packed if copy else None

    def form(self, tensor: torch.Tensor) -> Form:
        router = self.router
        n, k = sizes(tensor, self.rows_are_outputs)
        format = fitting_format(router.format, tensor.dtype, k)
        closed: tuple[Route, ...]
        if format == "f32":
            # gemm reads a matrix in place almost as fast, so one copy of it is the original.
            closed = () if router.keep_weights else ("packed",)
        elif format != OWN_FORMATS[tensor.dtype] or type(tensor) is FreedWeight or tensor.ndim > 2:
            closed = ("torch", "direct")
        else:
            closed = ("direct",)
        routes = tuple(route for route in router.routes if route not in closed)
        if format == "f32":
            routes = () if tensor.ndim > 2 else routes or ("direct",)
        others: tuple[Route, ...] = tuple(route for route in routes if route != "packed") or ("torch",)
        return Form(n, k, tensor.numel(), tensor.dtype, format, routes, others)

    def current(self, tensor: torch.Tensor, form: Form, readers: int = 0, at_once: bool = False) -> Packed | None:
        """The packed copy of what the tensor holds now, if there is one yet."""
        if type(tensor) is FreedWeight:
            return tensor.packed
        seal: object = _watch.seal(tensor, readers)
        if seal is _watch.FOREIGN and form.is_quantised and tensor.is_shared():
            at_once |= self._checksums is None  # Moving to shared memory is no change.
            if self._checksums is None or not self._checksums.match(tensor):
                self._checksums = _watch.Checksums(tensor)
            seal = self._checksums
        elif type(seal) is _watch.Unwatchable:
            self._copy, self.unpacked_because = None, seal.reason
            return None
        copy, view = self._copy, (seal, tensor.storage_offset(), form)
        if copy is None or copy.of != view:
            self._copy = copy = _Copy(view)
            self.unpacked_because = "it has just changed"
        if copy.packed is None:
            copy.calls += 1
            if at_once or copy.calls > _CALLS_BEFORE_REPACKING:
                if type(seal) is _watch.Checksums:
                    seal.complete()
                copy.packed = pack(self.router.context, tensor, self.rows_are_outputs, form.format)
                self.unpacked_because = ""
        return copy.packed

    def forget(self) -> None:
        self._copy = None

    def multiply(self, x: torch.Tensor, w: Packed | Placed, bias: Any, threads: int, routes: Any = None) -> Any:
        """x has a row for each token, or for each route."""
        if x.dtype is torch.float16:
            return self.multiply(x.float(), w, bias if bias is None else bias.float(), threads, routes).half()
        # These are what placed() gives. With caches cold after a product, each call of a function counts.
        context, x, size = self.router.context, x.contiguous(), x.itemsize
        source = x, x.data_ptr(), size, x.shape, ()
        offsets = None if bias is None else (bias, bias.data_ptr(), size, bias.shape, ())
        if isinstance(w, _native.Weights):
            chosen = None if routes is None else placed(routes)
            return _native.matmul(context, source, w, offsets, None, chosen, None, threads)
        return _native.gemm(context, source, w, offsets, None, 1.0, 0.0, None, threads)
