"""The `jpeg` placement: images served from JPEG files in the cache, at the training size."""

from collections.abc import Sequence

import numpy as np

from rollstore.cameras.pictures import decode_jpeg
from rollstore.episode import Ints, Values
from rollstore.loaders.gather.host import HostColumn, Table
from rollstore.parallel import in_shares
from rollstore.storage.cache.contents import Jpegs
from rollstore.storage.cache.decoded import Wanted, map_field
from rollstore.storage.cache.folder import Cache
from rollstore.storage.selection import Selection

_SIZE_BYTES = 8


def jpeg_column(cache: Cache, selection: Selection, name: str, finals: bool) -> HostColumn:
    steps = _table(cache, selection, name, final=False)
    return HostColumn(steps, _table(cache, selection, name, final=True) if finals else None)


def _table(cache: Cache, selection: Selection, name: str, final: bool) -> Table:
    field, parts = selection.fields[name], selection.part_names(name, final)
    contents = Jpegs(field, selection.sizes.get(name))
    mapped = map_field(cache, Wanted(selection.snapshot, name, final, parts, contents))
    infos = (selection.snapshot.parts[part] for part in parts)
    counts = np.array([info.episodes if final else info.rows for info in infos])
    tables = zip(mapped.stops - _SIZE_BYTES * counts, mapped.stops, strict=True)
    each_part = [mapped.rows[start:stop].view("<i8") for start, stop in tables]
    sizes = np.concatenate(each_part)
    stops = np.concatenate(
        [s + np.cumsum(own) for s, own in zip(mapped.starts, each_part, strict=True)]
    )

    def take(rows: Ints) -> Values:
        out = np.empty((len(rows), *field.shape), np.uint8)
        spans = list(map(slice, (stops[rows] - sizes[rows]).tolist(), stops[rows].tolist()))

        def decode(share: Sequence[int]) -> None:
            for i in share:
                decode_jpeg(mapped.rows[spans[i]], out[i])

        in_shares(decode, range(len(rows)), out.nbytes)
        return out

    return Table(take, selection.firsts(name, final, np.cumsum(counts) - counts))
