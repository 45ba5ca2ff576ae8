"""RLlib's JSON lines. Each is a batch of steps, and an episode may run on in a later one."""

import base64
import io
from collections import defaultdict
from itertools import chain

import numpy as np
import pyarrow as pa

from rollstore.episode import Ints
from rollstore.errors import SourceError
from rollstore.logs.containers.pickle.load import load_pickle
from rollstore.logs.containers.text.decoding import read_within
from rollstore.logs.limits import Allowance
from rollstore.logs.tree import Opaque, Tree, refusing

Batch = dict[str, Tree]

_PACKED = "BCJNG"  # How an LZ4 frame begins, in base64.
_UNEVEN = Opaque("values that are not one for each step of each batch")


def is_batch(document: Tree) -> bool:
    return isinstance(document, dict) and document.get("type") in ("SampleBatch", "MultiAgentBatch")


def join_batches(documents: list[Batch], allowance: Allowance) -> Tree:
    """The columns of all the batches. With several policies, each has its own under its name."""
    unpacker = _Unpacker(allowance)
    by_policy = defaultdict(list)
    for document in documents:
        policies = document.get("policy_batches", {"": document})
        if not isinstance(policies, dict) or not all(
            isinstance(b, dict) for b in policies.values()
        ):
            raise SourceError("The policy_batches of its RLlib JSON hold no batches. Mend them.")
        for policy, batch in policies.items():
            by_policy[policy].append(
                {k: unpacker.unpack(v) for k, v in batch.items() if k != "type"}
            )
    logs = {policy: _log(batches, allowance) for policy, batches in by_policy.items()}
    return next(iter(logs.values())) if len(logs) == 1 else logs


class _Unpacker:
    """Undoes RLlib's `pack`, which is a pickle in LZ4 in base64. All columns share one limit."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._spent = allowance, 0

    def unpack(self, value: Tree) -> Tree:
        if isinstance(value, list) and value and isinstance(value[0], str):
            return [self.unpack(row) for row in value]
        if not (isinstance(value, str) and value.startswith(_PACKED)):
            return value
        with refusing("A packed column of its RLlib JSON", ValueError, OSError, pa.ArrowException):
            packed = pa.py_buffer(base64.b64decode(value))
            data = read_within(pa.input_stream(packed, "lz4"), self._allowance, self._spent)
        self._spent += len(data)
        if not data.startswith(b"\x80"):
            raise SourceError(
                "Its RLlib JSON has columns in the packing of early releases of Ray, which is no "
                "pickle. Write it again with output_compress_columns = []."
            )
        return load_pickle(io.BytesIO(data), len(data))


def _log(batches: list[Batch], allowance: Allowance) -> Batch:
    counts = [_count(batch.get("actions", batch.get("obs"))) for batch in batches]
    log: Batch = _joined(batches, counts)
    for key in ("obs", "actions", "rewards", "eps_id"):
        if log.get(key) is _UNEVEN:
            raise SourceError(f"In its RLlib JSON, '{key}' has {_UNEVEN.what}. Mend those lines.")
    log.pop("seq_lens", None)  # How a recurrent policy cut its input, and not the episodes.
    ids = [map(str, log[k]) for k in ("eps_id", "agent_index") if _is_rows(log.get(k))]
    if not _is_rows(log.get("eps_id")):
        return log
    first_rows: dict[tuple[str, ...], int] = {}
    firsts = [first_rows.setdefault(key, row) for row, key in enumerate(zip(*ids, strict=True))]
    if len({key[0] for key in first_rows}) < len(first_rows):
        allowance.warn("It has several agents. Each one's steps were read as episodes of its own.")
        log["episode_of_agents"], log["eps_id"] = log["eps_id"], firsts
    # A worker with several environments writes pieces of their episodes by turns.
    return dict(_taken(log, np.argsort(firsts, kind="stable")))


def _is_rows(column: Tree) -> bool:
    return isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim > 0)


def _count(column: Tree) -> int:
    if isinstance(column, dict) and column:
        return _count(next(iter(column.values())))
    return len(column) if _is_rows(column) else 0


def _joined(pieces: list[Tree], counts: list[int]) -> Tree:
    if all(isinstance(piece, dict) for piece in pieces):
        keys = dict.fromkeys(chain.from_iterable(pieces))
        return {key: _joined([piece.get(key) for piece in pieces], counts) for key in keys}
    if not all(map(_is_rows, pieces)) or list(map(len, pieces)) != counts:
        return _UNEVEN
    are_arrays = all(isinstance(piece, np.ndarray) for piece in pieces)
    if are_arrays and len({(piece.dtype, piece.shape[1:]) for piece in pieces}) == 1:
        return np.concatenate(pieces)
    return list(chain.from_iterable(pieces))


def _taken(column: Tree, order: Ints) -> Tree:
    if isinstance(column, dict):
        return {key: _taken(inner, order) for key, inner in column.items()}
    if isinstance(column, list):
        return [column[row] for row in order.tolist()]
    return column[order] if isinstance(column, np.ndarray) else column
