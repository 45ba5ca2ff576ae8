"""Whether one stored episode is the beginning or the end of another."""

from rollstore.storage.part import Part, Place
from rollstore.tasks.compare import rows_differ

_FLAGS = ("terminated", "truncated")
_STEP_BYTES = 16 << 20

Stored = tuple[Part, Place]


def begins_with(whole: Stored, piece: Stored) -> bool:
    """Flags are left out: a log that is saved in mid-episode may flag its last row."""
    return _matches(whole, piece, 0, _FLAGS)


def ends_with(whole: Stored, piece: Stored) -> bool:
    skipped = whole[1].length - piece[1].length
    return skipped > 0 and _matches(whole, piece, skipped, ())


def _matches(whole: Stored, piece: Stored, skipped: int, ignored: tuple[str, ...]) -> bool:
    (part, place), (piece_part, piece_place) = whole, piece
    fields, length = part.info.signature.fields, piece_place.length
    if length > place.length:
        return False
    # Every field of the piece must be in the whole, or the whole could not stand in for it.
    for name, field in piece_part.info.signature.fields.items():
        if fields.get(name) != field:
            return False
        step = max(_STEP_BYTES // field.row_bytes, 1)
        for start in () if name in ignored else range(0, length, step):
            count = min(step, length - start)
            here, there = place.offset + skipped + start, piece_place.offset + start
            ours = part.read(f"data/{name}", here, here + count)
            if rows_differ(ours, piece_part.read(f"data/{name}", there, there + count)).any():
                return False
    return True
