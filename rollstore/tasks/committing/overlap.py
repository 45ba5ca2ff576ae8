"""Whether one stored episode is the beginning or the end of another."""

from typing import NamedTuple

from rollstore.episode import FLAGS, Values
from rollstore.logs.compare import rows_differ
from rollstore.storage.parts.part import Part, Place

_STEP_BYTES = 16 << 20


class Stored(NamedTuple):
    part: Part
    place: Place

    def rows(self, name: str, start: int, count: int) -> Values:
        first = self.place.offset + start
        return self.part.array(name).read(first, first + count)

    def after(self, name: str, steps: int) -> Values | None:
        """A field's value after some steps, if it is known."""
        if steps < self.place.length:
            return self.rows(name, steps, 1)
        return self.part.final(name, self.place)


def begins_with(whole: Stored, piece: Stored) -> bool:
    """Flags are left out: what a log says of an ending can change as it grows."""
    return _matches(whole, piece, 0, FLAGS)


def ends_with(whole: Stored, piece: Stored) -> bool:
    skipped = whole.place.length - piece.place.length
    return skipped > 0 and _matches(whole, piece, skipped, ())


def _matches(whole: Stored, piece: Stored, skipped: int, ignored: tuple[str, ...]) -> bool:
    fields, length = whole.part.info.signature.fields, piece.place.length
    if length > whole.place.length:
        return False
    # All that the piece holds must be in the whole, or the whole could not stand in for it.
    for name, field in piece.part.info.signature.fields.items():
        if fields.get(name) != field:
            return False
        step = max(_STEP_BYTES // field.row_bytes, 1)
        for start in () if name in ignored else range(0, length, step):
            count = min(step, length - start)
            if rows_differ(
                whole.rows(name, skipped + start, count), piece.rows(name, start, count)
            ).any():
                return False
        final = piece.after(name, length)
        ours = None if final is None else whole.after(name, skipped + length)
        if final is not None and ours is not None and rows_differ(ours, final).any():
            return False
    return True
