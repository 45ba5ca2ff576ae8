"""The types that every layer shares: fields, signatures, and blocks of whole episodes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Size = tuple[int, int]  # Of an image: its height and width.

ENDINGS = ("terminated", "truncated", "done", "unfinished", "unknown")
SPLITS = ("train", "val", "test")
ALIVE = "alive"  # The field that says which of several agents act at a step.
CORE_ROLES = ("observation", "action", "reward")
FLAGS = ("terminated", "truncated")
NEXT = "next_"
_TEXT_DTYPE = "string"


def under(name: str, group: str) -> bool:
    """Whether `name` is `group` itself or is nested in it, as `observation.image` is."""
    return name == group or name.startswith(group + ".")


def most_specific(name: str, groups: Iterable[str]) -> str | None:
    """Of the groups that a field is under, the innermost."""
    return max((group for group in groups if under(name, group)), key=len, default=None)


def is_core(name: str) -> bool:
    """Whether a field must be the same in every episode of a store."""
    return name.partition(".")[0] in CORE_ROLES


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate `arange(start, start + length)` for each pair."""
    offsets = np.cumsum(lengths) - lengths
    return np.asarray(np.repeat(starts - offsets, lengths) + np.arange(int(lengths.sum())))


def groups_of(sizes: Ints, size: int) -> list[slice]:
    """Slices that group consecutive items to about `size` in all. No item is divided."""
    firsts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // size, prepend=-1)).tolist()
    return [slice(*bounds) for bounds in pairwise([*firsts, len(sizes)])]


def shifted(later: Values, final: Values | None) -> Values:
    """A field's next values: its rows from the second on, then its final value or a masked row."""
    if final is not None:
        return np.concatenate([later, final])
    rows = np.concatenate([later, np.zeros((1, *later.shape[1:]), later.dtype)])
    mask = np.zeros(rows.shape, bool)
    mask[-1] = True
    return np.ma.MaskedArray(rows, mask)


class Edge(IntEnum):
    """Bits that say what a log leaves open about an episode's two ends."""

    MAY_LACK_START = 1  # As the first of a log may, if the log keeps only its newest steps.
    LACKS_START = 2  # A ring has overwritten the steps before it. The bit above is set too.
    MAY_LACK_END = 4  # As the last of a log may, if its writer flags the row where it stops saving.
    LACKS_END = 8  # It is unfinished. The bit above is set too.
    UNBOUNDED = 16  # It is a whole log in which no episode ends.
    BY_PIECES = 32  # It is unbounded, and each piece of it counts as a recording of its own.


class Kind(Enum):
    """What a field holds. This decides its codec, and what can be done with it."""

    NUMBERS = "numbers"
    TEXT = "text"
    FRAMES = "frames"  # Only from a log to a part. Users get a camera's pixels, which are numbers.


class Field(NamedTuple):
    """The type of one step of a field. `dtype` is a NumPy name, or "string" for text."""

    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, rows: Values) -> "Field":
        """The type of an array from a log or a program, in which objects are `str` or frames."""
        if not rows.dtype.hasobject:
            return Field(rows.dtype.name, rows.shape[1:])
        camera = getattr(rows.flat[0], "camera", None) if rows.size else camera_of(rows)
        return camera or Field(_TEXT_DTYPE, rows.shape[1:])

    def at(self, size: Size | None = None) -> "Field":
        """The type that users see, with images at this size or at their own."""
        return Field(self.dtype, self.shape if size is None else (*size, *self.shape[2:]))

    @property
    def kind(self) -> Kind:
        return Kind.TEXT if self.dtype == _TEXT_DTYPE else Kind.NUMBERS

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(object if self.kind is Kind.TEXT else self.dtype)

    @property
    def row_bytes(self) -> int:
        return self.numpy_dtype.itemsize * prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


class Camera(Field):
    """A field whose rows are encoded frames. It equals the field of their pixels."""

    bgr = False  # Whether their writer swapped red and blue, which decoding has to undo.

    @property
    def kind(self) -> Kind:
        return Kind.FRAMES

    def in_order(self, bgr: bool) -> "Camera":
        camera = Camera(*self)
        camera.bgr = bgr
        return camera


def camera_of(array: Any) -> Camera | None:
    """The type of an array's frames, without reading any. None if it holds something else."""
    return (array.dtype.metadata or {}).get("camera")


Schema = Mapping[str, Field]


def step_bytes(schema: Schema) -> int:
    return sum(field.row_bytes for field in schema.values())


def schema_to_json(schema: Schema) -> dict[str, Any]:
    document = {n: {"dtype": f.dtype, "shape": list(f.shape)} for n, f in sorted(schema.items())}
    for name, field in schema.items():
        if isinstance(field, Camera):
            document[name]["frames"] = "bgr" if field.bgr else "rgb"
    return document


def schema_from_json(document: Mapping[str, Any]) -> dict[str, Field]:
    schema = {name: Field(f["dtype"], tuple(f["shape"])) for name, f in document.items()}
    for name, entry in document.items():
        if "frames" in entry:
            schema[name] = Camera(*schema[name]).in_order(entry["frames"] == "bgr")
    return schema


@dataclass(frozen=True)
class Signature:
    """The fields that some episodes share, and which of them have a value after the last step."""

    fields: Schema
    finals: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        document = json.loads(text)
        return cls(schema_from_json(document["fields"]), tuple(document["finals"]))

    @cached_property
    def text(self) -> str:
        """The canonical JSON form. Content digests cover it, so it must never change."""
        document = {"fields": schema_to_json(self.fields), "finals": sorted(self.finals)}
        return json.dumps(document, sort_keys=True, separators=(",", ":"))

    @cached_property
    def core(self) -> dict[str, Field]:
        return {name: field.at() for name, field in self.fields.items() if is_core(name)}

    @cached_property
    def cameras(self) -> list[str]:
        return [name for name, field in self.fields.items() if isinstance(field, Camera)]


@dataclass(frozen=True)
class Episodes:
    """Whole episodes laid end to end. Working on many at once keeps short episodes cheap.

    Arrays are C-contiguous and in native byte order. Text is an object array of `str`, and a camera
    one of `Frame`.
    """

    lengths: Ints  # (E,), each at least 1
    data: Mapping[str, Values]  # (lengths.sum(), ...)
    final: Mapping[str, Values]  # (E, ...): the value after each episode's last step
    declared: Schema | None = None  # The fields' types, if known. Else the arrays give them.

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def signature(self) -> Signature:
        declared = self.declared or {}
        fields = {
            name: Field.of(rows) if rows.dtype.hasobject else declared.get(name) or Field.of(rows)
            for name, rows in sorted(self.data.items())
        }
        return Signature(fields, tuple(sorted(self.final)))

    def where(self, keep: Bools) -> "Episodes":
        if keep.all():
            return self
        rows = ranges(self.starts[keep], self.lengths[keep])
        return Episodes(
            self.lengths[keep],
            {name: values[rows] for name, values in self.data.items()},
            {name: values[keep] for name, values in self.final.items()},
            self.declared,
        )

    def returns(self) -> Floats | None:
        """Each episode's reward, summed over time and averaged over agents."""
        if "reward" not in self.data:
            return None
        reward = self.data["reward"]
        per_step = reward.reshape(len(reward), -1).real.mean(axis=1, dtype=np.float64)
        return np.asarray(np.add.reduceat(per_step, self.starts))


def schema_difference(expected: Schema, found: Schema) -> tuple[str, str, str] | None:
    """The first field on which two schemas disagree, and what each has for it."""
    for name in sorted({*expected, *found}):
        if expected.get(name) != found.get(name):
            return name, str(expected.get(name, "no such field")), str(found.get(name, "none"))
    return None
