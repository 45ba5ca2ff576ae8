"""What a container yields."""

from dataclasses import dataclass
from typing import Any

# Dicts, lists and tuples, whose leaves are arrays, numbers, text, None and `Opaque`.
Tree = Any


@dataclass(frozen=True)
class Opaque:
    """Something that cannot be stored. `what` describes it: "a datetime.date object"."""

    what: str


class NotALogError(Exception):
    """The file turned out to be something else, such as a zip of documents."""
