"""What the forward methods of accelerated modules share, and the custom op through which torch.compile calls them."""

import copy
import functools
import weakref
from typing import Any

import torch
from torch.autograd import forward_ad

from ._freed import FreedWeight
from ._packing import sizes
from ._weight import Weight

_by_handle: "weakref.WeakValueDictionary[int, Forward]" = weakref.WeakValueDictionary()


def is_observed() -> bool:
    """Whether a tracer, a transform or a mode needs to see PyTorch's own op."""
    return bool(
        torch.is_autocast_enabled("cpu")
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or forward_ad._current_level >= 0
    )


def needs_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def may_compile(x: Any, weight: Any, *others: torch.Tensor | None) -> bool:
    """Whether the graph that is being traced may hold the custom op. An exported one must run without this process."""
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and weight is not None
        and x.is_cpu
        and x.dtype == weight.dtype
        and not torch.compiler.is_exporting()
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and not needs_gradient(x, weight, *others)
    )


def _with_parameters(module: torch.nn.Module, others: dict[str, torch.Tensor]) -> torch.nn.Module:
    twin = copy.copy(module)
    vars(twin)["_parameters"] = module._parameters | others
    return twin


class Forward:
    """Set as a module's `forward` instance attribute, where it overrides the class's method."""

    def __init__(self, module: torch.nn.Module, weights: list[Weight]) -> None:
        self.module = module
        self.weights = weights
        self.frees = False
        self.awaits_call = False  # A parent reads the weight itself, and has not called the module so far.
        self.tied: list[Forward] = []  # They are put in and taken out with this one.
        # A tensor, so that one compiled graph serves all layers that are alike.
        self.handle = torch.tensor(id(self), device="cpu")
        _by_handle[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle of the model is an ordinary one, and loads without tftune.
        return functools.partial, (type(self.module).forward, self.module)

    def original(self, *args: Any, **kwargs: Any) -> Any:
        """The module's own forward. A freed weight is unpacked for it."""
        module = self.module
        if self.frees:
            freed = {name: one.values() for name, one in module._parameters.items() if type(one) is FreedWeight}
            module = _with_parameters(module, freed)
        return type(module).forward(module, *args, **kwargs)

    def traced(self, weight: Weight, x: torch.Tensor, bias: Any, routes: torch.Tensor | None = None) -> Any:
        """The product as a node of torch.compile's graph. A freed weight is no input of it."""
        tensor = weight.tensor
        n = sizes(tensor, weight.rows_are_outputs)[0]
        return torch.ops.tftune.product(
            x, None if type(tensor) is FreedWeight else tensor, bias, routes, self.handle, n
        )

    def product(self, x: torch.Tensor, weight: Any, bias: Any, routes: Any, readers: int) -> torch.Tensor:
        """Runs that node. `readers` counts the references to the weight that the call itself holds."""
        raise NotImplementedError


class TiedEmbedding(Forward):
    """For an embedding that shares its weight with a layer.

    A kernel of torch.compile's would ask for a writable pointer to the weight, so that the layer's packed copy would be
    outdated at every call. PyTorch's own op only reads it.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        weight: Any = self.module.weight
        if torch.compiler.is_compiling() and len(args) == 1 and not kwargs and may_compile(weight, weight):
            return torch.ops.tftune.product(weight, None, None, args[0], self.handle, weight.shape[1])
        return self.original(*args, **kwargs)

    def product(self, x: torch.Tensor, weight: Any, bias: Any, routes: Any, readers: int) -> Any:
        return type(self.module).forward(_with_parameters(self.module, {"weight": x}), routes)


def take_out(forwards: list[Forward]) -> None:
    """Gives modules their own forward and their freed weights back. If it cannot, it changes nothing."""
    freed = [weight for one in forwards for weight in one.weights if type(weight.tensor) is FreedWeight]
    for weight in freed:
        weight.tensor.require_exact()
    for weight in freed:
        weight.module._parameters[weight.name] = weight.tensor.original()
    for one in [*forwards, *(tied for layer in forwards for tied in layer.tied)]:
        if vars(one.module).get("forward") is one:
            del one.module.forward


def _product(x: torch.Tensor, weight: Any, bias: Any, routes: Any, handle: torch.Tensor, _: int) -> torch.Tensor:
    forward = _by_handle[int(handle.item())]
    # The dispatcher refers to the weight as often as to the handle.
    return forward.product(x, weight, bias, routes, 0 if weight is None else handle._use_count() - 1)


def _fake_product(x: torch.Tensor, _: Any, __: Any, routes: Any, ___: torch.Tensor, n: int) -> torch.Tensor:
    return x.new_empty(*(x.shape[:-1] if routes is None else routes.shape), n)


_library: Any = torch.library.Library("tftune", "DEF")
_library.define("product(Tensor x, Tensor? weight, Tensor? bias, Tensor? routes, Tensor handle, SymInt n) -> Tensor")
_library.impl("product", _product, "CPU")
torch.library.register_fake("tftune::product", _fake_product, lib=_library)
