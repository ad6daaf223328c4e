"""Adam and AdamW that step all their tensors in one parallel region.

They inherit PyTorch's arguments, groups and state, and replace only the step, so a state_dict is PyTorch's own.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch

from .. import _native
from .._context import Context
from ._layer import is_plain

_LACKING = ("amsgrad", "capturable", "differentiable")


@functools.cache
def _default_context() -> Context:
    return Context()


def _require_supported(group: dict[str, Any]) -> None:
    for option in _LACKING:
        if group.get(option):
            raise ValueError(f"tftune's Adam lacks {option}=True; use torch.optim for it")


def _require_plain(what: str, tensor: torch.Tensor) -> None:
    if not is_plain(tensor):
        raise TypeError(
            f"tftune's Adam takes dense float32 {what} on the CPU; "
            f"got a {type(tensor).__name__} of {tensor.dtype} and {tensor.layout} on {tensor.device}"
        )


def _same_order(tensor: torch.Tensor, like: torch.Tensor) -> bool:
    return bool(tensor.stride() == like.stride() or (tensor.is_contiguous() and like.is_contiguous()))


def _is_gapless(tensor: torch.Tensor) -> bool:
    return bool(
        tensor.is_contiguous() or tensor.permute(sorted(range(tensor.ndim), key=tensor.stride)[::-1]).is_contiguous()
    )


class Adam(torch.optim.Adam):
    """torch.optim.Adam for dense fp32 parameters on the CPU, on torch.get_num_threads() threads.

    amsgrad, capturable and differentiable are refused. `foreach` and `fused` only choose among PyTorch's
    implementations, and are kept for a state_dict that goes back to them. `context` gives the profile.
    """

    _context: Context | None = None  # The value in a copied or unpickled optimizer, which loses its context.

    def __init__(self, params: Any, *args: Any, context: Context | None = None, **options: Any) -> None:
        super().__init__(params, *args, **options)
        self._context = context
        # A GradScaler would otherwise leave the unscaling to the step.
        self._step_supports_amp_scaling = False

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _require_supported(self.defaults | param_group)
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            _require_supported(group)
        super().load_state_dict(state_dict)

    def _operands(self, parameter: torch.Tensor, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Parameter, gradient, m and v, dense and in the same element order. Each is copied only if necessary."""
        _require_plain("parameters", parameter)
        _require_plain("gradients", gradient)
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        others = gradient, state["exp_avg"], state["exp_avg_sq"]
        for tensor in others:
            _require_plain("moments", tensor)
            if tensor.shape != parameter.shape:
                raise ValueError(f"a parameter of {parameter.shape} has a gradient or a moment of {tensor.shape}")
        flat = parameter if _is_gapless(parameter) else parameter.contiguous()
        return flat, *(one if _same_order(one, flat) else torch.empty_like(flat).copy_(one) for one in others)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One step. If it raises, no parameter has changed."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            _uncompiled_step(self)
        return loss

    def _step(self) -> None:
        entries, stepped = [], []
        for group in self.param_groups:
            _require_supported(group)
            numbers = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
            lr, beta1, beta2, eps, decay = map(float, numbers)
            decoupled, maximize = bool(group["decoupled_weight_decay"]), bool(group["maximize"])
            settings = _native.AdamSettings(lr, beta1, beta2, eps, decay, decoupled, maximize)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    operands = p, g, m, v = self._operands(parameter, parameter.grad)
                    step = int(self.state[parameter]["step"]) + 1
                    entries.append((settings, step, p.numel(), p.data_ptr(), g.data_ptr(), m.data_ptr(), v.data_ptr()))
                    stepped.append((parameter, self.state[parameter], operands))
        if not stepped:
            return
        _native.step_tensors((self._context or _default_context())._native, entries, torch.get_num_threads())
        for parameter, state, (p, _, m, v) in stepped:
            if p is not parameter:
                parameter.copy_(p)
            state["exp_avg"], state["exp_avg_sq"] = m, v
        torch._foreach_add_([state["step"] for _, state, _ in stepped], 1)
        torch.autograd.graph.increment_version([parameter for parameter, _, _ in stepped])


# torch.compile cannot see writes through raw addresses.
_uncompiled_step: Callable[[Adam], None] = cast(Any, torch.compiler).disable(Adam._step)


class AdamW(Adam, torch.optim.AdamW):
    """torch.optim.AdamW, with the limits and the `context` of tftune's Adam."""
