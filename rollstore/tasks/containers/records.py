"""Inert stand-ins for whatever a pickle names.

A pickle is a program that imports things and calls them. Here every import yields a new subclass
of `Record`, which only notes what it was given. That goes for NumPy too, so no constructor or
`__setstate__` ever sees a log's bytes. `rebuild` turns the notes into data afterwards.
"""

import pickle
from collections.abc import Iterable
from typing import IO, Any, ClassVar, Self

from rollstore.errors import SourceError


class Record:
    __slots__ = ("args", "called", "elements", "pairs", "state")
    name: ClassVar[str]
    args: tuple[Any, ...]
    called: bool  # The name was called, as a function is, and not only instantiated.
    elements: list[Any]
    pairs: list[tuple[Any, Any]]
    state: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.called, self.state = args, False, kwargs or None
        self.elements, self.pairs = [], []
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.called = True

    def __call__(self, *args: Any) -> "Record":
        return type(self)(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def append(self, element: Any) -> None:
        self.elements.append(element)

    def extend(self, elements: Iterable[Any]) -> None:
        self.elements.extend(elements)


class InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        # Latin-1 maps bytes to characters one to one, which keeps Python 2's arrays intact.
        super().__init__(file, encoding="latin1")
        self._classes: dict[str, type[Record]] = {}

    def find_class(self, module: str, name: str, /) -> type[Record]:
        full = f"{module}.{name}"
        if full not in self._classes:
            self._classes[full] = type("Record", (Record,), {"__slots__": (), "name": full})
        return self._classes[full]

    def persistent_load(self, pid: Any, /) -> Any:
        raise SourceError(
            "The pickle refers to data outside itself, as a file from torch.save does. "
            "Save its arrays as NumPy arrays, in an NPZ or a plain pickle."
        )
