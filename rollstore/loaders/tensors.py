"""Devices and dtypes of torch, and the way from arrays to tensors on a device."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from rollstore.episode import Values
from rollstore.errors import UsageError
from rollstore.loaders import cuda

# Apple's GPUs have no double precision, and copy from memory that may have been freed by then.
SINGLE_PRECISION_DEVICES = _BLOCKING_DEVICES = ("mps",)
_SINGLE = {torch.float64: torch.float32, torch.complex128: torch.complex64}
# Each array of an upload starts on a cache line, which also suits every dtype.
_ALIGNMENT = 64
# The dtypes that torch and NumPy share.
NUMPY_DTYPES = {
    torch.from_numpy(np.empty(0, code)).dtype: np.dtype(code) for code in "?bhilBHILefdFD"
}
_TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


def swap_arrays_and_tensors(value: Any) -> Any:
    """A copy of nested dicts and lists, in which arrays have become tensors, and tensors arrays."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True).copy()
    if isinstance(value, dict):
        return {key: swap_arrays_and_tensors(each) for key, each in value.items()}
    return [swap_arrays_and_tensors(each) for each in value] if isinstance(value, list) else value


def torch_dtype(dtype: DTypeLike) -> torch.dtype:
    return _TORCH_DTYPES[np.dtype(dtype)]


def dtype_on(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a device holds such values."""
    return _SINGLE.get(dtype, dtype) if device.type in SINGLE_PRECISION_DEVICES else dtype


def narrowed(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor, still where it is, in a dtype that the device has."""
    dtype = dtype_on(device, tensor.dtype)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def narrowed_array(array: Values, device: torch.device) -> Values:
    """The same for an array."""
    dtype = NUMPY_DTYPES[dtype_on(device, torch_dtype(array.dtype))]
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor from the host, without waiting for a device. It must not change afterwards."""
    return narrowed(tensor, device).to(device, non_blocking=device.type not in _BLOCKING_DEVICES)


def host_tensor(shape: tuple[int, ...], dtype: DTypeLike, device: torch.device) -> Tensor:
    """An empty tensor on the host, in the kind of memory that is copied fastest to the device."""
    if device.type == "cuda":
        return cuda.pinned(shape, torch_dtype(dtype), device)
    return torch.from_numpy(np.empty(shape, dtype))


def host_array(shape: tuple[int, ...], dtype: DTypeLike, device: torch.device) -> Values:
    """The same as an array, which `staged` turns into a tensor without a copy."""
    if device.type == "cpu":
        return np.empty(shape, dtype)
    return host_tensor(shape, dtype, device).numpy()


def staged(array: Values, device: torch.device) -> Tensor:
    """An array's values as a `host_tensor`."""
    if isinstance(array.base, Tensor):
        return array.base
    if device.type == "cpu":
        return torch.from_numpy(array)
    tensor = host_tensor(array.shape, array.dtype, device)
    tensor.numpy()[...] = array
    return tensor


def upload(arrays: Sequence[Values], device: torch.device) -> list[Tensor]:
    """Take many small arrays to a device in one copy. The tensors are views of one allocation."""
    if device.type in SINGLE_PRECISION_DEVICES:
        arrays = [narrowed_array(array, device) for array in arrays]
    sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays)
    *offsets, size = accumulate(sizes, initial=0)
    packed = host_tensor((size,), np.uint8, device)
    memory = packed.numpy()
    for array, offset in zip(arrays, offsets, strict=True):
        np.ndarray(array.shape, array.dtype, memory, offset)[...] = array
    packed = moved(packed, device)
    return [
        packed[offset : offset + array.nbytes].view(torch_dtype(array.dtype)).view(array.shape)
        for array, offset in zip(arrays, offsets, strict=True)
    ]


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise UsageError(
            f'The device {device!r} cannot be used: {cause}. Use device="cpu", or install a build '
            "of torch that supports it."
        ) from None
