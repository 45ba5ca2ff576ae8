"""Calling a derivation's function on a batch of episodes. This publishes nothing."""

import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

from rollstore.episode import Schema, schema_difference
from rollstore.errors import StoreError, UsageError
from rollstore.progress import meter
from rollstore.storage.catalog.digests import digests
from rollstore.storage.parts.part import PartInfo, Place
from rollstore.storage.parts.writer import EpisodeWriter
from rollstore.upkeep.derivation.inputs import ChunkReader, InputEpisode
from rollstore.upkeep.derivation.outputs import Outputs, checked_outputs
from rollstore.upkeep.derivation.plan import EpisodeBatch, Function, earlier_than, load_function


class Result(NamedTuple):
    """What the function gave for one episode."""

    id: int
    digest: bytes  # The episode's.
    meta: dict[str, Any]
    masked_keys: tuple[str, ...]  # What it read whose last row was masked.
    scratch: Place | None = None  # Where its fields lie for now, if it gave any.
    fields_digest: bytes = b""
    reward_sum: float | None = None  # The episode's return, if it gave rewards.


class Given(NamedTuple):
    """The fields that a derivation gave, which it must then give to every episode."""

    fields: Schema
    to: str  # To what, in words.

    def require_same(self, name: str, episode: int, fields: Schema) -> None:
        if difference := schema_difference(self.fields, fields):
            field, before, now = difference
            raise failure(
                name,
                episode,
                f"For '{field}' it gave {now}, and {self.to} got {before}. Give every episode the "
                "same fields, dtypes and shapes. A function that has changed needs a new name.",
            )


class Computed(NamedTuple):
    """The outcome of one batch."""

    results: list[Result]
    parts: list[PartInfo]  # Scratch parts, which no version will list.
    first: Given
    used: set[str]  # The fields that the function read.


def scratch_parts(batches: Iterable[Computed]) -> list[PartInfo]:
    return [part for batch in batches for part in batch.parts]


def failure(name: str, episode: int, reason: str) -> UsageError:
    return UsageError(
        f"The derivation '{name}' failed on episode {episode}, so nothing was committed. {reason}"
    )


def compute(batch: EpisodeBatch, function: Function | str, first: Given | None = None) -> Computed:
    """Call the function on each episode, and write the fields that it gives to scratch parts."""
    base, name, loaded = batch.base, batch.name, load_function(function)
    for each in base.manifest.derivations:
        if each.name == name:
            first = Given(each.fields, "the episodes of earlier runs")
    earlier, reader = earlier_than(base, name), ChunkReader()
    results, used = [], set[str]()
    with EpisodeWriter(base.backend) as writer:
        for row in batch.rows.to_pylist():
            episode = InputEpisode(row, base.part(row["part"]), earlier, reader)
            outputs = _call(loaded, episode, name, row["id"])
            first = first or Given(outputs.fields, f"episode {row['id']}")
            first.require_same(name, row["id"], outputs.fields)
            used |= episode.used
            result = Result(row["id"], row["digest"], outputs.meta, episode.masked_keys)
            steps = outputs.steps
            if steps.data:
                returns = steps.returns()
                result = result._replace(
                    scratch=writer.append(steps)[0],
                    fields_digest=digests(steps)[0],
                    reward_sum=None if returns is None else float(returns[0]),
                )
            results.append(result)
            meter().advance(1)
    assert first is not None  # No batch is empty.
    return Computed(results, writer.parts, first, used)


def _call(function: Function, episode: InputEpisode, name: str, number: int) -> Outputs:
    try:
        return checked_outputs(function(episode), episode)
    except StoreError:
        raise
    except UsageError as error:
        raise failure(name, number, str(error)) from error
    except Exception as error:
        # The command shows no traceback, so the message has the function's own line.
        frame = traceback.extract_tb(error.__traceback__, limit=2)[-1]
        reason = (
            f"It raised {error!r:.600} at line {frame.lineno} of {frame.filename}. Mend the "
            "function, or exclude the episode."
        )
        raise failure(name, number, reason) from error
