"""Sizes, durations and counts, as people write and read them."""

import re
from collections.abc import Mapping
from itertools import islice

from pydantic import ByteSize, TypeAdapter

from rollstore.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_bytes(name: str, text: str) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValueError:
        raise UsageError(
            f"{name} must be a size such as 500M, 8G or 1.5TiB, not {text!r}."
        ) from None


def show_bytes(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ")


def parse_seconds(name: str, duration: str | float) -> float:
    """Parse a duration such as "10m" into seconds.

    A unit is needed, because a `grace` of 7 would otherwise mean seconds, and not days.
    """
    if duration in (0, "0"):
        return 0
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd])", str(duration)):
        return float(match[1]) * _SECONDS[match[2]]
    raise UsageError(
        f"{name} must be 0, or a duration with a unit such as 30s, 10m or 7d, not {duration!r}."
    )


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def show_fields(described: Mapping[str, str], most: int = 12) -> str:
    shown = [f"{name} {text}" for name, text in islice(described.items(), most)]
    if len(described) > most:
        shown.append(f"{len(described) - most:,} more")
    return ", ".join(shown)
