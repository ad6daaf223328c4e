"""The forward method of a mixture's experts, which Transformers stores as two stacks of matrices."""

from typing import Any

import torch

from ._forward import Forward, is_observed, may_compile, needs_gradient
from ._freed import FreedWeight
from ._packing import sizes
from ._weight import Router, Weight, is_dense, is_plain


def has_experts_interface(module: torch.nn.Module) -> bool:
    """Whether Transformers may swap its forward for another, and so has described it by attributes."""
    home = getattr(type(module).forward, "__globals__", {}).get("__name__")
    return home == "transformers.integrations.moe" and not getattr(module, "_is_expert_parallel", False)


class ExpertsForward(Forward):
    def __init__(self, module: Any, router: Router) -> None:
        self.gated = getattr(module, "has_gate", True)
        names = ("gate_up_proj" if self.gated else "up_proj", "down_proj")
        super().__init__(
            module, [Weight(module, name, f"{name}_bias", not module.is_transposed, router) for name in names]
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 3 or kwargs or not self._serves(*args):
            return self.original(*args, **kwargs)
        module: Any = self.module
        (x, chosen, shares), (up, down) = args, self.weights
        # One past the last expert stands for none.
        routes = torch.where(chosen == up.tensor.shape[0], -1, chosen).int().contiguous()
        hidden = self._project(up, x, routes)
        out = self._project(down, module._apply_gate(hidden) if self.gated else module.act_fn(hidden), routes)
        if getattr(module, "has_post_expert_norm", False):
            out = module._apply_post_expert_norm(out.flatten(0, 1), chosen.flatten()).view_as(out)
        return (out * shares.unsqueeze(-1)).sum(1).to(x.dtype)

    def _serves(self, x: Any, chosen: Any, shares: Any) -> bool:
        parameters = self.module._parameters
        if not all(type(one) is torch.Tensor and one.ndim == 2 for one in (x, chosen, shares)) or chosen.numel() == 0:
            return False
        if torch.compiler.is_compiling():
            return may_compile(x, self.weights[0].tensor, shares, *parameters.values())
        return (
            is_plain(x)
            and is_plain(chosen)
            and not needs_gradient(x, shares, *parameters.values())
            and not is_observed()
            and all(self._is_ready(weight, weight.tensor, x) for weight in self.weights)
        )

    @staticmethod
    def _is_ready(weight: Weight, tensor: Any, x: torch.Tensor) -> bool:
        if not is_dense(tensor, 3) or tensor.dtype is not x.dtype:
            weight.forget()
            return False
        form = weight.form(tensor)
        return bool(form.routes) and weight.current(tensor, form) is not None

    def _project(self, weight: Weight, x: torch.Tensor, routes: torch.Tensor) -> Any:
        bias = self.module._parameters.get(weight.bias)
        if torch.compiler.is_compiling():
            return self.traced(weight, x, bias, routes)
        return self.product(x, weight.tensor, bias, routes)

    def product(self, x: torch.Tensor, weight: Any, bias: Any, routes: Any, readers: int = 0) -> torch.Tensor:
        own = self.weights[x.ndim - 2]  # The second gets a row for each route.
        weight = own.tensor if weight is None else weight
        n, k = sizes(weight, own.rows_are_outputs)
        fits = x.shape == (*routes.shape[: x.ndim - 1], k) and (bias is None or bias.shape == (weight.shape[0], n))
        form = own.form(weight) if fits and is_dense(weight, 3) and weight.dtype is x.dtype else None
        if form and form.routes and (packed := own.current(weight, form, readers)):
            offsets = None if bias is None else bias.to(x.dtype).contiguous()
            return own.multiply(x, packed, offsets, torch.get_num_threads(), routes.contiguous())
        stack = weight.values() if type(weight) is FreedWeight else weight
        out = x.new_zeros(*routes.shape, n)
        for expert in routes[routes >= 0].unique().tolist():
            places = torch.where(routes == expert)
            matrix = stack[expert] if own.rows_are_outputs else stack[expert].T
            out[places] = torch.nn.functional.linear(
                x[places[: x.ndim - 1]], matrix, None if bias is None else bias[expert]
            )
        return out
