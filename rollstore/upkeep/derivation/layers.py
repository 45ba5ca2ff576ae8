"""Copying a derivation's fields from scratch parts into layers over the episodes' parts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rollstore.episode import Episodes, Ints, Signature, groups_of, step_bytes
from rollstore.progress import meter
from rollstore.storage.backends.base import Backend
from rollstore.storage.parts.blocks import BLOCK_BYTES, episode_blocks
from rollstore.storage.parts.codecs import codec_of
from rollstore.storage.parts.part import Part, PartInfo, Place, part_key
from rollstore.storage.parts.part_writer import PartWriter
from rollstore.storage.snapshot import Snapshot
from rollstore.upkeep.derivation.computing import Result


class _Slot(NamedTuple):
    """Episodes that can share a layer."""

    base: str
    signature: str  # Of what they got. Some may lack a final value that others have.
    variant: int  # Copies of an episode share a place, and yet may have got different values.


class LayerWriter:
    """Writes layers, and remembers them, so that after a lost race it writes only what moved."""

    def __init__(self, backend: Backend, scratch: Iterable[PartInfo]) -> None:
        self._backend = backend
        self._scratch = {info.name: Part(backend, info) for info in scratch}
        self._layers: dict[tuple[str, tuple[tuple[int, Place], ...]], PartInfo] = {}
        self.written = [part.info for part in self._scratch.values()]

    def lay(
        self, head: Snapshot, derivation: int, results: Iterable[tuple[Place, Result]]
    ) -> dict[int, PartInfo]:
        """Give each episode's id with the layer that holds its fields, over its place in `head`."""
        variants: dict[Place, dict[bytes, int]] = defaultdict(dict)
        sources: dict[_Slot, dict[int, Place]] = defaultdict(dict)
        ids: dict[_Slot, list[int]] = defaultdict(list)
        for place, result in results:
            if result.scratch is not None:
                variant = variants[place].setdefault(result.fields_digest, len(variants[place]))
                signature = self._scratch[result.scratch.part].info.signature
                slot = _Slot(place.part, signature.text, variant)
                sources[slot][place.position] = result.scratch
                ids[slot].append(result.id)
        meter().begin("Writing", len(sources))
        layers: dict[int, PartInfo] = {}
        for slot, by_position in sources.items():
            base, key = head.part(slot.base), (slot.base, tuple(sorted(by_position.items())))
            if key not in self._layers:
                self._layers[key] = self._write(base, Signature.parse(slot.signature), by_position)
                self.written.append(self._layers[key])
            under = [each.info for each in base.stack]
            layer = self._layers[key].laid_over(slot.base, under, derivation)
            layers |= dict.fromkeys(ids[slot], layer)
            meter().advance(1)
        return layers

    def _write(self, base: Part, signature: Signature, sources: Mapping[int, Place]) -> PartInfo:
        """A part with the rows of `base`. Where `sources` has no episode, they are blank."""
        lengths = np.diff(base.episode_ends(), prepend=0)
        given = np.isin(np.arange(len(lengths)), list(sources))
        writer = PartWriter(self._backend, signature)
        try:
            for run in np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(given)) + 1):
                if given[run[0]]:
                    places = [sources[position] for position in run.tolist()]
                    for _, episodes in episode_blocks(self._scratch.__getitem__, places):
                        writer.append(episodes)
                else:
                    sizes = lengths[run] * step_bytes(signature.fields)
                    for group in groups_of(sizes, BLOCK_BYTES):
                        writer.append(_blank(signature, lengths[run[group]]))
            return writer.close()
        except BaseException:
            self._backend.discard(part_key(writer.name))
            raise


def _blank(signature: Signature, lengths: Ints) -> Episodes:
    data = {
        name: np.full((lengths.sum(), *field.shape), codec_of(field).blank, field.numpy_dtype)
        for name, field in signature.fields.items()
    }
    final = {name: data[name][: len(lengths)] for name in signature.finals}
    return Episodes(lengths, data, final, signature.fields)
