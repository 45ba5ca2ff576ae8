"""What a backend says of an object without reading it."""

from typing import NamedTuple


class Listed(NamedTuple):
    key: str
    size: int
    modified: float  # Seconds since 1970, by the backend's clock.
    tag: str = ""  # Changes with the content, where the backend has such a thing.
