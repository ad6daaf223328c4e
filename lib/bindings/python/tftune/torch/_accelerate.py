"""Puts tftune's forward into a model's linear layers and experts, and takes it out again."""

import functools
import warnings
from collections import Counter
from collections.abc import Collection
from os import PathLike
from typing import cast

import numpy as np
import torch

from .. import _native
from .._context import Context
from .._formats import format_name, quantize
from .._process import private_file_mappings
from . import _watch
from ._experts import ExpertsForward, has_experts_interface
from ._forward import Forward, TiedEmbedding, take_out
from ._freed import FreedWeight
from ._layer import LayerForward, weight_order
from ._packing import OWN_FORMATS, pack
from ._parents import read_by_parents
from ._report import Acceleration
from ._routes import ROUTES, Route
from ._weight import Router, Weight, is_dense, is_plain


def _has_other_forward(module: torch.nn.Module) -> bool:
    forward = vars(module).get("forward")
    copied = isinstance(forward, functools.partial) and forward.func is type(module).forward
    return not (forward is None or copied or isinstance(forward, Forward))


def _objection(weight: Weight, ndim: int) -> str:
    tensor = weight.tensor
    if tensor is not None and not (tensor.dtype in OWN_FORMATS and tensor.is_cpu):
        return f"its weight is {tensor.dtype} on {tensor.device}, not float32, bfloat16 or float16 on the CPU"
    if not is_dense(tensor, ndim):
        return "its weight is not a plain, contiguous parameter"
    form = weight.form(tensor)
    if form.routes and (form.routes != ("torch",) or form.routes == weight.router.routes):
        return ""
    return 'fp32 experts need weights=, such as "bf16"' if form.format == "f32" else 'it needs the route "packed"'


def _forward_for(module: torch.nn.Module, router: Router) -> Forward | str | None:
    """Or why the module is left as it is; None if it is no linear layer and holds no experts."""
    forward: Forward
    if (order := weight_order(module)) is not None:
        forward, ndim = LayerForward(module, order, router), 2
    elif has_experts_interface(module):
        forward, ndim = ExpertsForward(module, router), 3
    elif isinstance(module, torch.nn.Linear):
        return "its output is not computed by nn.Linear.forward"
    elif "Expert" in type(module).__name__ and any(one.ndim > 1 for one in module.parameters(recurse=False)):
        return "its experts are not computed through Transformers' experts interface"
    else:
        return None
    if _has_other_forward(module):
        return "its forward has been replaced"
    return next(filter(None, (_objection(weight, ndim) for weight in forward.weights)), forward)


def _why_no_change(weights: list[Weight], skipped: dict[str, str]) -> str:
    """Empty if some layer may take a route of tftune's."""
    if not weights:
        reasons = [f"{count} left to PyTorch: {reason}" for reason, count in Counter(skipped.values()).items()]
        return "; ".join(reasons) or "the model has no nn.Linear layer, and no Conv1D layer or experts of Transformers"
    if all(one.unpacked_because and one.form(one.tensor).without_packing == ("torch",) for one in weights):
        return f"no weight can be packed now: {weights[0].unpacked_because}"
    if torch.are_deterministic_algorithms_enabled() and all(len(one.form(one.tensor).routes) > 1 for one in weights):
        return 'under torch.use_deterministic_algorithms(True) routes are not timed; name one, as routes=["packed"]'
    return ""


def _install(model: torch.nn.Module, layers: dict[str, Forward], router: Router) -> int:
    """Returns the bytes that were moved out of a mapped file. If a weight cannot be quantised, no layer has changed."""
    uses = Counter(id(one) for module in model.modules() for one in module._parameters.values())
    moved, freed, mappings = 0, [], private_file_mappings()
    for name, layer in layers.items():
        for weight in layer.weights:
            form = weight.form(weight.tensor)
            if "packed" not in form.routes:
                continue
            try:
                if layer.awaits_call:
                    moved += _watch.unmap(weight.tensor, mappings)
                elif router.keep_weights or uses[id(weight.tensor)] > 1:
                    moved += _watch.unmap(weight.tensor, mappings)
                    weight.current(weight.tensor, form, at_once=True)
                else:
                    layer.frees = True
                    packed = pack(router.context, weight.tensor, weight.rows_are_outputs, form.format)
                    freed.append(
                        (weight, FreedWeight(weight.tensor, cast(_native.Weights, packed), weight.rows_are_outputs))
                    )
            except ValueError as error:
                raise ValueError(f"accelerate: {name}.{weight.name}: {error}") from None
    for weight, stand_in in freed:
        weight.module._parameters[weight.name] = stand_in
    embeddings = [one for one in model.modules() if isinstance(one, torch.nn.Embedding) and one.max_norm is None]
    for layer in layers.values():
        tied = (one for one in embeddings if one._parameters.get("weight") is layer.weights[0].tensor)
        layer.tied = [TiedEmbedding(one, []) for one in tied if not _has_other_forward(one)]
        for forward in (layer, *layer.tied):
            forward.module.forward = forward
    if freed:  # A file stays in memory as long as any tensor is mapped from it.
        moved += sum(_watch.unmap(one, mappings) for one in model.parameters() if is_plain(one))
    return moved


def accelerate(
    model: torch.nn.Module,
    profile: str | PathLike[str] | None = None,
    *,
    context: Context | None = None,
    routes: Collection[Route] = ROUTES,
    weights: str | None = None,
    keep_weights: bool = True,
) -> Acceleration:
    """Changes the model in place, so that its linear layers and experts take the fastest of `routes`.

    The first calls of each shape try the routes in turn: "torch", "direct" (tftune on an fp32 weight in place) and
    "packed" (on a copy, which doubles the weight's memory). With a single route nothing is timed. Calls that need
    autograd, or that use another device, are not accelerated. A weight that changes is packed again.

    `weights` quantises the packed copies to a format such as "q8_0" or "q4_k". `keep_weights=False` frees the original
    of each packed weight. If no layer can be accelerated, a UserWarning says why.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate: model must be a torch.nn.Module; got {type(model).__name__}")
    if not routes or not set(routes) <= set(ROUTES):
        raise ValueError(f"accelerate: routes must be a list of some of {ROUTES}; got {routes!r}")
    if profile is not None and context is not None:
        raise ValueError("accelerate: give a profile or a context, which has its own")
    if weights is not None:
        weights = format_name("accelerate: weights", weights)
        quantize(np.empty((1, 0), np.float32), weights)  # Raises for a format that it cannot write.
        if "packed" not in routes:
            raise ValueError('accelerate: weights= needs the route "packed"')
    chosen = tuple(route for route in ROUTES if route in routes)
    router = Router((context or Context(profile))._native, chosen, weights, keep_weights)

    restore(model)
    found = {name: _forward_for(module, router) for name, module in model.named_modules()}
    layers = {name: one for name, one in found.items() if isinstance(one, Forward)}
    skipped = {name: one for name, one in found.items() if isinstance(one, str)}
    read = read_by_parents(model)
    for layer in layers.values():
        layer.awaits_call = isinstance(layer, LayerForward) and layer.module in read
    report = Acceleration(router, layers, skipped, _install(model, layers, router))
    if reason := _why_no_change([weight for name in report.layers for weight in layers[name].weights], report.skipped):
        warnings.warn(f"accelerate has no effect: {reason}", stacklevel=2)
    return report


def restore(model: torch.nn.Module) -> None:
    """Undoes `accelerate` for every layer of the model."""
    take_out([one for module in model.modules() if isinstance(one := vars(module).get("forward"), Forward)])
    for module in model.modules():
        if not _has_other_forward(module):  # A copy of an accelerated model has a stand-in.
            vars(module).pop("forward", None)
