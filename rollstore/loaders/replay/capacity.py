"""How much a buffer may hold."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import torch

from rollstore.arguments import number, one_of, whole_number
from rollstore.errors import UsageError
from rollstore.loaders import cuda
from rollstore.units import parse_bytes, show_bytes

# What the index of a buffer takes in RAM for each row, unless episodes are very short.
_INDEX_BYTES = 48
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Usage(NamedTuple):
    """An amount of a buffer's contents, in each unit that a capacity can count."""

    episodes: int
    steps: int
    rows: int  # The steps, and one for each episode that has a final value.


class Capacity(NamedTuple):
    """A buffer's limit. Checkpoints list these fields by position, so their order is fixed."""

    unit: str  # "steps", "episodes" or "bytes"
    amount: int | None
    overhead: int = 0  # Bytes that count for each row besides its fields.

    @classmethod
    def of(cls, capacity: int | str | None, unit: str, device: torch.device) -> Self:
        one_of("unit", unit, ("steps", "episodes"))
        if capacity is None:
            return cls(unit, None)
        if not isinstance(capacity, str):
            return cls(unit, whole_number("capacity", capacity, 1))
        if unit != "steps" or capacity.strip().isdigit():
            raise UsageError(
                f'capacity={capacity!r} is text, which stands for bytes, as "8G" does. Give a '
                f"number of {unit} as an integer."
            )
        if not capacity.endswith("%"):
            return cls("bytes", parse_bytes("capacity", capacity))
        share: object = capacity
        with suppress(ValueError):
            share = float(capacity[:-1])
        size = int(number("capacity, in per cent,", share, 0, 100) / 100 * _memory(device))
        return cls("bytes", size, overhead=_INDEX_BYTES if device.type == "cpu" else 0)

    def most_rows(self, row_bytes: int) -> int | None:
        """How many rows fit, or None unless the capacity is in bytes."""
        if self.unit != "bytes" or self.amount is None:
            return None
        return max(self.amount // (row_bytes + self.overhead) - 1, 0)  # One row holds zeros.

    def holds(self, usage: Usage, row_bytes: int) -> bool:
        if (rows := self.most_rows(row_bytes)) is not None:
            return usage.rows <= rows
        used = usage.episodes if self.unit == "episodes" else usage.steps
        return self.amount is None or used <= self.amount

    def __str__(self) -> str:
        if self.amount is None:
            return "unbounded"
        return show_bytes(self.amount) if self.unit == "bytes" else f"{self.amount:,} {self.unit}"


def _memory(device: torch.device) -> int:
    if device.type == "cuda":
        return cuda.total_bytes(device)
    if device.type != "cpu":
        raise UsageError(f'The size of {device} is not known. Give the capacity in bytes, as "8G".')
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CGROUP_LIMITS:  # A container may have less than its machine.
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)
