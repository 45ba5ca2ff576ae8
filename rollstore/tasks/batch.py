"""A worker's job: read a batch of sources into unpublished parts, and hand back a receipt."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import xxhash

from rollstore.errors import SourceError
from rollstore.progress import meter
from rollstore.recipe import Recipe, parse_recipe
from rollstore.storage.ledger import SourceState
from rollstore.storage.part import PartInfo
from rollstore.tasks.containers import Opener, recognise
from rollstore.tasks.containers.tree import NotALogError
from rollstore.tasks.discover import Source, cannot_open, examine
from rollstore.tasks.findings import Findings
from rollstore.tasks.plan import Batch, cost, release
from rollstore.tasks.read import read_source
from rollstore.tasks.write import EpisodeSink

# Content decides how a file is read. Its name only decides whether an unreadable one is a stray.
_LOG_SUFFIXES = {".pkl", ".pickle", ".p", ".npz", ".npy", ".pt", ".pth", ".h5", ".hdf5", ".parquet"}


@dataclass(frozen=True)
class Reading:
    """What came of one source."""

    state: SourceState
    episodes: pa.Table | None = None  # None if the source was not read.
    findings: Findings = field(default_factory=lambda: Findings(""))
    lasting: bool = True  # False if another try may go differently, with the same file.
    same_as: SourceState | None = None  # An earlier state with these very bytes, perhaps elsewhere.
    # When file and recipe have both changed: the new file under the old recipe. It shows which
    # stored episodes the file still holds, and so which of them the new recipe may replace.
    catch_up: "Reading | None" = None


@dataclass(frozen=True)
class Receipt:
    readings: list[Reading]
    parts: list[PartInfo]


def read_batch(batch: Batch) -> Receipt:
    sink = EpisodeSink(batch.base)
    try:
        return Receipt(
            [_Visit(source, batch, sink).run() for source in batch.sources], sink.close()
        )
    except BaseException:
        sink.discard()
        raise


class _Visit:
    def __init__(self, source: Source, batch: Batch, sink: EpisodeSink) -> None:
        self._source, self._batch, self._sink = source, batch, sink
        self._path = Path(source.location)
        self._share_left = 1.0
        self._state = SourceState(
            root=source.root,
            path=source.path,
            size=source.size,
            mtime_ns=source.mtime_ns,
            digest=None,
            recipe=batch.recipe.reading(),
            reader=release(),
            status="ingested",
        )

    def run(self) -> Reading:
        try:
            reading = self._read()
        except NotALogError as error:
            reading = self._not_a_log(str(error))
        except SourceError as error:
            reading = self._refused(str(error))
        except OSError as error:
            reading = self._refused(cannot_open(error), lasting=False)
        except MemoryError:
            reason = "It needs more memory than there is. Use fewer workers, or smaller files."
            reading = self._refused(reason, lasting=False)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            # No file, however odd, may keep the others out of the store.
            reading = self._refused(
                f"Its structure is one that rollstore did not expect ({error!r}). Save it as a "
                "dict of NumPy arrays, and please report this."
            )
        self._advance(1)
        now = examine(self._source.root, self._source.path)
        changed = (now.size, now.mtime_ns) != (self._source.size, self._source.mtime_ns)
        if changed and reading.state.status != "ignored":
            return self._refused("It changed while it was being read. Run again.", lasting=False)
        return reading

    def _read(self) -> Reading:
        opener = recognise(self._path)
        if opener is None:
            raise NotALogError(
                "neither a pickle nor a NumPy file" if self._source.size else "empty"
            )
        state = replace(self._state, digest=_file_digest(self._path))
        previous = self._batch.previous.get(state.location)
        same = previous if previous and previous.digest == state.digest else None
        same = same or self._batch.vacated.get(state.digest or "")
        if same and same.recipe == state.recipe:
            kept = replace(state, episodes=same.episodes, partial=same.partial, reader=same.reader)
            return Reading(kept, same_as=same)
        reading = self._read_with(opener, self._batch.recipe, state)
        if same or not previous or previous.recipe == state.recipe:
            return replace(reading, same_as=same)
        earlier = parse_recipe(json.loads(previous.recipe), "An earlier recipe of the store")
        try:
            catch_up = self._read_with(opener, earlier, replace(state, recipe=previous.recipe))
        except SourceError:
            return reading
        return replace(reading, catch_up=catch_up)

    def _read_with(self, opener: Opener, recipe: Recipe, state: SourceState) -> Reading:
        findings = Findings(state.path)
        episodes = read_source(self._path, opener, recipe, self._sink, findings, self._advance)
        return Reading(state, episodes, findings)

    def _advance(self, share: float) -> None:
        share = min(share, self._share_left)
        self._share_left -= share
        meter().advance(share * cost(self._source))

    def _not_a_log(self, what: str) -> Reading:
        if self._source.named or self._path.suffix.lower() in _LOG_SUFFIXES:
            return self._refused(f"It is {what}. Check that it was written and copied in full.")
        return Reading(replace(self._state, status="ignored", reason=f"It is {what}."))

    def _refused(self, reason: str, lasting: bool = True) -> Reading:
        reason = reason.encode(errors="backslashreplace").decode()
        return Reading(replace(self._state, status="refused", reason=reason), lasting=lasting)


def _file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            state.update(piece)
    return state.hexdigest()
