"""A ring with a row for each step: flat arrays and a write pointer.

The buffers of Tianshou and TorchRL are such rings, and keep their steps under a key of their own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import flat
from rollstore.logs.layouts.helpers import torchrl_buffers, write_pointer
from rollstore.logs.layouts.helpers.columns import LogValue, flatten, unbox
from rollstore.logs.layouts.helpers.roles import names_steps, roles_of
from rollstore.logs.layouts.helpers.tape import Tape, lead_array
from rollstore.logs.layouts.helpers.write_pointer import Written
from rollstore.logs.tree import Tree
from rollstore.logs.vocabulary import plain
from rollstore.recipe import Recipe

NODE = dict


def recognises(node: Tree, recipe: Recipe) -> str | None:
    if reason := torchrl_buffers.recognises(node, recipe):
        return reason
    if _is_tianshou(node, recipe):
        return "it is a Tianshou buffer, with its steps in '_meta'"
    if not names_steps(node, recipe):
        return None
    pointer = write_pointer.pointer_name(write_pointer.whole_numbers(_scalars(node)))
    return f"it has the write pointer '{pointer}'" if pointer else None


def read(node: Tree, recipe: Recipe, findings: Findings) -> list[Tape]:
    """A tape for each ring that was written to, with its oldest step first."""
    if torchrl_buffers.recognises(node, recipe):
        return torchrl_buffers.read(node, recipe, findings)
    tianshou = _is_tianshou(node, recipe)
    log = flatten(unbox(node["_meta"]) if tianshou else node)
    if not tianshou and not _is_ring(log, recipe, findings):
        findings.settings["read"]["layout"] = "flat"
        findings.reasons["read.layout"] = "nothing shows that its pointer is a ring's"
        return flat.read(node, recipe, findings)
    capacity = len(lead_array(log, roles_of(log, recipe)))
    arrays = {k: c for k, c in log.items() if isinstance(c, ARRAYS) and len(c) == capacity}
    if tianshou:  # Its `buffers` repeat the same steps, and `_indices` only numbers the rows.
        attributes = flatten({k: v for k, v in node.items() if k != "buffers"})
        rings = list(_tianshou_rings(attributes, capacity))
        others = [*(log.keys() - arrays.keys()), *(str(key) for key in node if key != "_meta")]
    else:
        arrays.pop("indices", None)
        rings = [write_pointer.written_rows(log, capacity, recipe, findings)]
        others = [key for key in log if key not in arrays]
    write_pointer.leave_out_bookkeeping(others, findings)
    tapes = []
    for ring in rings:
        if ring.steps:
            own = flat.read({k: ring.of(array) for k, array in arrays.items()}, recipe, findings)
            tapes += [replace(tape, wrapped=ring.wrapped) for tape in own]
    findings.skip_padding(capacity - sum(ring.steps for ring in rings))
    return tapes


def _is_ring(log: Mapping[str, LogValue], recipe: Recipe, findings: Findings) -> bool:
    """Whether to go by the write pointer. Where nothing shows, its name decides, with a warning."""
    if recipe.read.layout == "ring":
        return True
    if (proven := write_pointer.is_proven(log, roles_of(log, recipe))) is not None:
        return proven
    name = write_pointer.pointer_name(write_pointer.whole_numbers(log)) or ""
    is_ring = write_pointer.is_plain_pointer(name)
    key = next(key for key in log if plain(key) == name)
    findings.doubt(
        f"'{key}' may be the write pointer of a ring buffer, and was {'' if is_ring else 'not '}"
        'taken for one. In a recipe, set read.layout = "ring" if it is, or read.layout = "flat" if '
        "all the rows are steps in order."
    )
    return is_ring


def _scalars(node: Tree) -> dict[str, LogValue]:
    return flatten(
        {k: v for k, v in node.items() if getattr(v, "ndim", None) == 0 or isinstance(v, int)}
    )


def _is_tianshou(node: Tree, recipe: Recipe) -> bool:
    steps = unbox(node.get("_meta"))
    return "maxsize" in node and isinstance(steps, dict) and names_steps(steps, recipe)


def _tianshou_rings(log: Mapping[str, LogValue], capacity: int) -> Iterator[Written]:
    """The written rows of each ring. A vector buffer has one for each environment, end to end."""

    def numbers(*keys: str) -> list[int]:
        value = next((log[key] for key in keys if key in log), 0)
        return [int(n) for n in np.asarray(value).flat]

    starts = numbers("_offset")
    stops = [*starts[1:], capacity]
    counts = numbers("_lengths", "_size")
    # `from_data` leaves `last_index` at 0, so a single buffer goes by the row it would write next.
    pointers = ("_insertion_idx", "_index")
    single = "_offset" not in log and any(key in log for key in pointers)
    newest = [numbers(*pointers)[0] - 1] if single else numbers("last_index")
    for start, stop, count, last in zip(starts, stops, counts, newest, strict=True):
        if not 0 <= start <= start + count <= stop <= capacity or start == stop:
            raise SourceError(
                "Its offsets and lengths do not fit its arrays. Save the buffer again."
            )
        size = stop - start
        oldest = start
        if count == size:  # In a full ring, the oldest step follows the newest.
            oldest += (last + 1 - start) % size
        yield Written(start=start, stop=stop, oldest=oldest, steps=count)
