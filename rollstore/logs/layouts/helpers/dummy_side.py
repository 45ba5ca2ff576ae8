"""Finding out whether a log has a dummy row in each episode, and which row that is.

The keys of a known writer say that there is one, and the values say where. Blank actions prove
little, because demonstrations often start at rest and end with action 0. Blank rewards prove it
only where other rewards are seldom blank.
"""

import numpy as np

from rollstore.episode import Bools
from rollstore.errors import SourceError
from rollstore.logs.arrays import any_in_row
from rollstore.logs.compare import mismatches
from rollstore.logs.findings import Findings
from rollstore.logs.layouts.helpers import evidence
from rollstore.logs.layouts.helpers.evidence import WILD, following, is_zero, passing, preceding
from rollstore.logs.layouts.helpers.final_rows import final_rows, lacking
from rollstore.logs.layouts.helpers.flags import Flags
from rollstore.logs.layouts.helpers.tape import Tape
from rollstore.logs.vocabulary import (
    DISCOUNT,
    DRQ_KEYS,
    IS_FIRST,
    IS_LAST,
    IS_TERMINAL,
    MINARI_FLAGS,
    PYMARL_KEYS,
    STEP_ID,
    STEP_TYPE,
    plain,
)

# What the values show of each kind of dummy row.
SIGNS = {
    "first": "each episode's first action and reward are blank",
    "last": "each episode's last row may hold only its final observation",
    "last_action": "each episode's first reward and last action are blank",
    "reset": "the row after each end has no reward, as the reset row of a Gymnasium vector "
    "environment has none",
}
_CHOICES = (
    'read.dummy_row = "first" if the action and reward of a row led to its observation, '
    'read.dummy_row = "last" if both followed it, read.dummy_row = "last_action" if only the '
    'action followed it, or read.dummy_row = "none" if every row is a real step'
)

# A side, and whether it is proven. False means that a known writer's keys stand in for the proof,
# so the side is taken with a warning. None means that the rows are left as they are, with one.
_Verdict = tuple[str, bool | None]
_NO_DUMMIES: _Verdict = ("none", True)


def names(tape: Tape) -> set[str]:
    return set(map(plain, tape.steps))


def has_markers(tape: Tape) -> bool:
    """Whether the tape has the keys by which dm_env, Dreamer or RLDS mark its episodes' rows."""
    found = names(tape)
    return bool(found & {IS_LAST, STEP_TYPE}) or found >= {IS_FIRST, IS_TERMINAL}


def undiscounted(tape: Tape) -> Bools:
    """The rows whose discount is 0, which is how dm_env marks a termination."""
    arrays = (array for key, array in tape.steps.items() if plain(key) == DISCOUNT)
    return next((~any_in_row(array[:]) for array in arrays), np.zeros(tape.rows, bool))


def find_side(tape: Tape, flags: Flags, last: Bools, findings: Findings) -> str:
    """The `read.dummy_row` that a tape proves. `last` are its episodes' last rows if it has one."""
    values = _Values(tape, flags, last)
    verdicts = [] if has_markers(tape) else [_without_actions(tape, flags)]
    if "action" in tape.roles.key and not tape.observation_twins():
        verdicts.append(_marked(values) if has_markers(tape) else _unmarked(values))
    if not has_markers(tape):
        verdicts.append(_reset_rows(values))
    for side, proven in verdicts:
        if side == "none" or proven is None:
            continue
        if not proven:
            others = _CHOICES if has_markers(tape) else 'read.dummy_row = "none" if they are real'
            findings.warn(
                f'It was read with read.dummy_row = "{side}", because {SIGNS[side]}. Real steps '
                f"can look the same. In a recipe, confirm that, or set {others}."
            )
        return side
    for side in (side for side, proven in verdicts if proven is None):
        findings.doubt(kept_in_doubt(side))
    return "none"


def kept_in_doubt(side: str) -> str:
    return (
        f"All its rows were kept as steps, but {SIGNS[side]}. If those rows are dummies, set "
        f'read.dummy_row = "{side}" in a recipe; if not, read.dummy_row = "none".'
    )


class _Values:
    """Which rewards and actions are blank at the ends of a tape's episodes."""

    def __init__(self, tape: Tape, flags: Flags, last: Bools) -> None:
        self.tape, self.flags = tape, flags
        first = np.roll(last, 1)
        self.inner = ~first & ~last
        # A log may be cut anywhere. The rows at its two ends count only if it says that they do.
        self.first = first & self._flag("first", True)
        self.last = last & self._flag("last", True)
        if not flags.edges.any():
            self.last[-1] = flags.ended[-1] or last.sum() == 1

    def blank(self, role: str, rows: Bools) -> bool:
        return bool(passing(self.tape.arrays(role).values(), rows, is_zero)[rows].all())

    def chance(self, role: str, rows: Bools) -> float:
        """How likely real steps are to be blank in these rows."""
        arrays = self.tape.arrays(role).values()
        return evidence.chance_of_zeros(arrays, int(rows.sum()), self.inner & ~rows)

    def only(self, role: str, rows: Bools) -> bool:
        """Whether a role is blank in these rows, and seldom or never in the others."""
        others = self.inner & ~rows
        if role not in self.tape.roles.key or not (rows.any() and others.any()):
            return False
        # Sparse rewards are blank at the start of every episode, however many there are.
        blank = passing(self.tape.arrays(role).values(), others, is_zero).sum()
        return not blank or (2 * blank <= others.sum() and self.chance(role, rows) <= WILD)

    def no_action(self, rows: Bools) -> bool:
        """Whether these blank rows cannot be actions: they are NaN, or the others are one-hot."""
        actions = list(self.tape.arrays("action").values())
        own, others = evidence.sample(actions, rows), evidence.sample(actions, self.inner)
        one_hot = (evidence.is_one_hot(each) and not is_zero(each).any() for each in others)
        nan = (np.isnan(each).all() for each in own)
        return bool(own and rows.any() and (all(nan) or (self.inner.any() and all(one_hot))))

    def _flag(self, role: str, default: bool) -> Bools:
        arrays = self.tape.arrays(role).values()
        return next((any_in_row(a[:]) for a in arrays), np.full(self.tape.rows, default))


def _without_actions(tape: Tape, flags: Flags) -> _Verdict:
    """Whether episodes close with a row that has no action, and what became of its reward."""
    last = final_rows(tape, flags)
    opening = np.arange(tape.rows) == 0
    if not last.any() or lacking(tape, "action", opening | preceding(last)).any():
        return _NO_DUMMIES  # The rows without actions open episodes, or are padding or holes.
    # A row after a flag could open the next episode, and one with no mark could be a hole.
    placed = (flags.edges | flags.ended)[:-1][last[:-1]].all() or (flags.recorded and last[-1])
    first = opening | following(last)
    if lacking(tape, "reward", first)[first].all():
        return "last_action", True if placed else None
    unrewarded = passing(tape.arrays("reward").values(), last, is_zero)[last].all()
    return "last", True if placed and unrewarded else None


def _marked(values: _Values) -> _Verdict:
    """The one side that the values allow. A log that allows several, or none, is refused."""
    first, last, found = values.first, values.last, names(values.tape)
    sides = {"first": (first, first), "last": (last, last), "last_action": (last, first)}
    fitting = [
        side
        for side, (action, reward) in sides.items()
        if values.blank("action", action) and values.blank("reward", reward)
    ]
    if STEP_ID in found and "last_action" in fitting:
        return "last_action", True
    if IS_LAST not in found and STEP_TYPE not in found and not fitting:
        return _NO_DUMMIES
    if IS_LAST not in found and "first" in fitting:  # Neither RLDS nor DreamerV3 lacks `is_last`.
        fitting = ["first"]
    if len(fitting) != 1:
        raise SourceError(
            "It has the keys of Dreamer or RLDS, but its values do not show which rows are "
            f"dummies. In a recipe, set {_CHOICES}."
        )
    [side] = fitting
    action, reward = sides[side]
    proven = values.no_action(action) or values.chance("reward", reward) <= WILD
    return side, proven or (STEP_TYPE in found and side == "first")


def _unmarked(values: _Values) -> _Verdict:
    tape, first, last = values.tape, values.first, values.last
    if _flags_precede_last_rows(values):
        return "last", bool(values.flags.edges.any()) or values.chance("reward", last) <= WILD
    if _may_flag_final_states(values):
        return "last", None
    for side, rows in (("first", first), ("last", last)):
        if not (values.blank("reward", rows) and values.blank("action", rows)):
            continue
        rewards, actions = values.chance("reward", rows), values.chance("action", rows)
        if side == "first" and values.no_action(rows) and "reward" in tape.roles.key:
            return side, True  # As TD-MPC2 writes.
        if side == "first" and DISCOUNT in names(tape):
            if rewards <= WILD and actions <= WILD:
                return side, not values.flags.recorded  # DrQ writes no flags.
            vector = all(a.dtype.kind == "f" for a in tape.arrays("action").values())
            return side, False if vector and tape.steps.keys() >= DRQ_KEYS else None
        if values.only("reward", rows) or values.only("action", rows):
            return side, None
    return _NO_DUMMIES


def _may_flag_final_states(values: _Values) -> bool:
    """Whether a log is like OGBench's, whose `terminals` marks the row of each final state."""
    lengths = np.diff(np.flatnonzero(values.last), prepend=-1)
    alike = len(lengths) > 1 and lengths[0] > 1 and (lengths == lengths[0]).all()
    roles = values.tape.roles.key.keys()
    return bool(alike) and roles == {"observation", "action", "terminal"}


def _flags_precede_last_rows(values: _Values) -> bool:
    """Whether a row follows each flag and closes the episode, as PyMARL and Minari write."""
    tape, flags = values.tape, values.flags
    last = flags.edges
    if not last.any():  # Minari's files have one episode each, and only their keys to go by.
        last = evidence.marking(np.array([-1]), tape.rows)
        if not (tape.steps.keys() >= MINARI_FLAGS and values.blank("action", last)):
            return False
    # PyMARL flags no time limit, so its keys have to stand in if nothing terminates.
    known = flags.ended.any() or ("terminated" in names(tape) and names(tape) & PYMARL_KEYS)
    placed = not (flags.ended & (last | ~preceding(last))).any()
    return bool("reward" in tape.roles.key and known and placed and values.blank("reward", last))


def _reset_rows(values: _Values) -> _Verdict:
    """Gymnasium's vector environments reset on the step after an end, and a loop logs that step."""
    tape, flags = values.tape, values.flags
    resets = following(flags.ended & ~flags.edges)
    if not resets.any() or flags.ended[resets].any() or not values.blank("reward", resets):
        return _NO_DUMMIES
    twins = tape.observation_twins()
    if twins and mismatches(twins, tape.rows, shift=1)[preceding(resets)].any():
        return _NO_DUMMIES
    values.inner = ~resets
    # An episode's first step may always lack a reward. Then the log's first row lacks one too.
    opens_with_reward = not values.blank("reward", np.arange(tape.rows) == 0) and not tape.wrapped
    only = values.only("reward", resets)
    if opens_with_reward and only and (chance := values.chance("reward", resets)) <= WILD:
        return "reset", bool(twins) and chance <= WILD**2  # No key vouches for it, so be surer.
    gymnasium = tape.layout == "vector" and "terminated" in tape.roles.key
    return ("reset", None) if twins or gymnasium or only else _NO_DUMMIES
