"""The Context, whose methods are the ops."""

import math
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _adam, _attention, _native
from ._adam import Arrays
from ._arrays import (
    ANY_FLOAT,
    FLOAT,
    FLOAT_OR_BF16,
    INDICES,
    NUMBERS,
    Array,
    ArrayT,
    View,
    bits,
    integer,
    integers,
    output,
    product_input,
    product_output,
    require_dense,
    result,
    thread_budget,
    view,
    writable,
)
from ._formats import Blocks, block_bytes, format_name
from ._knobs import (
    Choice,
    Config,
    Shape,
    Space,
    read_choice,
    stored_config,
    stored_kernel,
    stored_shape,
)
from ._native import LayoutChoice, PackedMatrix, Weights

Knobs: TypeAlias = Mapping[str, int | str] | None
Axes: TypeAlias = Sequence[int]


class ProfileWarning(UserWarning):
    """A profile cannot be read or does not fit this machine, so defaults run in its place."""


def _routes(routes: Array, w: Weights) -> View:
    given = view("matmul: routes", routes, INDICES)
    narrow = given.astype(np.int32, order="C")
    if not np.array_equal(narrow, given):
        raise ValueError(f"matmul: routes must be from -1 to {math.prod(w.shape[:-2]) - 1}")
    return narrow


def _starts(op: str, starts: Array | Axes, rank: int) -> View:
    what = f"{op}: starts"
    values = np.array(integers(what, starts), np.int64) if isinstance(starts, Sequence) else view(what, starts, INDICES)
    if values.shape != (rank,):
        raise ValueError(f"{what} must have an index for each of {rank} axes; got the shape {values.shape}")
    return np.ascontiguousarray(values)


def _vector_axis(op: str, index_vector_dim: int | None, indices: View) -> int:
    return (
        max(indices.ndim - 1, 0) if index_vector_dim is None else integer(f"{op}: index_vector_dim", index_vector_dim)
    )


class Context:
    """The machine, a thread budget and a profile. Threads may share one, and every op releases the GIL.

    Ops read NumPy and PyTorch arrays in place, and return the kind of their first array. With `out` they write there
    and return it. `config` replaces knobs of the profile's choice.

    Without `profile` (a file) or `profile_text` (its JSON), the profile is the file that TFTUNE_PROFILE names, else the
    user's own. A bad one gives a ProfileWarning, or with `strict` a ValueError.
    """

    def __init__(
        self,
        profile: str | PathLike[str] | None = None,
        threads: int | None = None,
        *,
        profile_text: str | None = None,
        use_profile: bool = True,
        strict: bool = False,
    ) -> None:
        if profile is not None and not isinstance(profile, str | PathLike):
            raise TypeError(f"profile must be a path; got {profile!r}")
        budget = thread_budget(threads)
        self._native = _native.Context.make(profile, profile_text, use_profile, strict, budget, ProfileWarning)

    @property
    def threads(self) -> int:
        return self._native.threads()

    def gpus(self) -> dict[str, str]:
        """The name of each Vulkan device by its `device` argument, "gpu:N"."""
        return {f"gpu:{gpu.index}": gpu.name for gpu in self._native.gpus()}

    def summary(self) -> str:
        """The machine, the profile in use and the thresholds that follow from both, for a log."""
        return self._native.summary()

    def load_profile(self, profile: str | PathLike[str]) -> bool:
        """Replaces the profile. One that cannot be read changes nothing, and gives False."""
        return self._native.load_profile(profile)

    def plan_cache_statistics(self) -> dict[str, int]:
        return self._native.plan_cache_statistics()

    def clear_plan_cache(self) -> None:
        self._native.clear_plan_cache()

    def choose(
        self,
        op: str,
        shape: Shape,
        *,
        dtype: str = "f32",
        device: str = "cpu",
        cold: bool | None = None,
        **attributes: str,
    ) -> Choice:
        """The config that a built-in op gets. `tftune ops OP` lists its dimensions and attributes.

        As in a call, packed weights are `cold` unless you say otherwise, and all other data is hot.
        """
        if cold is None:
            cold = op.lower() == "matmul" or str(attributes.get("b")).lower() == "packed"
        sizes = stored_shape(shape, 'A type or an attribute is an argument of its own, as in dtype="f32"')
        return read_choice(self._native.choose(op, sizes, dtype, attributes, device, cold))

    def choose_layout(
        self,
        op: Literal["conv2d", "matmul", "batch_norm", "layer_norm", "attention", "elementwise", "pooling"],
        dims: Axes,
        *,
        outputs: int = 0,
        kernel: int = 1,
        stride: int = 1,
        padded: bool = True,
        groups: int = 1,
        heads: int = 1,
        transpose_a: bool = False,
        transpose_b: bool = False,
        function: str = "",
        device: str = "cpu",
        allow_blocked: bool = True,
    ) -> LayoutChoice:
        """The layout in which a layer runs fastest, for an input of N, C, H, W or B, S, F. It runs nothing.

        The answer is from the profile's entry for a near layer, and else a default.
        """
        return self._native.choose_layout(
            op,
            integers("choose_layout: dims", dims),
            outputs,
            kernel,
            stride,
            padded,
            groups,
            heads,
            transpose_a,
            transpose_b,
            function,
            device,
            allow_blocked,
        )

    def lookup(
        self,
        name: str,
        shape: Shape = None,
        *,
        space: Space | None = None,
        default: Mapping[str, Any] | None = None,
        constraint: Callable[[Config], object] | None = None,
        device: str = "cpu",
        revision: int = 0,
        attributes: Mapping[str, object] | None = None,
    ) -> Choice:
        """The config that tftune.tune stored for this shape, else for the nearest, else the default.

        An entry must lie within `space` and meet `constraint`. With no entry, `space` or `default`, the config is {}.
        """
        kernel = stored_kernel(name, space or {}, default, constraint, revision, attributes)
        return read_choice(_native.look_up(self._native, kernel, stored_shape(shape), device))

    def pack(self, w: Array) -> PackedMatrix:
        """A copy of w[N, K] that gemm reads faster."""
        return _native.pack(self._native, product_input("pack: w", w, FLOAT), 0)

    def gemm(
        self,
        x: ArrayT,
        w: Array | PackedMatrix,
        bias: Array | None = None,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        out: ArrayT | None = None,
        config: Knobs = None,
    ) -> ArrayT:
        """alpha * x[..., K] @ w[N, K].T + beta * out + bias[N] in fp32; or a batch, x[B, M, K] with w[B, N, K]."""
        y = _native.gemm(
            self._native,
            product_input("gemm: x", x, FLOAT),
            w if type(w) is PackedMatrix else product_input("gemm: w", w, FLOAT),
            None if bias is None else product_input("gemm: bias", bias, FLOAT),
            None if out is None else product_output("gemm: out", out, FLOAT),
            alpha,
            beta,
            None if config is None else stored_config(config),
            0,
        )
        return result(y, x, out)

    def weights(self, data: Blocks, format: str, n: int, k: int, *, experts: int = 1, copy: bool = True) -> Weights:
        """A copy of weights [n, k], or [experts, n, k], for matmul. `data` is the tensor's bytes as GGUF stores them.

        For the formats "f32", "bf16" and "f16" it may also be an array of that type. With copy=False, matmul reads
        `data` itself, which may be a mapped file, but no PyTorch tensor. The result keeps it alive, and sees any change
        to it.
        """
        name = format_name("weights", format)
        sizes = integer("weights: n", n), integer("weights: k", k), integer("weights: experts", experts)
        blocks = block_bytes("weights: data", data, name, *sizes, may_copy=copy)
        if copy:
            return _native.pack_weights(self._native, blocks, name, *sizes, 0)
        return _native.view_weights(self._native, blocks, name, *sizes)

    def matmul(
        self,
        x: ArrayT,
        w: Weights,
        bias: Array | None = None,
        *,
        routes: Array | None = None,
        out: ArrayT | None = None,
        config: Knobs = None,
    ) -> ArrayT:
        """x[..., K] @ w[N, K].T + bias[N]. x is fp32 or bf16, and so is the result, unless `out` has the other type.

        For a mixture, routes[..., U] names the U experts of each token, or -1 for a row of zeros. x is then [..., K],
        or [..., U, K] with a row for each route. The bias is [experts, N], and the result is [..., U, N].
        """
        if type(w) is not Weights:
            raise TypeError(f"matmul: w must come from weights(); got {type(w).__name__}")
        y = _native.matmul(
            self._native,
            product_input("matmul: x", x, FLOAT_OR_BF16),
            w,
            None if bias is None else product_input("matmul: bias", bias, FLOAT_OR_BF16),
            None if out is None else product_output("matmul: out", out, FLOAT_OR_BF16),
            None if routes is None else _routes(routes, w),
            None if config is None else stored_config(config),
            0,
        )
        return result(y, x, out)

    def attention(
        self,
        q: ArrayT,
        k: Array,
        v: Array,
        mask: Array | None = None,
        scale: float | None = None,
        *,
        causal: bool = False,
        soft_cap: float | None = None,
        sinks: Array | None = None,
        slopes: Array | None = None,
        cache: str | None = None,
        value_cache: str | None = None,
        out: ArrayT | None = None,
        config: Knobs = None,
    ) -> ArrayT:
        """softmax(q @ k.T * scale + mask) @ v, as PyTorch's scaled_dot_product_attention with enable_gqa.

        q[..., H, L, E], k[..., G, S, E] and v[..., G, S, F] give [..., H, L, F], where G divides H. Each may be fp32,
        fp16 or bf16, and the result has q's type. k and v may also be bytes, as from quantize(), in the format that
        `cache` names, or for v `value_cache` if it differs. They are never copied, so their last axis must be
        contiguous. `scale` is 1 / sqrt(E) by default.

        The mask broadcasts to [..., H, L, S]. False or minus infinity hides a key, whatever the cache holds there, and
        a query that sees no key gives zeros. With `causal` in its place, the queries are the last L of the S tokens.
        PyTorch's is_causal takes them to be the first L.

        With `soft_cap`, a logit x becomes soft_cap * tanh(x / soft_cap) before the mask. sinks[H] are the logits of one
        more key, whose value is zero. slopes[H] multiply the mask, as in ALiBi. Both are fp32.
        """
        if causal and mask is not None:
            raise ValueError("attention: give causal or a mask, not both")
        if slopes is not None and mask is None:
            raise ValueError("attention: slopes multiply the mask, so they need one")
        queries = view("attention: q", q, ANY_FLOAT)
        keys, k_type = _attention.cache("k", k, "cache", cache)
        values, v_type = _attention.cache("v", v, "value_cache", value_cache, cache)
        biases = None if mask is None else _attention.additive_mask(mask, keys, slopes is not None)
        target = None if out is None else writable("attention: out", out, ANY_FLOAT)
        q_type = _attention.NAMES[queries.dtype]
        if target is not None and target.dtype != queries.dtype:
            raise TypeError(f"attention: out must have q's type, {q_type}; got {_attention.NAMES[target.dtype]}")
        y = _native.attention(
            self._native,
            queries,
            keys,
            values,
            biases,
            (q_type, k_type, v_type, "" if biases is None else _attention.NAMES[biases.dtype]),
            bool(causal),
            None if scale is None else _attention.number("scale", scale),
            0.0 if soft_cap is None else _attention.number("soft_cap", soft_cap),
            _attention.per_head("slopes", slopes),
            _attention.per_head("sinks", sinks),
            target,
            stored_config(config),
        )
        return result(y, q, out)

    def adam(
        self,
        parameters: Arrays,
        gradients: Arrays,
        m: Arrays,
        v: Arrays,
        *,
        step: int,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        maximize: bool = False,
        max_v: Arrays | None = None,
        copy: Arrays | None = None,
        gradient_scale: float = 1.0,
        max_norm: float | None = None,
        seed: int = 0,
        device: str = "cpu",
        config: Knobs = None,
    ) -> float | None:
        """One step of torch.optim.Adam's rule, in place, on contiguous arrays or lists of them. `step` counts from 1.

        Parameters and moments are fp32. With bf16 or fp16 gradients, `copy` gets the new parameters in that type. Or
        all arrays are bf16, and are rounded stochastically, by `seed`. With `max_v` the step is AMSGrad's.

        With `max_norm` the scaled gradients are clipped to that norm, and their norm is returned. If it is not finite,
        nothing has changed.
        """
        tensors = _adam.tensors(parameters=parameters, gradients=gradients, m=m, v=v, max_v=max_v, copy=copy)
        if device != "cpu" and len({precision for precision, _ in tensors}) > 1:
            raise TypeError("adam: on a GPU, all tensors of a list must have the same types")
        settings = _native.AdamSettings(lr, *betas, eps, weight_decay, decoupled_weight_decay, maximize)
        count, limit = integer("adam: step", step), _adam.norm_limit("adam: max_norm", max_norm)
        options = _native.AdamStepOptions(
            gradient_scale, False, limit, integer("adam: seed", seed, 0, 2**64 - 1), False
        )
        entries = [(settings, count, precision, _adam.extents(views)) for precision, views in tensors]
        norm = _native.adam(self._native, entries, options, device, stored_config(config), 0)
        return None if max_norm is None else norm

    def binary(
        self,
        function: Literal["add", "sub", "mul", "div", "pow", "prelu", "min", "max"],
        a: ArrayT,
        b: Array | float,
        *,
        out: ArrayT | None = None,
        device: str = "cpu",
        config: Knobs = None,
    ) -> ArrayT:
        """function(a, b) for each element, with NumPy's broadcasting. Both have one type, or b is a Python number."""
        left = view("binary: a", a, NUMBERS)
        if type(b) is int or (type(b) is float and left.dtype.kind == "f"):
            b = np.array(b, left.dtype)
        right = view("binary: b", b, (left.dtype,))
        target = output("binary", out, left)
        return result(
            _native.binary(self._native, function, left, right, target, device, stored_config(config)), a, out
        )

    def permute(
        self, x: ArrayT, axes: Axes, *, out: ArrayT | None = None, device: str = "cpu", config: Knobs = None
    ) -> ArrayT:
        """numpy.transpose(x, axes) as a contiguous copy, for any type of 1, 2, 4 or 8 bytes."""
        source = view("permute: x", bits(x), None)
        if source.dtype.kind not in "biufc" or source.itemsize > 8 or not source.dtype.isnative:
            raise TypeError(f"permute: x must hold numbers of at most 8 bytes in native order; got {source.dtype}")
        order = [axis + source.ndim if axis < 0 else axis for axis in integers("permute: axes", axes)]
        if sorted(order) != list(range(source.ndim)):
            raise ValueError(f"permute: axes must name each of {source.ndim} axes once; got {axes}")
        target = output("permute", bits(out), source, tuple(source.shape[axis] for axis in order))
        if target is not None:
            require_dense("permute: out", target)
        return result(_native.permute(self._native, source, order, target, device, stored_config(config)), x, out)

    def gather(
        self,
        operand: ArrayT,
        indices: Array,
        *,
        offset_dims: Axes = (),
        collapsed_slice_dims: Axes = (),
        operand_batching_dims: Axes = (),
        start_indices_batching_dims: Axes = (),
        start_index_map: Axes,
        index_vector_dim: int | None = None,
        slice_sizes: Axes,
        indices_are_sorted: bool = False,
        out: ArrayT | None = None,
        config: Knobs = None,
    ) -> ArrayT:
        """StableHLO's gather. Index vectors lie along the last axis unless `index_vector_dim` names another.

        Starts are clamped. `indices_are_sorted` is accepted and ignored.
        """
        source, starts = view("gather: operand", operand, NUMBERS), view("gather: indices", indices, INDICES)
        gathered = _native.gather(
            self._native,
            source,
            starts,
            integers("gather: offset_dims", offset_dims),
            integers("gather: collapsed_slice_dims", collapsed_slice_dims),
            integers("gather: operand_batching_dims", operand_batching_dims),
            integers("gather: start_indices_batching_dims", start_indices_batching_dims),
            integers("gather: start_index_map", start_index_map),
            _vector_axis("gather", index_vector_dim, starts),
            integers("gather: slice_sizes", slice_sizes),
            output("gather", out, source),
            stored_config(config),
        )
        return result(gathered, operand, out)

    def scatter(
        self,
        operand: ArrayT,
        indices: Array,
        updates: Array,
        *,
        update_window_dims: Axes = (),
        inserted_window_dims: Axes = (),
        input_batching_dims: Axes = (),
        scatter_indices_batching_dims: Axes = (),
        scatter_dims_to_operand_dims: Axes,
        index_vector_dim: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        combiner: Literal["add", "mul", "min", "max", "replace"] = "add",
        clamp: bool = False,
        out: ArrayT | None = None,
        config: Knobs = None,
    ) -> ArrayT:
        """StableHLO's scatter, in the order of the indices. `out=operand` works in place.

        Updates that fall outside are skipped, or with `clamp` their window moves inside. `indices_are_sorted` and
        `unique_indices` are accepted and ignored.
        """
        source, starts = view("scatter: operand", operand, NUMBERS), view("scatter: indices", indices, INDICES)
        scattered = _native.scatter(
            self._native,
            source,
            starts,
            view("scatter: updates", updates, (source.dtype,)),
            integers("scatter: update_window_dims", update_window_dims),
            integers("scatter: inserted_window_dims", inserted_window_dims),
            integers("scatter: input_batching_dims", input_batching_dims),
            integers("scatter: scatter_indices_batching_dims", scatter_indices_batching_dims),
            integers("scatter: scatter_dims_to_operand_dims", scatter_dims_to_operand_dims),
            _vector_axis("scatter", index_vector_dim, starts),
            combiner,
            bool(clamp),
            output("scatter", out, source, source.shape),
            stored_config(config),
        )
        return result(scattered, operand, out)

    def dynamic_slice(
        self,
        operand: ArrayT,
        starts: Array | Axes,
        slice_sizes: Axes,
        *,
        out: ArrayT | None = None,
        config: Knobs = None,
    ) -> ArrayT:
        """A copy of one slice, whose starts are clamped so that it lies within the operand."""
        op = "dynamic_slice"
        source, sizes = view(f"{op}: operand", operand, NUMBERS), integers(f"{op}: slice_sizes", slice_sizes)
        at, target = _starts(op, starts, source.ndim), output(op, out, source, tuple(sizes))
        return result(
            _native.dynamic_slice(self._native, source, at, sizes, target, stored_config(config)), operand, out
        )

    def dynamic_update_slice(
        self, operand: ArrayT, update: Array, starts: Array | Axes, *, out: ArrayT | None = None, config: Knobs = None
    ) -> ArrayT:
        """The operand with one slice replaced, whose starts are clamped. `out=operand` works in place."""
        op = "dynamic_update_slice"
        source = view(f"{op}: operand", operand, NUMBERS)
        values, at = view(f"{op}: update", update, (source.dtype,)), _starts(op, starts, source.ndim)
        target = output(op, out, source, source.shape)
        updated = _native.dynamic_update_slice(self._native, source, values, at, target, stored_config(config))
        return result(updated, operand, out)
