"""Choosing a placement for each field."""

from collections.abc import Collection, Mapping
from typing import Literal, get_args

import torch

from rollstore.arguments import one_of
from rollstore.episode import Field, most_specific, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders import cuda

Where = Literal["auto", "device", "mmap", "compressed", "jpeg"]
Placement = Where | Mapping[str, Where]

# The share of a device's free memory that "auto" may fill. It is small, because the model and its
# activations are usually allocated after the loader is built.
_SHARE_OF_DEVICE = 0.25


def fits_jpeg(field: Field) -> bool:
    return field.dtype == "uint8" and len(field.shape) == 3 and field.shape[2] == 3


class PlacementPolicy:
    def __init__(self, placement: Placement, device: torch.device) -> None:
        self._named: dict[str, Where] = {}
        self._default = "auto"
        if isinstance(placement, Mapping):
            self._named = dict(placement)
        else:
            self._default = one_of("placement", placement, get_args(Where))
        for name, where in self._named.items():
            one_of(f"The placement of {name!r}", where, get_args(Where))
        self.device = device
        self._device_bytes_left = int(cuda.free_bytes(device) * _SHARE_OF_DEVICE)

    def check(self, fields: Collection[str]) -> None:
        for group in self._named:
            if not any(under(name, str(group)) for name in fields):
                raise UsageError(
                    f"placement names {group!r}, which is not a stored field of numbers."
                    f"{suggestion(str(group), fields)} The fields are {listing(fields, 40)}."
                )

    def asked(self, name: str) -> str:
        """The placement that the user asked for, which may be "auto"."""
        group = most_specific(name, self._named)
        return self._default if group is None else self._named[group]

    def choose(self, name: str, field: Field, rows: int, previous: str | None) -> str:
        """The placement for so many rows of a field. It keeps the one it had as its store grows."""
        where, size = previous or self.asked(name), rows * field.row_bytes
        if where == "jpeg" and not fits_jpeg(field):
            if name in self._named:
                raise UsageError(f'"jpeg" is for RGB images, and {name!r} is {field}. Use "mmap".')
            where = "auto"  # It only shares a group with some.
        if where == "auto":
            where = "device" if size <= self._device_bytes_left else "mmap"
        if where == "device" and previous is None:
            self._device_bytes_left -= size
        return where
