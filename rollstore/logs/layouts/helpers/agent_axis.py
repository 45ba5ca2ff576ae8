"""Stacking the values of named agents on one axis, with zeros where an agent is absent."""

from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rollstore.episode import ALIVE, CORE_ROLES, Bools, Ints, Values, ranges
from rollstore.errors import SourceError
from rollstore.logs.arrays import ARRAYS, Array, Computed, is_text, rows_at
from rollstore.logs.compare import rows_differ
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers.columns import LogValue, as_text, flatten, is_camera
from rollstore.logs.layouts.helpers.flags import GOES_ON
from rollstore.logs.layouts.helpers.roles import Roles
from rollstore.logs.tree import Opaque, Tree
from rollstore.logs.vocabulary import END_FLAGS

ALL = "__all__"  # RLlib's name for the flag that speaks for all agents.
_ENDING = tuple(role for role in END_FLAGS if role != "not_done")


class AgentLog(NamedTuple):
    """One episode, or many end to end, with the roles of its columns and the agents in it."""

    columns: dict[str, Tree]
    roles: Roles
    names: list[str]


class _Track(NamedTuple):
    """Values of one agent, and the rows of the log that they belong in."""

    agent: str
    leaf: str  # What follows the agent's name in their key, such as ".action_mask".
    rows: Ints
    values: Array


class _Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


# For a key and a leaf, the form of a row of each agent that has them.
_Forms = dict[tuple[str, str], dict[str, _Form]]


def names_in(column: Tree) -> list[str]:
    """The keys of a dict, or of a list of dicts. A None is as good as absent."""
    rows = column if isinstance(column, list | tuple) else [column]
    if not rows or not isinstance(rows[0], dict) or not all(isinstance(r, dict) for r in rows):
        return []
    keys = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    return [as_text(key) for key in keys if key != ALL]


def stack_logs(
    logs: list[AgentLog], names: list[str], findings: Findings
) -> list[dict[str, Tree]] | None:
    """The arrays of each log, all in one form. None unless an agent has one reward for a step."""
    split = [_Tracks(log, names) for log in logs]
    if not all(each.has_single_outcomes() for each in split):
        return None
    forms: _Forms = defaultdict(dict)
    for each in split:
        each.add_forms(forms)
    return [each.stacked(forms, findings) for each in split]


class _Tracks:
    """A log's columns, divided into the tracks of its agents and all the rest."""

    def __init__(self, log: AgentLog, names: list[str]) -> None:
        self._roles, self._axis = log.roles, {name: i for i, name in enumerate(names)}
        self._tracks: dict[str, list[_Track]] = {}
        self._lengths: dict[str, int] = {}  # Of the columns that have a dict for each step.
        self._rest: dict[str, Tree] = {}
        for key, column in log.columns.items():
            named = set(names_in(column))
            is_flag = self._roles.role.get(key) in _ENDING
            rows = column if isinstance(column, list | tuple) else [column]
            has_all = is_flag and any(isinstance(row, dict) and ALL in row for row in rows)
            if has_all or named & self._axis.keys():
                self._split(key, column)
            elif key == "agents" and np.array_equal(np.array(column, object), names):
                continue
            else:
                self._rest[_free(key)] = column

    def _split(self, key: str, column: Tree) -> None:
        rows: dict[str, list[int]] = defaultdict(list)
        if isinstance(column, dict):
            own = {as_text(name): value for name, value in column.items()}
        else:
            self._lengths[key], own = len(column), defaultdict(list)
            for row, step in enumerate(column):
                for name, value in step.items():
                    if value is not None:
                        rows[as_text(name)].append(row)
                        own[as_text(name)].append(value)
        self._tracks[key] = []
        others: dict[str, LogValue] = {}
        for name, given in own.items():
            for path, value in flatten({"_": given}).items():
                leaf = path[1:]
                if isinstance(value, ARRAYS):
                    at = np.array(rows[name]) if name in rows else np.arange(len(value))
                    self._tracks[key] += [_Track(name, leaf, at, value)] if len(value) else []
                else:
                    others[f"{name}{leaf}"] = value
        values = list(others.values())
        if others.keys() >= self._axis.keys() and all(v == values[0] for v in values):
            self._rest[_free(key)] = values[0]  # Such as the write pointers of their buffers.
        else:
            self._rest |= {f"{key}.{name}": value for name, value in others.items()}

    def _of(self, *roles: str) -> list[_Track]:
        return [track for key in self._roles.keys_of(*roles) for track in self._tracks.get(key, ())]

    def has_single_outcomes(self) -> bool:
        outcomes = self._of("reward", *END_FLAGS)
        return bool(self._of("action")) and all(
            not t.leaf and not is_text(t.values) and t.values.shape[1:] in ((), (1,))
            for t in outcomes
        )

    def _base(self, key: str) -> str:
        """Next values have the form of the field that they belong to."""
        return self._roles.twins.get(key, key)

    def add_forms(self, forms: _Forms) -> None:
        for key, tracks in self._tracks.items():
            is_outcome = self._roles.role.get(key) in ("reward", *END_FLAGS)
            for i, track in enumerate(tracks):
                if is_outcome:
                    values = track.values[:].reshape(-1)
                    is_whole = self._roles.role[key] == "reward" and values.dtype.kind != "f"
                    values = values.astype(np.float64) if is_whole else values
                    tracks[i] = track = track._replace(values=values)
                if track.agent == ALL and is_outcome:
                    continue
                known = forms[self._base(key), track.leaf]
                form = known.get(track.agent, _Form(track.values.shape[1:], track.values.dtype))
                known[track.agent] = form._replace(dtype=_wider(form.dtype, track.values.dtype))

    def stacked(self, forms: _Forms, findings: Findings) -> dict[str, Tree]:
        if self._roles.key["action"] not in self._lengths:
            self._place_arrays(findings)
        lengths = {
            key: self._lengths.get(key) or max(int(track.rows[-1]) + 1 for track in tracks)
            for key, tracks in self._tracks.items()
            if tracks
        }
        steps = lengths[self._roles.key["action"]]
        alive = self._present(self._of("action"), steps)
        if (
            self._of("observation")
            and (alive > self._present(self._of("observation"), steps)).any()
        ):
            findings.warn("At some steps an agent acts and has no observation. Zeros stand for it.")
        flags, goes_on = self._flags(alive)
        ended = (flags | ~alive).all(axis=1) & flags.any(axis=1) & ~goes_on
        for twin, key in self._roles.twins.items():
            if lengths.get(twin) == lengths.get(key) == steps:
                self._carry_over(key, twin, ended)

        log: dict[str, Tree] = {}
        for key, length in lengths.items():
            role = self._roles.role.get(key)
            log |= self._fields(key, length, forms)
            if role in _ENDING and (for_all := [t for t in self._tracks[key] if t.agent == ALL]):
                own = log[key][:] != 0 if key in log else np.zeros_like(alive)
                if len(own) == steps:
                    log[key] = own | (self._is_set(for_all, steps)[:, None] & alive)
        return self._rest | log | {ALIVE: alive, GOES_ON: goes_on}

    def _fields(self, key: str, length: int, forms: _Forms) -> dict[str, Tree]:
        """A field with an axis for agents, or one for each agent if their shapes differ."""
        role = self._roles.role.get(self._base(key))
        leaves = {leaf: its for (base, leaf), its in forms.items() if base == self._base(key)}
        having = self._axis.keys() & chain.from_iterable(leaves.values())
        fields: dict[str, Tree] = {}
        for leaf, known in leaves.items():
            tracks = [t for t in self._tracks[key] if t.leaf == leaf and t.agent in known]
            shapes = {f.shape for f in known.values()} | {t.values.shape[1:] for t in tracks}
            kinds = {form.dtype.kind for form in known.values()}
            alike = len(shapes) == 1 and (len(kinds) == 1 or role not in CORE_ROLES)
            if alike and "O" not in kinds and known.keys() == having:
                dtype = np.result_type(*{form.dtype for form in known.values()})
                form = _Form(shapes.pop(), dtype)
                fields[_free(key) + leaf] = _filled(tracks, length, form, self._axis)
                continue
            for agent, form in known.items():
                own = [track for track in tracks if track.agent == agent]
                name = f"{_free(key)}.{agent}{leaf}"
                if len(own) == 1 and len(own[0].rows) == length and is_text(own[0].values):
                    fields[name] = own[0].values
                elif any(is_camera(track.values) for track in own):
                    fields[name] = Opaque("a picture in only some of the rows")
                elif name not in self._rest:
                    form = form._replace(shape=own[0].values.shape[1:]) if own else form
                    fields[name] = _filled(own, length, form, None)
        return fields

    def _present(self, tracks: list[_Track], steps: int) -> Bools:
        present = np.zeros((steps, len(self._axis)), bool)
        for track in tracks:
            if track.agent in self._axis:
                present[track.rows[track.rows < steps], self._axis[track.agent]] = True
        return present

    def _is_set(self, flags: list[_Track], steps: int) -> Bools:
        rows = np.concatenate([np.zeros(0, int), *(t.rows[t.values[:] != 0] for t in flags)])
        return np.isin(np.arange(steps), rows)

    def _flags(self, alive: Bools) -> tuple[Bools, Bools]:
        """Where each agent has an end flag, and where the episode goes on whatever those say.

        It goes on where `__all__` says so, or else where an agent appears that has yet to act.
        """
        steps, tracks = len(alive), self._of(*_ENDING)
        flags = self._present([t._replace(rows=t.rows[t.values[:] != 0]) for t in tracks], steps)
        if for_all := [track for track in tracks if track.agent == ALL]:
            ended = self._is_set(for_all, steps)
            said = np.isin(np.arange(steps), np.concatenate([track.rows for track in for_all]))
            return flags | (ended[:, None] & alive), said & ~ended
        listed = self._present(tracks, steps)
        appears = listed & ~alive & ~flags
        appears[1:] &= ~listed[:-1]
        appears[0] &= ~listed[1:2].all(axis=0) | alive[1:2].any(axis=0)
        return flags, np.asarray(appears.any(axis=1))

    def _place_arrays(self, findings: Findings) -> None:
        """Where agents have arrays of different lengths, line up the starts of their episodes."""
        counts = {track.agent: len(track.rows) for track in self._of("action")}
        if len(set(counts.values())) == 1:
            return

        def is_set(agent: str, *roles: str) -> Bools:
            return self._is_set([t for t in self._of(*roles) if t.agent == agent], counts[agent])

        ends = {
            agent: np.union1d(np.flatnonzero(is_set(agent, *_ENDING)) + 1, [count])
            for agent, count in counts.items()
        }
        refusal = SourceError(
            f"Its agents have from {min(counts.values()):,} to {max(counts.values()):,} steps, and "
            "their flags do not show that those with fewer left early. Save a dict of agents for "
            "each step, so that the steps can be lined up."
        )
        if len(set(map(len, ends.values()))) > 1:
            raise refusal
        own = {agent: np.diff(its, prepend=0) for agent, its in ends.items()}
        lengths = np.max(list(own.values()), axis=0)
        rows = {}
        for agent, its in own.items():
            left = is_set(agent, *_ENDING) & ~is_set(agent, "truncated")
            if not left[ends[agent][its < lengths] - 1].all():
                raise refusal
            rows[agent] = ranges(np.cumsum(lengths) - lengths, its)
        for tracks in self._tracks.values() if len(lengths) > 1 else ():
            for i, track in enumerate(tracks):
                if track.agent in rows:
                    if len(track.rows) != counts[track.agent]:
                        raise refusal
                    tracks[i] = track._replace(rows=rows[track.agent])
        findings.warn(
            "Some agents have fewer steps than others, and were taken to start with them and leave "
            "early. If any joined late, save a dict of agents for each step instead."
        )

    def _carry_over(self, key: str, twin: str, ended: Bools) -> None:
        """Make a step's next values those of the step after it, where an agent joins or leaves.

        So an agent's final observation lies in the row after its last step.
        """
        steps, now, then = len(ended), self._tracks[key], self._tracks[twin]
        has_now, has_then = self._present(now, steps)[1:], self._present(then, steps)[:-1]
        joined = (has_now != has_then).any(axis=1) & ~ended[:-1]
        following = {(track.agent, track.leaf): track for track in then}
        for track in now if joined.any() else ():  # A reset with no flag shows in the others.
            other = following.get((track.agent, track.leaf))
            if other is not None and other.values.shape[1:] == track.values.shape[1:]:
                rows, i, j = np.intersect1d(track.rows - 1, other.rows, return_indices=True)
                if (at := joined[rows]).any():
                    pair = rows_at(track.values, i[at])[:], rows_at(other.values, j[at])[:]
                    joined[rows[at][rows_differ(*pair)]] = False

        def moved(tracks: list[_Track], lacking: Bools, shift: int) -> list[_Track]:
            found = []
            for track in (track for track in tracks if track.agent in self._axis):
                rows = np.flatnonzero(joined & lacking[:, self._axis[track.agent]]) + (shift < 0)
                if len(at := np.flatnonzero(np.isin(track.rows, rows))):
                    values = rows_at(track.values, at)
                    found.append(track._replace(rows=track.rows[at] + shift, values=values))
            return found

        self._tracks[key] = now + moved(then, ~has_now, 1)
        self._tracks[twin] = then + moved(now, ~has_then, -1)


def _filled(tracks: list[_Track], length: int, form: _Form, axis: dict[str, int] | None) -> Array:
    """An array with the tracks' values, which are not read yet. `axis` places their agents."""
    shape = form.shape if axis is None else (len(axis), *form.shape)

    def read(start: int, stop: int) -> Values:
        rows = np.full((stop - start, *shape), "" if form.dtype == object else 0, form.dtype)
        for track in tracks:
            low, high = track.rows.searchsorted([start, stop]).tolist()
            target = rows if axis is None else rows[:, axis[track.agent]]
            target[track.rows[low:high] - start] = track.values[low:high]
        return rows

    return Computed((length, *shape), form.dtype, read)


def _wider(one: np.dtype[Any], other: np.dtype[Any]) -> np.dtype[Any]:
    return one if one == other else np.result_type(one, other)


def _free(key: str) -> str:
    """The key, unless rollstore gives that name to something else in such a log."""
    return f"logged_{key}" if key in (ALIVE, GOES_ON, "agents") else key
