"""Choosing a placement for each field."""

from collections.abc import Collection, Mapping
from typing import Literal, get_args

import torch

from rollstore.arguments import one_of
from rollstore.episode import most_specific, under
from rollstore.errors import UsageError, listing, suggestion
from rollstore.loaders import cuda

Where = Literal["auto", "device", "mmap", "compressed"]
Placement = Where | Mapping[str, Where]

# The model and its activations are usually allocated after the loader is built.
_SHARE_OF_DEVICE = 0.25


class PlacementPolicy:
    def __init__(self, placement: Placement, device: torch.device) -> None:
        named = isinstance(placement, Mapping)
        self._named = dict(placement) if isinstance(placement, Mapping) else {}
        self._default = "auto" if named else one_of("placement", placement, get_args(Where))
        for name, where in self._named.items():
            one_of(f"The placement of {name!r}", where, get_args(Where))
        self.device = device
        self._room = int(cuda.free_bytes(device) * _SHARE_OF_DEVICE)

    def check(self, fields: Collection[str]) -> None:
        for group in self._named:
            if not any(under(name, str(group)) for name in fields):
                raise UsageError(
                    f"placement names {group!r}, which is not a stored field."
                    f"{suggestion(str(group), fields)} The fields are {listing(fields, 40)}."
                )

    def asked(self, name: str) -> str:
        group = most_specific(name, self._named)
        return self._default if group is None else self._named[group]

    def choose(self, name: str, size: int, was: str | None) -> str:
        """For a field of `size` bytes. A field stays where it was when its store grows."""
        where = was or self.asked(name)
        if where == "auto":
            where = "device" if size <= self._room else "mmap"
        if where == "device" and was is None:
            self._room -= size
        return where
