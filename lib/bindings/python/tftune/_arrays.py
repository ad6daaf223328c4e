"""Checks NumPy's, PyTorch's and other DLPack arrays for the extension, and gives results back in the caller's kind."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np

# Not np.ma, which is imported at its first use: a child that is forked meanwhile would wait for that for ever.
from numpy.ma import MaskedArray
from numpy.typing import NDArray


class Array(Protocol):
    """Host memory that can be shared through DLPack."""

    def __dlpack_device__(self) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array)
View: TypeAlias = NDArray[Any]
# A tensor as the extension takes it: itself, its address, an element's bytes, its shape, and its strides if it is not
# dense. A view through DLPack would cost microseconds, and would count as a write to a weight.
Placed: TypeAlias = tuple[Any, int, int, tuple[int, ...], tuple[int, ...]]
Operand: TypeAlias = View | Placed
Types: TypeAlias = Sequence[np.dtype[Any]]

_FLOAT32 = np.dtype("float32")
FLOAT: Types = (_FLOAT32,)
# NumPy has no bfloat16 of its own. Given a list, not a tuple, view() takes it too, and returns its bits as int16.
FLOAT_OR_BF16: Types = [*FLOAT]
ANY_FLOAT: Types = [*FLOAT, np.dtype("float16")]
INDICES: Types = tuple(map(np.dtype, ("int32", "int64", "uint32", "uint64")))
NUMBERS: Types = (*FLOAT, np.dtype("float64"), *INDICES)


def is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _tensor_view(what: str, tensor: Any, as_bits: bool) -> View:
    if not tensor.is_cpu:
        raise TypeError(f"{what} must be in host memory; got a tensor on {tensor.device}")
    if tensor.requires_grad:
        if sys.modules["torch"].is_grad_enabled():
            raise ValueError(f"{what} requires a gradient, which tftune's ops do not give; use detach() or no_grad()")
        tensor = tensor.detach()
    tensor = tensor.resolve_neg()
    # Unlike Tensor.numpy(), this leaves the tensor resizable.
    return np.from_dlpack(bits(tensor) if as_bits else tensor)


def type_name(array: object) -> str:
    return str(getattr(array, "dtype", "")).removeprefix("torch.")


def view(what: str, array: object, types: Types | None) -> View:
    """`what` names the op and the argument for messages. Without `types` any will do."""
    takes_bf16 = type(types) is list
    bf16 = takes_bf16 and type_name(array) == "bfloat16"
    try:
        if isinstance(array, MaskedArray):
            raise TypeError(f"{what} is a masked array; pass its filled() values")
        if isinstance(array, np.ndarray | np.generic):
            seen = np.asarray(array).view(np.int16) if bf16 else np.asarray(array)
        elif is_tensor(array):
            seen = _tensor_view(what, array, bf16)
        elif hasattr(array, "__dlpack__"):
            seen = np.from_dlpack(cast(Any, array))
        else:
            raise TypeError(f"{what} must be a NumPy or PyTorch array; got {type(array).__name__}")
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{what}, of type {getattr(array, 'dtype', 'unknown')}, cannot be read: {error}") from error
    if types is not None and seen.dtype not in types and not bf16:
        names = [*map(str, types), *(["bfloat16"] if takes_bf16 else [])]
        raise TypeError(f"{what} must have the type {' or '.join(names)}; got {seen.dtype}")
    if not seen.flags.aligned:
        raise ValueError(f"{what} is not aligned to its {seen.itemsize}-byte elements; pass a copy")
    return seen


def writable(what: str, array: Any, types: Types, shape: tuple[int, ...] | None = None) -> View:
    seen = view(what, array, types)
    if shape is not None and seen.shape != shape:
        raise ValueError(f"{what} must have the shape {shape}; got {seen.shape}")
    if is_tensor(array) and not array.is_neg():
        # So that autograd notices if it has saved the old values.
        sys.modules["torch"].autograd.graph.increment_version(array)
    elif is_tensor(array) or not seen.flags.writeable:
        raise ValueError(f"{what} is read-only")
    return seen


def product_input(what: str, array: Any, types: Types) -> Operand:
    """As view(), in less time for a plain array of fp32, or a dense tensor."""
    kind = type(array)
    if kind is np.ndarray:
        if array.dtype is _FLOAT32 and array.flags.aligned:
            return array  # type: ignore[no-any-return]
    elif (torch := sys.modules.get("torch")) is not None and (kind is torch.Tensor or kind is torch.nn.Parameter):
        wide = array.dtype is torch.float32
        try:
            if (
                (wide or (types is FLOAT_OR_BF16 and array.dtype is torch.bfloat16))
                and array.is_cpu
                and array.is_contiguous()
                and not array.is_neg()
                and not (array.requires_grad and torch.is_grad_enabled())
                and (address := array.data_ptr())
                and not address & 3
            ):
                return array, address, 4 if wide else 2, array.shape, ()
        except RuntimeError:
            pass  # It has no memory of its own, as a sparse tensor or one under vmap, and view() says so.
    return view(what, array, types)


def product_output(what: str, array: Any, types: Types) -> Operand:
    """As writable(), in the same way."""
    seen = product_input(what, array, types)
    if isinstance(seen, tuple):
        sys.modules["torch"].autograd.graph.increment_version(array)
        return seen
    return seen if seen is array and seen.flags.writeable else writable(what, array, types)


def output(op: str, out: Array | None, like: View, shape: tuple[int, ...] | None = None) -> View | None:
    return None if out is None else writable(f"{op}: out", out, (like.dtype,), shape)


def require_dense(what: str, array: View) -> None:
    if not array.flags.c_contiguous:
        raise ValueError(f"{what} must be contiguous; got the shape {array.shape} with strides {array.strides}")


def result(values: Any, like: ArrayT, out: ArrayT | None = None) -> ArrayT:
    if out is not None:
        return out
    if isinstance(like, np.ndarray):
        if values.dtype is not like.dtype:  # bfloat16 was seen as integers.
            values = values.view(like.dtype)
    elif type(values) is np.ndarray and is_tensor(like):
        tensor, dtype = sys.modules["torch"].from_numpy(values), cast(Any, like).dtype
        values = tensor if tensor.dtype is dtype else tensor.view(dtype)
    same_kind: ArrayT = values
    return same_kind


def bits(array: Any) -> Any:
    """The same memory as integers, for an op that moves elements of any type without reading them."""
    if is_tensor(array):
        torch = sys.modules["torch"]
        if array.dtype.is_floating_point and array.element_size() <= 2:  # NumPy lacks most of these.
            return array.view(torch.int16 if array.element_size() == 2 else torch.int8)
    return array


def integer(what: str, value: Any, least: int = -(2**63), most: int = 2**63 - 1) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer; got {value!r}")
    if not least <= (number := operator.index(value)) <= most:
        raise ValueError(f"{what} must be from {least} to {most}; got {number}")
    return number


def integers(what: str, values: Iterable[int]) -> list[int]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a sequence of integers; got {values!r}")
    return [integer(f"{what}: each value", value) for value in values]


def thread_budget(threads: int | None) -> int:
    return 0 if threads is None else integer("threads", threads, 1, 2**31 - 1)
