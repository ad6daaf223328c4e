from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from .._arrays import Operand
from .._arrays import View as _Array

_Axes: TypeAlias = Sequence[int]
_Config: TypeAlias = Mapping[str, int | str]
_Constraint: TypeAlias = Callable[[_Config, _Shape], bool]
_Knobs: TypeAlias = Mapping[str, Sequence[int | str]]
_Path: TypeAlias = str | PathLike[str]
_Shape: TypeAlias = Mapping[str, Sequence[int]]

class DeviceError(RuntimeError): ...

class Choice:
    config: dict[str, int | str]
    source: str
    reason: str
    stale: str | None
    unchecked: bool

class LayoutChoice:
    layout: str
    source: str
    speeds: dict[str, float]
    kernels: str
    reason: str

class Gpu:
    index: int
    name: str

class Context:
    @staticmethod
    def make(
        profile: _Path | None, text: str | None, use: bool, strict: bool, threads: int, warning: type[Warning], /
    ) -> Context: ...
    def threads(self) -> int: ...
    def gpus(self) -> list[Gpu]: ...
    def summary(self) -> str: ...
    def choose(
        self, op: str, shape: _Shape, dtype: str, attributes: Mapping[str, str], device: str, cold: bool, /
    ) -> Choice: ...
    def choose_layout(
        self,
        op: str,
        dims: _Axes,
        outputs: int,
        kernel: int,
        stride: int,
        padded: bool,
        groups: int,
        heads: int,
        transpose_a: bool,
        transpose_b: bool,
        function: str,
        device: str,
        allow_blocked: bool,
        /,
    ) -> LayoutChoice: ...
    def load_profile(self, file: _Path, /) -> bool: ...
    def plan_cache_statistics(self) -> dict[str, int]: ...
    def clear_plan_cache(self) -> None: ...

class PackedMatrix:
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nbytes(self) -> int: ...

class Weights:
    @property
    def format(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def in_place(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...

class AdamSettings:
    def __init__(
        self, lr: float, beta1: float, beta2: float, eps: float, decay: float, decoupled: bool, maximize: bool, /
    ) -> None: ...

class AdamStepOptions:
    def __init__(self, scale: float, zero: bool, max_norm: float, seed: int, follow_copy: bool, /) -> None: ...

class Evaluation:
    config: dict[str, int | str]
    cost: float
    reason: str
    failed: bool

class TuneReport:
    best: dict[str, int | str]
    cost: float
    default_cost: float
    exhaustive: bool
    timed: bool
    history: list[Evaluation]
    disturbance: str
    doubtful: bool
    remembered: int
    calls: int
    building_seconds: float
    measuring_seconds: float
    warning: str
    def to_t4(self) -> str: ...

def version() -> str: ...
def pack(context: Context, w: Operand, threads: int, /) -> PackedMatrix: ...
def gemm(
    context: Context,
    x: Operand,
    w: Operand | PackedMatrix,
    bias: Operand | None,
    out: Operand | None,
    alpha: float,
    beta: float,
    config: _Config | None,
    threads: int,
    /,
) -> Any: ...
def pack_weights(
    context: Context, data: Operand, format: str, n: int, k: int, experts: int, threads: int, /
) -> Weights: ...
def view_weights(context: Context, data: Operand, format: str, n: int, k: int, experts: int, /) -> Weights: ...
def unpack_weights(w: Weights, data: Operand, /) -> None: ...
def matmul(
    context: Context,
    x: Operand,
    w: Weights,
    bias: Operand | None,
    out: Operand | None,
    routes: Operand | None,
    config: _Config | None,
    threads: int,
    /,
) -> Any: ...
def attention(
    context: Context,
    q: _Array,
    k: _Array,
    v: _Array,
    mask: _Array | None,
    types: Sequence[str],
    causal: bool,
    scale: float | None,
    soft_cap: float,
    slopes: _Array | None,
    sinks: _Array | None,
    out: _Array | None,
    config: _Config,
    /,
) -> _Array: ...
def cache_types() -> list[str]: ...
def usual_profile_path() -> Path: ...
def weight_formats() -> list[str]: ...
def weights_bytes(format: str, weights: int, /) -> int: ...
def convert_weights(format: str, weights: _Array, blocks: _Array, quantize: bool, /) -> None: ...
def adam(
    context: Context,
    entries: Sequence[tuple[AdamSettings, int, str, Sequence[tuple[int, int]]]],
    options: AdamStepOptions,
    device: str,
    config: _Config,
    threads: int,
    /,
) -> float: ...
def binary(
    context: Context, function: str, a: _Array, b: _Array, out: _Array | None, device: str, config: _Config, /
) -> _Array: ...
def permute(
    context: Context, x: _Array, axes: _Axes, out: _Array | None, device: str, config: _Config, /
) -> _Array: ...
def gather(
    context: Context,
    operand: _Array,
    indices: _Array,
    offset_dims: _Axes,
    collapsed_slice_dims: _Axes,
    operand_batching_dims: _Axes,
    start_indices_batching_dims: _Axes,
    start_index_map: _Axes,
    index_vector_dim: int,
    slice_sizes: _Axes,
    out: _Array | None,
    config: _Config,
    /,
) -> _Array: ...
def scatter(
    context: Context,
    operand: _Array,
    indices: _Array,
    updates: _Array,
    update_window_dims: _Axes,
    inserted_window_dims: _Axes,
    input_batching_dims: _Axes,
    scatter_indices_batching_dims: _Axes,
    scatter_dims_to_operand_dims: _Axes,
    index_vector_dim: int,
    combiner: str,
    clamp: bool,
    out: _Array | None,
    config: _Config,
    /,
) -> _Array: ...
def dynamic_slice(
    context: Context, operand: _Array, starts: _Array, sizes: _Axes, out: _Array | None, config: _Config, /
) -> _Array: ...
def dynamic_update_slice(
    context: Context, operand: _Array, update: _Array, starts: _Array, out: _Array | None, config: _Config, /
) -> _Array: ...

Kernel: TypeAlias = tuple[str, _Knobs, _Config, _Constraint | None, int, Mapping[str, str]]

def tune(
    kernel: Kernel,
    shape: _Shape,
    callbacks: Mapping[str, Callable[[Any], object] | None],
    max_evaluations: int,
    budget_seconds: float,
    seed: int,
    output: _Path | None,
    device: str,
    threads: int,
    under_load: bool,
    jobs: int,
    cold: bool,
    stream: int,
    fresh: bool,
    source_hash: str,
    /,
) -> TuneReport: ...
def look_up(context: Context, kernel: Kernel, shape: _Shape, device: str, /) -> Choice: ...
