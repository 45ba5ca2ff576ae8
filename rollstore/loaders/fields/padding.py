"""`pad_fields`: bringing the outputs of unlike stores to one type, with masks of what is real."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollstore.episode import Bools, Field, Kind
from rollstore.loaders.fields.output import Output
from rollstore.loaders.fields.span import MaskedValues, Span
from rollstore.loaders.gather.pending_batch import Deferred, Pending, blank, indexable
from rollstore.loaders.tensors import dtype_on, torch_dtype


def read_padded(
    output: Output, field: Field, span: Span, device: torch.device
) -> tuple[MaskedValues, Bools]:
    """An output as `field`, and the mask of its real entries, which broadcasts against it."""
    stored, segments = span.segments.source.fields, len(span.mask)
    widths = field.shape if len(field.shape) == 1 else [1] * len(field.shape)
    real = np.zeros((segments, *[1] * (span.mask.ndim - 1), *widths), bool)
    if not all(name in stored for name in output.stored):
        mask = np.zeros((segments,) if output.timeless else span.mask.shape, bool)
        return MaskedValues(_blank(mask.shape + field.shape, field, device), mask), real
    values, mask = output.read(span)
    own = output.field_in(stored)
    real[_entries_of(own)] = True
    if own == field:
        return MaskedValues(values, mask), real
    if isinstance(values, Deferred):
        return MaskedValues(Deferred(partial(_widened, own, field), (values,)), mask), real
    wide = np.zeros(mask.shape + field.shape, field.dtype)
    wide[_entries_of(own)] = values
    return MaskedValues(wide, mask), real


def _entries_of(own: Field) -> tuple[Any, ...]:
    """The index of a store's own entries among the padded ones."""
    return (..., *map(slice, own.shape))


def _blank(shape: tuple[int, ...], field: Field, device: torch.device) -> Pending:
    if device.type == "cpu" or field.kind is Kind.TEXT:
        return blank(shape, field.numpy_dtype)
    # Made on the device, so that a missing camera costs no transfer.
    dtype = dtype_on(device, torch_dtype(field.dtype))
    return Deferred(partial(torch.zeros, shape, dtype=dtype, device=device), ())


def _widened(own: Field, field: Field, values: Tensor) -> Tensor:
    steps = values.shape[: values.ndim - len(own.shape)]
    dtype = dtype_on(values.device, torch_dtype(field.dtype))
    wide = values.new_zeros((*steps, *field.shape), dtype=dtype)
    indexable(wide)[_entries_of(own)] = indexable(values.to(wide.dtype))
    return wide
