"""A loader's `state_dict`: only tensors and plain values, so that `weights_only` loads it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from rollstore.errors import UsageError
from rollstore.loaders.delivery.stream import Stream
from rollstore.loaders.samplers import Sampler
from rollstore.loaders.sources.base import EpisodeSource
from rollstore.loaders.tensors import swap_arrays_and_tensors

_FORMAT = 1
# The state of a loader whose buffer holds too little to draw from.
WAITING = {"format": _FORMAT, "waiting": True}


def save_state(
    stream: Stream, sampler: Sampler, sources: Sequence[EpisodeSource]
) -> dict[str, Any]:
    return {**_context(stream, sampler, sources), **swap_arrays_and_tensors(stream.state())}


def load_state(
    state: object, stream: Stream, sampler: Sampler, sources: Sequence[EpisodeSource]
) -> None:
    """Move the stream to a saved state. One from other settings or episodes is refused."""
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise UsageError("This is not a loader's state. Give what `loader.state_dict()` returned.")
    if state["format"] > _FORMAT:
        raise UsageError("This state is from a newer rollstore. Upgrade rollstore.")
    ours = _context(stream, sampler, sources)
    for name, value in ours["settings"].items():
        was = state["settings"][name]
        if not (_is_same_sampler(was, sampler) if name == "sampler" else was == value):
            raise UsageError(
                f"The state was saved with {name} = {was}, and this loader has "
                f"{value}. Build the loader as it was, or start afresh without the state."
            )
    for saved, described, source in zip(state["sources"], ours["sources"], sources, strict=True):
        _check_source(saved, described, source)
    stream.load(swap_arrays_and_tensors(dict(state)))


def _is_same_sampler(saved: str, sampler: Sampler) -> bool:
    """Whether a saved description fits the sampler. Arguments that it lacks count as defaults."""
    kind, _, listed = saved.removesuffix(")").partition("(")
    arguments = dict(re.findall(r"(\w+)=(.*?)(?=, \w+=|$)", listed))
    return kind == type(sampler).__name__ and sampler.defaults() | arguments == sampler.arguments()


def _check_source(saved: Mapping[str, Any], ours: Mapping[str, Any], source: EpisodeSource) -> None:
    if saved.get("store") != ours.get("store"):
        raise UsageError("The state is of another store. Give the loader the one that it had.")
    if source.has_diverged_from(saved):
        raise UsageError(
            f"The state is of another copy of this store, whose version {saved['version']} this "
            "one does not have. Give the loader that copy, or start afresh without the state."
        )
    if saved["episodes"] == ours["episodes"]:
        return
    if saved.get("version") != ours.get("version"):
        raise UsageError(
            f"The state is of version {saved['version']} of the store, and the loader has version "
            f"{ours['version']}. Use rollstore.open(path, version={saved['version']}), load the "
            "state, and then call loader.refresh() if you want the newest."
        )
    raise UsageError(
        "The state is of other episodes than the loader has. Make the same selection, or restore "
        "the buffer from the checkpoint that was taken together with the state."
    )


def _context(stream: Stream, sampler: Sampler, sources: Sequence[EpisodeSource]) -> dict[str, Any]:
    """The settings and episodes that a loader must have for a state to resume in it."""
    space = stream.space
    settings = {
        "sampler": sampler.describe(),
        "length": space.window.length,
        "pad": [space.window.before, space.window.after],
        "batch_size * world_size": space.batch_size,
        "seed": space.seed,
        "len(stores)": len(sources),
    }
    described = [{**each.identity(), "episodes": _fingerprint(each)} for each in sources]
    return {"format": _FORMAT, "settings": settings, "sources": described}


def _fingerprint(source: EpisodeSource) -> str:
    return xxhash.xxh3_128_hexdigest(np.stack([source.ids, source.lengths, source.origins]).data)
