"""An unfinished batch: arrays on the host, and the work that is left for the device."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Ints, Values

# torch cannot index the wider unsigned types, so their bits travel as signed ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Deferred(NamedTuple):
    """A tensor that `make` will compute on the device, once its inputs are there."""

    make: Callable[..., Tensor]
    inputs: tuple["Pending", ...]


Pending = Values | Deferred
# Gives the tensor that one of a pending batch's arrays became.
TensorOf = Callable[[Values], Tensor]


class PendingBatch(NamedTuple):
    fields: dict[str, Pending]
    masks: dict[str, Pending]  # Only those that differ from the segments' own mask.
    segments: dict[str, Pending]  # The attributes of a `Batch`.

    def arrays(self) -> list[Values]:
        """Every array that has to reach the device, once."""
        found = _arrays([value for group in self for value in group.values()])
        return list({id(array): array for array in found}.values())


def finish(pending: Pending, tensor_of: TensorOf) -> Tensor:
    """The tensor of a pending value, after running whatever was deferred."""
    if isinstance(pending, Deferred):
        return pending.make(*(finish(each, tensor_of) for each in pending.inputs))
    return tensor_of(pending)


def merge(size: int, places: Sequence[Ints], pieces: Sequence[Pending]) -> Pending:
    """Merge pieces into `size` segments, with each piece at its places and blanks elsewhere."""
    arrays = [piece for piece in pieces if not isinstance(piece, Deferred)]
    if len(arrays) < len(pieces):
        return Deferred(partial(_merge_tensors, size), (*places, *pieces))
    out = blank((size, *arrays[0].shape[1:]), arrays[0].dtype)
    for at, array in zip(places, arrays, strict=True):
        out[at] = array
    return out


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Values:
    """Zeros, or empty text."""
    return np.full(shape, "", dtype) if dtype.hasobject else np.zeros(shape, dtype)


def as_lists(text: Pending) -> Deferred:
    """An array of text, which is to stay on the host and arrive as lists of `str`."""
    assert not isinstance(text, Deferred)
    return Deferred(text.tolist, ())


def indexable(tensor: Tensor) -> Tensor:
    """A view of a tensor in a dtype that torch can index."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def _merge_tensors(size: int, *inputs: Tensor) -> Tensor:
    places, pieces = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    out = indexable(pieces[0]).new_zeros((size, *pieces[0].shape[1:]))
    for at, piece in zip(places, pieces, strict=True):
        out.index_copy_(0, at, indexable(piece))
    return out.view(pieces[0].dtype)


def _arrays(values: Sequence[Pending]) -> Iterator[Values]:
    for value in values:
        if isinstance(value, Deferred):
            yield from _arrays(value.inputs)
        else:
            yield value
