"""Loading pickles, with any torch tensors in them, and without running any of their code."""

import io
import lzma
import pickle
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa

from rollstore.episode import Values
from rollstore.errors import SourceError
from rollstore.garbage_collector import collector_paused
from rollstore.logs.containers.pickle.frames import is_all_frames
from rollstore.logs.containers.pickle.inert import FastUnpickler, InertUnpickler, Record
from rollstore.logs.containers.pickle.pandas_objects import pandas_tree
from rollstore.logs.containers.pickle.rebuild import Rebuilder
from rollstore.logs.tree import Opaque, Tree, refusing

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C  # The first pickle of a file in torch's legacy format.
_COUNT_BYTES = 8  # In that format, each storage begins with the number of its elements.
_OTHER_TENSORDICT = Opaque("a lazy stack of TensorDicts")

Buffer = bytes | bytearray | memoryview
_STORAGES = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "ComplexFloat": "c8",
    "ComplexDouble": "c16",
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
    "Untyped": "u1",
    "BFloat16": "V2",
}


@contextmanager
def refusing_pickle() -> Iterator[None]:
    """Turn what reading a broken pickle raises into a refusal."""
    malformed = (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, OSError)
    others = (
        AttributeError,
        AssertionError,
        OverflowError,
        struct.error,
        zlib.error,
        lzma.LZMAError,
        pa.ArrowException,
    )
    try:
        with refusing("The pickle", *malformed, *others):
            yield
    except RecursionError:
        raise SourceError("It is nested too deeply to read. Save flat arrays instead.") from None


def load_pickle(file: IO[bytes], size: int, storage: Callable[[str], Buffer] | None = None) -> Tree:
    """The next pickle in a file, as a tree.

    `size` is that of the whole file. `storage` gives the bytes that torch keeps outside the pickle.
    """
    return _rebuilt(lambda: InertUnpickler(file, size).load(), storage)


def load_appended(file: io.BufferedReader, size: int) -> list[Tree]:
    """A tree for each pickle in a file of this `size`."""

    def load_all(load: Callable[[], Any]) -> list[Tree]:
        file.seek(0)
        trees = []
        while file.peek(1):
            trees.append(_rebuilt(load, None))
        return trees

    file.seek(0)
    if is_all_frames(file):
        with suppress(SourceError):  # The two word their errors differently, so one gives them all.
            return load_all(lambda: FastUnpickler(file).load())
    return load_all(lambda: InertUnpickler(file, size).load())


def _rebuilt(load: Callable[[], Any], storage: Callable[[str], Buffer] | None) -> Tree:
    with refusing_pickle(), collector_paused():
        return _Tensors(storage).whole_tree(load())


def load_legacy_torch(file: IO[bytes], data: Buffer) -> Tree:
    """The tree in torch's first format: five pickles, then each storage. `data` is all of it."""
    with refusing_pickle():
        magic, _, machine = (InertUnpickler(file, len(data)).load() for _ in range(3))
        if magic != LEGACY_MAGIC or not machine["little_endian"]:
            raise ValueError("it is not in torch's little-endian format")
        unpickler = InertUnpickler(file, len(data))
        kinds = {}
        inert = unpickler.persistent_load

        def note_kind(pid: Any) -> Record:
            if pid[0] == "storage":
                kind, key = pid[1], pid[2]
                kinds[key] = kind
            return inert(pid)

        unpickler.persistent_load = note_kind  # type: ignore[method-assign]
        root = unpickler.load()
        keys = InertUnpickler(file, len(data)).load()
        storages = {}
        offset = file.tell()
        for key in keys:
            size = struct.unpack_from("<Q", data, offset)[0] * _dtype(kinds[key]).itemsize
            offset += _COUNT_BYTES
            storages[key] = memoryview(data)[offset : offset + size]
            offset += size
        if offset != len(data):
            raise ValueError(f"its tensors should end at byte {offset:,} of {len(data):,}")
        return _Tensors(storages.__getitem__).whole_tree(root)


def _dtype(kind: type[Record]) -> np.dtype[Any]:
    return np.dtype(_STORAGES[kind.name.rpartition(".")[2].removesuffix("Storage")])


class _Tensors(Rebuilder):
    """A rebuilder that also makes tensors into NumPy views, which must lie in their storages."""

    def __init__(self, storage: Callable[[str], Buffer] | None) -> None:
        super().__init__(
            {
                "pickle.persistent_id": self._storage,
                "torch.storage._load_from_bytes": self._embedded_storage,
                "torch._utils._rebuild_tensor": self._tensor,
                "torch._utils._rebuild_tensor_v2": self._tensor,
                "torch._utils._rebuild_tensor_v3": self._untyped_tensor,
                "torch._utils._rebuild_parameter": lambda record: self.tree(record.args[0]),
                "torch._tensor._rebuild_from_type_v2": self._subclass,
                "tensordict._reductions._make_td": self._tensordict,
                "pandas": lambda record: pandas_tree(record, self),
            }
        )
        self._bytes_of = storage

    def _storage(self, record: Record) -> Values | Opaque:
        pid = record.args[0]  # Torch writes ("storage", kind, key, device, size), and maybe a view.
        if self._bytes_of is None or pid[0] != "storage":
            return Opaque("a reference to something outside the file")
        values = np.frombuffer(self._bytes_of(pid[2]), _dtype(pid[1]))
        if len(pid) > 5 and pid[5] is not None:  # Very old files have views of storages.
            _, offset, size = pid[5]
            return values[offset : offset + size]
        return values

    def _embedded_storage(self, record: Record) -> Tree:
        data = self.raw(record.args[0])
        return load_legacy_torch(io.BytesIO(data), data)

    def _tensor(self, record: Record, dtype: np.dtype[Any] | None = None) -> Values | Opaque:
        storage, offset, shape, strides = map(self.tree, record.args[:4])
        if isinstance(storage, Opaque):
            return storage
        dtype = storage.dtype if dtype is None else dtype
        if dtype.kind not in "biufc" or storage.dtype.hasobject:
            return Opaque("bfloat16 or other values that NumPy lacks")
        if isinstance(record.args[-1], dict) and any(record.args[-1].values()):
            return Opaque("a tensor with a pending negation or conjugation")
        if 0 in shape:
            return np.zeros(shape, dtype)
        steps = [stride * dtype.itemsize for stride in strides]
        last = sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
        negative = min(offset, *shape, *steps, 0) < 0
        if negative or (offset + 1) * dtype.itemsize + last > storage.nbytes:
            raise ValueError("a tensor lies outside its storage")
        return np.ndarray(shape, dtype, storage, offset * dtype.itemsize, steps)

    def _untyped_tensor(self, record: Record) -> Values | Opaque:
        name = record.args[6].name.removeprefix("torch.")
        known = name in ("uint16", "uint32", "uint64")
        return self._tensor(record, np.dtype(name if known else "V1"))

    def _tensordict(self, record: Record) -> Tree:
        _, state = record.args
        return self.tree(state["_tensordict"]) if "_tensordict" in state else _OTHER_TENSORDICT

    def _subclass(self, record: Record) -> Tree:
        function, _, arguments, _ = record.args
        return self.tree(function(*arguments))  # Also a record, so this only notes the call.
