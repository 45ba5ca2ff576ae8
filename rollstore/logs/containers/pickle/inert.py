"""Inert stand-ins for whatever a pickle names.

A pickle is a program that imports things and calls them. Here every import yields a new subclass
of `Record`, which only notes what it was given. That goes for NumPy and torch too, so no
constructor or `__setstate__` ever sees a log's bytes. `rebuild` turns the notes into data.
"""

import codecs
import pickle
from collections.abc import Callable, Iterable
from math import prod
from typing import IO, Any, ClassVar, Self

_PIECE_BYTES = 1 << 20
_LONG_TEXT = 1 << 16  # Longer text is probably an array's data, and is kept as bytes.
_JOBLIB_ARRAY = "NumpyArrayWrapper"  # In joblib itself, or in scikit-learn's old copy of it.
_HAS_OBJECTS = 1  # A bit in the flags of a dtype.


class Record:
    """A note of one object that a pickle would have made: its arguments, items and state."""

    __slots__ = ("args", "called", "elements", "pairs", "state")
    name: ClassVar[str]
    args: tuple[Any, ...]
    called: bool  # The name was called, as a function is, and not only instantiated.
    # Lists only once there is something in them: a log of single steps has millions of records.
    elements: list[Any] | None
    pairs: list[tuple[Any, Any]] | None
    state: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self.args = args
        self.called = False
        self.state = kwargs or None
        self.elements = self.pairs = None
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.called = True

    def __call__(self, *args: Any) -> "Record":
        return type(self)(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs = self.pairs or []
        self.pairs.append((key, value))

    def append(self, element: Any) -> None:
        self.extend([element])

    def extend(self, elements: Iterable[Any]) -> None:
        self.elements = self.elements or []
        self.elements.extend(elements)


class Latin1(bytearray):
    """Long text, a byte for each character. Older protocols hold the data of arrays as text."""


class _Bounded:
    """A file that fails at once when asked for more than it has, and so allocates nothing."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._size = size
        self.readline = file.readline

    def require(self, count: int) -> None:
        if count > _LONG_TEXT and count > self._size - self._file.tell():
            raise EOFError(f"it claims {count:,} more bytes")

    def read(self, count: int) -> bytes:
        self.require(count)
        data = self._file.read(count)
        if len(data) < count:
            raise EOFError("it ends early")
        return data


class _InertImports:
    """What makes an unpickler import nothing, and give a `Record` for each object."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)  # type: ignore[call-arg]
        self._classes: dict[str, type[Record]] = {}

    def find_class(self, module: str, name: str, /) -> type[Record]:
        full = f"{module}.{name}"
        if full not in self._classes:
            self._classes[full] = type("Record", (Record,), {"__slots__": (), "name": full})
        return self._classes[full]

    def persistent_load(self, pid: Any) -> Record:
        return self.find_class("pickle", "persistent_id")(pid)


class FastUnpickler(_InertImports, pickle.Unpickler):
    """The inert unpickler in C. It bounds nothing, so a file must first pass `is_all_frames`."""

    def find_class(self, module: str, name: str, /) -> type[Record]:
        if name == _JOBLIB_ARRAY:
            raise pickle.UnpicklingError("joblib's arrays lie between the opcodes")
        return super().find_class(module, name)


_Unpickler: Any = pickle._Unpickler


class InertUnpickler(_InertImports, _Unpickler):  # type: ignore[misc]
    """The inert unpickler in Python, which is safe with any bytes. `size` bounds it."""

    dispatch: ClassVar[dict[int, Any]] = dict(_Unpickler.dispatch)

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._nested: Callable[[], Any] = lambda: InertUnpickler(file, size).load()
        self._bounded = _Bounded(file, size)
        super().__init__(self._bounded)

    def get_extension(self, code: int) -> None:
        self.append(self.find_class("copyreg", f"extension_{code}"))

    def _decode_string(self, value: bytes) -> str | Latin1:
        """Python 2's `str`. Latin-1 maps bytes to characters one to one, keeping arrays intact."""
        return Latin1(value) if len(value) > _LONG_TEXT else value.decode("latin1")

    def _load_bytearray(self) -> None:
        self.append(self._long(bytearray(), int.from_bytes(self.read(8), "little")))

    def _load_python2_text(self) -> None:
        count = int.from_bytes(self.read(4), "little")
        if count <= _LONG_TEXT:
            self.append(self._decode_string(self.read(count)))
        else:
            self.append(self._long(Latin1(), count))

    def _load_text(self) -> None:
        count = int.from_bytes(self.read(4), "little")
        if count <= _LONG_TEXT or self.proto > 2:
            self.append(str(self.read(count), "utf-8", "surrogatepass"))
            return
        self._bounded.require(count)
        sizes = [min(_PIECE_BYTES, count - start) for start in range(0, count, _PIECE_BYTES)]
        pieces = codecs.iterdecode(map(self.read, sizes), "utf-8", "surrogatepass")
        narrow = Latin1()
        for piece in pieces:
            try:
                narrow += piece.encode("latin1")
            except UnicodeEncodeError:
                self.append(narrow.decode("latin1") + piece + "".join(pieces))
                return
        self.append(narrow)

    def _load_build(self) -> None:
        self.load_build()
        built = self.stack[-1]
        if isinstance(built, Record) and built.name.endswith(f".{_JOBLIB_ARRAY}"):
            self.stack[-1] = self._joblib_array(built.state)

    def _joblib_array(self, header: dict[str, Any]) -> Any:
        """joblib pickles a header for each array, and writes the data straight after it."""
        dtype, shape = header["dtype"], header["shape"]
        itemsize, _, flags = dtype.state[5:8]
        if flags & _HAS_OBJECTS:
            return self._nested()
        if header.get("numpy_array_alignment_bytes") is not None:
            self.read(self.read(1)[0])
        if itemsize < 0:  # For numbers, it is in a code such as "f8".
            itemsize = int(dtype.args[0][1:])
        data = self._long(bytearray(), prod(map(int, shape)) * int(itemsize))
        array = self.find_class("numpy._core.numeric", "_frombuffer")
        return array(data, dtype, shape, header["order"])

    def _long(self, data: bytearray, count: int) -> bytearray:
        """Read in pieces, so that the data is never in memory twice."""
        if count > _PIECE_BYTES:
            self._bounded.require(count)
        while len(data) < count:
            data += self.read(min(_PIECE_BYTES, count - len(data)))
        return data

    dispatch[pickle.BUILD[0]] = _load_build
    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray
    dispatch[pickle.BINSTRING[0]] = _load_python2_text
    dispatch[pickle.BINUNICODE[0]] = _load_text
