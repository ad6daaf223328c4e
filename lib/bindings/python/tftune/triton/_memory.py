"""What PyTorch cannot do with memory: map one page at many addresses, and give back the GPU's grown stacks."""

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_uint64

import torch

# CUDA maps memory in multiples of this.
GRANULE_BYTES = 2 << 20

_MAP_FIXED = 0x10
_STACK_LIMIT, _PINNED, _ON_DEVICE, _READ_AND_WRITE = 0, 1, 1, 3  # Values of CUDA's enums.


@functools.cache
def _cuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_cuda(), function)(*arguments):
        raise MemoryError(f"{function} failed with CUDA's error {status}")


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@contextlib.contextmanager
def given_back() -> Iterator[None]:
    """Leaves the GPU about as much free memory as it had.

    The driver keeps a stack for every thread that the GPU can hold, as large as any kernel has needed. So one config
    that spills its registers takes gigabytes, however badly it loses.
    """
    if not torch.cuda.is_initialized():
        yield
        return
    stack, grown, reserved = c_size_t(), c_size_t(), torch.cuda.memory_reserved()
    _cuda().cuCtxGetLimit(byref(stack), _STACK_LIMIT)
    try:
        yield
    finally:
        if _cuda().cuCtxGetLimit(byref(grown), _STACK_LIMIT) == 0 and grown.value > stack.value > 0:
            _cuda().cuCtxSetLimit(_STACK_LIMIT, stack)
        with contextlib.suppress(RuntimeError):  # PyTorch refuses inside a custom pool, and once the GPU has faulted.
            if torch.cuda.memory_reserved() > reserved:
                torch.cuda.empty_cache()


class _GpuMapping:
    """PyTorch keeps it for as long as a tensor lies in it."""

    def __init__(self, device: int, handles: Sequence[c_uint64], page_bytes: int) -> None:
        address, size, zero = c_uint64(), c_size_t(len(handles) * page_bytes), c_size_t(0)
        _call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
        mapped: list[c_uint64] = []
        weakref.finalize(self, self._unmap, address, size, mapped, c_size_t(page_bytes)).atexit = False
        for place, handle in enumerate(handles):
            page = c_uint64(address.value + place * page_bytes)
            _call("cuMemMap", page, c_size_t(page_bytes), zero, handle, zero)
            mapped.append(page)
        _call("cuMemSetAccess", address, size, (c_int * 3)(_ON_DEVICE, device, _READ_AND_WRITE), c_size_t(1))
        self.__cuda_array_interface__ = {"shape": (size.value,), "typestr": "|u1", "data": (address.value, False)}

    @staticmethod
    def _unmap(address: c_uint64, size: c_size_t, pages: list[c_uint64], page_bytes: c_size_t) -> None:
        _cuda().cuCtxSynchronize()
        for page in pages:
            _cuda().cuMemUnmap(page, page_bytes)
        _cuda().cuMemAddressFree(address, size)


def _on_gpu(device: torch.device, page_bytes: int, tables: Sequence[Sequence[int]]) -> list[torch.Tensor]:
    torch.cuda.empty_cache()
    properties = (c_int * 8)(_PINNED, 0, _ON_DEVICE, device.index)
    with contextlib.ExitStack() as stack:
        handles = [c_uint64() for _ in range(max(map(max, tables)) + 1)]
        for handle in handles:
            _call("cuMemCreate", byref(handle), c_size_t(page_bytes), properties, c_uint64(0))
            stack.callback(_cuda().cuMemRelease, handle)  # A page lasts while it is mapped.
        mappings = [_GpuMapping(device.index, [handles[page] for page in table], page_bytes) for table in tables]
    return [torch.as_tensor(mapping, device=device) for mapping in mappings]


def _on_host(page_bytes: int, tables: Sequence[Sequence[int]]) -> list[torch.Tensor]:
    remap = ctypes.CDLL(None).mmap
    remap.restype, remap.argtypes = c_size_t, (c_size_t, c_size_t, c_int, c_int, c_int, c_size_t)
    with os.fdopen(os.memfd_create("tftune"), "wb") as file:
        file.truncate(max(map(len, tables)) * page_bytes)  # Only the pages that are used take memory.
        tensors = [
            torch.frombuffer(mmap.mmap(file.fileno(), len(one) * page_bytes), dtype=torch.uint8) for one in tables
        ]
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
        for tensor, table in zip(tensors, tables, strict=True):
            for place, page in enumerate(table):
                address = tensor.data_ptr() + place * page_bytes
                if remap(address, page_bytes, access, flags, file.fileno(), page * page_bytes) != address:
                    raise MemoryError("mmap failed")
    return tensors


def shared_pages(device: torch.device, page_bytes: int, tables: Sequence[Sequence[int]]) -> list[torch.Tensor]:
    """A tensor of bytes for each table. The table gives the numbers of its pages, and one number is one memory."""
    return _on_gpu(device, page_bytes, tables) if device.type == "cuda" else _on_host(page_bytes, tables)
