"""Adam and AdamW that step all their tensors in one parallel region.

They inherit PyTorch's arguments, groups and state, and replace only the step, so a state_dict is PyTorch's own.
"""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch

from .. import _native
from .._adam import PRECISIONS, norm_limit
from .._arrays import integer
from .._context import Context
from ._shards import is_sharded, local, sharded_like, whole_norm, with_shard
from ._weight import is_plain

_LACKING = ("capturable", "differentiable")
_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
_MASTER = "master_weight"
_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_PRECISIONS = {(getattr(torch, one), getattr(torch, other)): name for (one, other), name in PRECISIONS.items()}


@functools.cache
def _default_context() -> Context:
    return Context()


def _require_supported(group: dict[str, Any]) -> None:
    for option in _LACKING:
        if group.get(option):
            raise ValueError(f"tftune's Adam lacks {option}=True; use torch.optim for it")


def _require_plain(what: str, tensor: torch.Tensor, types: tuple[torch.dtype, ...]) -> None:
    if not (is_plain(tensor) and tensor.dtype in types):
        raise TypeError(
            f"tftune's Adam takes dense {what} of {' or '.join(map(str, types))} on the CPU; "
            f"got a {type(tensor).__name__} of {tensor.dtype} and {tensor.layout} on {tensor.device}"
        )


def _in_order_of(like: torch.Tensor, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """It is copied only if its type or the order of its elements differs."""
    if tensor.shape != like.shape:
        raise ValueError(f"a parameter of {like.shape} has a gradient or a moment of {tensor.shape}")
    same_order = tensor.stride() == like.stride() or (tensor.is_contiguous() and like.is_contiguous())
    return tensor if same_order and tensor.dtype is dtype else torch.empty_like(like, dtype=dtype).copy_(tensor)


def _is_gapless(tensor: torch.Tensor) -> bool:
    return bool(
        tensor.is_contiguous() or tensor.permute(sorted(range(tensor.ndim), key=tensor.stride)[::-1]).is_contiguous()
    )


class Adam(torch.optim.Adam):
    """torch.optim.Adam for dense fp32, bf16 and fp16 parameters on the CPU, on torch.get_num_threads() threads.

    Of a DTensor, such as FSDP2's, each process steps its own shard.

    A 16-bit parameter gets fp32 moments and an fp32 master copy. With `master_weights=False` a bf16 one gets neither:
    it and its bf16 moments are rounded stochastically, by `seed`.

    `max_grad_norm` clips the gradients of all groups to that norm as they are read, and skips a step whose gradients
    are not finite. `grad_norm` then has the last step's norm.

    capturable and differentiable are refused. `foreach` and `fused` only choose among PyTorch's implementations, and
    are kept for a state_dict that goes back to them. `context` gives the profile.
    """

    # The values in an unpickled optimizer that lacks them. A copy loses its context.
    _context: Context | None = None
    master_weights = True
    max_grad_norm: float | None = None
    seed = 0
    grad_norm: float | None = None

    def __init__(
        self,
        params: Any,
        *args: Any,
        master_weights: bool = True,
        max_grad_norm: float | None = None,
        seed: int = 0,
        context: Context | None = None,
        **options: Any,
    ) -> None:
        super().__init__(params, *args, **options)
        norm_limit("max_grad_norm", max_grad_norm)
        self.master_weights, self.max_grad_norm = master_weights, max_grad_norm
        self.seed, self._context = integer("seed", seed, 0, 2**64 - 1), context

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | {
            name: getattr(self, name) for name in ("master_weights", "max_grad_norm", "seed")
        }

    def _parameters(self) -> Iterator[torch.Tensor]:
        return (parameter for group in self.param_groups for parameter in group["params"])

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """Whether a GradScaler leaves the unscaling to the step. It cannot unscale fp16 gradients itself."""
        return any(parameter.dtype is torch.float16 for parameter in self._parameters())

    @_step_supports_amp_scaling.setter
    def _step_supports_amp_scaling(self, _: bool) -> None:
        """PyTorch sets it for `fused`."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _require_supported(self.defaults | param_group)
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            _require_supported(group)
        in_fp32: dict[torch.Tensor, dict[str, torch.Tensor]] = {}

        def set_aside(_: object, loaded: dict[str, Any]) -> None:
            """What PyTorch would cast to each parameter's type. A master copy that has no use is dropped."""
            state = loaded["state"] = dict(loaded["state"])
            keys = (key for group in loaded["param_groups"] for key in group["params"])
            for parameter, key in zip(self._parameters(), keys, strict=False):
                if key in state:
                    own = (*_MOMENTS, _MASTER) if self._has_master(parameter) else ()
                    in_fp32[parameter] = {name: state[key][name] for name in own if name in state[key]}
                    state[key] = {name: one for name, one in state[key].items() if name not in (*own, _MASTER)}

        def put_back(_: object) -> None:
            for parameter, saved in in_fp32.items():
                self.state[parameter] |= {name: one.to(parameter.device, torch.float32) for name, one in saved.items()}

        with (
            self.register_load_state_dict_pre_hook(set_aside),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _has_master(self, parameter: torch.Tensor) -> bool:
        return self.master_weights and parameter.dtype in _TYPES[1:]

    def _operands(self, parameter: torch.Tensor, gradient: torch.Tensor, amsgrad: bool) -> list[Any]:
        """The arrays of an AdamTypedUpdate, dense and in one order of elements. One that is absent is None."""
        shard, sharded = local(parameter), is_sharded(parameter)
        _require_plain("parameters", shard, _TYPES)
        _require_plain("gradients", gradient, (parameter.dtype,))
        mixed = self._has_master(parameter)
        if parameter.dtype is torch.float16 and not mixed:
            raise TypeError("tftune's Adam needs master_weights=True for float16, which cannot hold the second moment")
        state, dtype = self.state[parameter], torch.float32 if mixed else parameter.dtype
        flat = shard if _is_gapless(shard) else shard.contiguous()
        whole = parameter if sharded else flat  # The state is sharded too, as a distributed checkpoint expects.
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
        if mixed and _MASTER not in state:
            state[_MASTER] = whole.float()
        arrays = {}
        for name in (*_MOMENTS[: 3 if amsgrad else 2], *([_MASTER] if mixed else [])):
            if name not in state:
                state[name] = torch.zeros_like(whole, dtype=dtype)
            stored = local(sharded_like(parameter, state[name])) if sharded else state[name]
            _require_plain("moments", stored, _TYPES)
            arrays[name] = _in_order_of(flat, stored, dtype)
            if not sharded:
                state[name] = arrays[name]
            elif arrays[name] is not local(state[name]):
                state[name] = with_shard(parameter, arrays[name])
        m, v, max_v = map(arrays.get, _MOMENTS)
        g = _in_order_of(flat, gradient, parameter.dtype)
        return [arrays[_MASTER] if mixed else flat, g, m, v, max_v, flat if mixed else None]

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
        # A GradScaler sets found_inf and grad_scale for the length of a step.
        if getattr(self, "found_inf", None):
            return
        entries, stepped, gradients = [], [], []
        for group in self.param_groups:
            _require_supported(group)
            numbers = group["lr"], *group["betas"], group["eps"], group["weight_decay"]
            lr, beta1, beta2, eps, decay = map(float, numbers)
            decoupled, maximize = bool(group["decoupled_weight_decay"]), bool(group["maximize"])
            settings = _native.AdamSettings(lr, beta1, beta2, eps, decay, decoupled, maximize)
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    gradients.append(sharded_like(parameter, gradient) if is_sharded(parameter) else gradient)
                    arrays = self._operands(parameter, local(gradients[-1]), group["amsgrad"])
                    step = int(self.state[parameter]["step"]) + 1
                    extents = [(0, 0) if one is None else (one.data_ptr(), one.nbytes) for one in arrays]
                    entries.append((settings, step, _PRECISIONS[arrays[0].dtype, arrays[1].dtype], extents))
                    stepped.append((parameter, arrays))
        if not stepped:
            return
        loss_scale, limit = getattr(self, "grad_scale", None), norm_limit("max_grad_norm", self.max_grad_norm)
        scale = 1 if loss_scale is None else 1 / float(loss_scale)
        context = (self._context or _default_context())._native

        def run(scale: float, limit: float) -> float:
            options = _native.AdamStepOptions(scale, False, limit, self.seed, True)
            return _native.adam(context, entries, options, "cpu", {}, torch.get_num_threads())

        if not (limit and any(map(is_sharded, gradients))):
            norm = run(scale, limit)
        elif math.isfinite(norm := scale * whole_norm(gradients)):
            run(scale * min(1, limit / (norm + 1e-6)), 0)  # As in torch.nn.utils.clip_grad_norm_.
        self.grad_norm = norm if limit else None
        if not math.isfinite(norm):
            warnings.warn(
                f"tftune's Adam skipped a step, since the gradients' norm is {norm}", RuntimeWarning, stacklevel=1
            )
            return
        for parameter, (p, *_, copy) in stepped:
            if (flat := p if copy is None else copy) is not parameter and flat is not local(parameter):
                local(parameter).copy_(flat)
        torch._foreach_add_([self.state[parameter]["step"] for parameter, _ in stepped], 1)
        torch.autograd.graph.increment_version([parameter for parameter, _ in stepped])


# torch.compile cannot see writes through raw addresses.
_uncompiled_step: Callable[[Adam], None] = cast(Any, torch.compiler).disable(Adam._step)


class AdamW(Adam, torch.optim.AdamW):
    """torch.optim.AdamW, with the limits and the further arguments of tftune's Adam."""
