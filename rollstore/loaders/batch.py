"""What a loader yields."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor


class Batch(Mapping[str, Tensor]):
    """Field names to tensors of shape (segments, length, ...). Later batches never change it."""

    __slots__ = ("_fields", "episode", "mask", "start")

    def __init__(
        self, fields: dict[str, Tensor], mask: Tensor, episode: Tensor, start: Tensor
    ) -> None:
        self._fields = fields
        self.mask = mask  # bool (segments, length): true where the step is real.
        self.episode = episode  # int64 (segments,): episode ids.
        self.start = start  # int64 (segments,): negative if the segment begins with padding.

    @property
    def masks(self) -> dict[str, Tensor]:
        """The mask of each field."""
        return dict.fromkeys(self._fields, self.mask)

    def to(self, device: str | torch.device) -> "Batch":
        fields = {name: values.to(device) for name, values in self._fields.items()}
        return Batch(fields, self.mask.to(device), self.episode.to(device), self.start.to(device))

    def __getitem__(self, name: str) -> Tensor:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name} {tuple(values.shape)}" for name, values in self.items())
        return f"<Batch on {self.mask.device}: {fields}>"
